"""Seccomp filters, built from a table of rules, and the notifications that they can raise."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress

from . import linux

ALLOW, NOTIFY, _RET_ERRNO, _RET_KILL_PROCESS = 0x7FFF0000, 0x7FC00000, 0x50000, 0x80000000
ANY = 0xFFFFFFFF

Test = tuple[int, int, int]
"""An argument's position, a mask, and what its low 32 bits must equal under that mask."""
Rule = tuple[str, int, *tuple[Test, ...]]
"""A syscall's name, an action, and tests that must all hold. The first rule that matches decides."""

_BPF_LD_ABS, _BPF_AND, _BPF_JEQ, _BPF_JGE, _BPF_RET = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_X32_SYSCALL_BIT = 0x40000000
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 4, 8, 32
_TIOCSTI, _TIOCLINUX, _AF_VSOCK, _SOCK_TYPE_MASK = 0x5412, 0x541C, 40, 0xF

Arguments = tuple[int, ...]
Handler = Callable[[int, str, Arguments], bool]
"""Takes the caller's pid, the syscall's name and its arguments. Returns whether it did the syscall's work itself."""

SKIP_NOTIFY = 0x70696E66
"""As the sixth argument, raises no notification, so that a cell doesn't wait for itself. It grants nothing."""

_NOTIF, _NOTIF_RESP = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_IOCTL_NOTIF_RECV, _IOCTL_NOTIF_SEND, _IOCTL_NOTIF_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_FLAG_CONTINUE = _FD_SYNC_WAKE_UP = 1
_PATH_MAX = 4096


def fail(code: int) -> int:
    """The action that skips the syscall and gives this errno, or success for 0."""
    return _RET_ERRNO | code


ALWAYS: tuple[Rule, ...] = (
    # No filter sees what io_uring does, or the flags of clone3, which are in memory. Libraries fall back on ENOSYS.
    ("io_uring_setup", fail(errno.ENOSYS)),
    ("clone3", fail(errno.ENOSYS)),
    # A new user namespace would hand out capabilities again.
    ("clone", fail(errno.EPERM), (0, linux.CLONE_NEWUSER, linux.CLONE_NEWUSER)),
    ("unshare", fail(errno.EPERM), (0, linux.CLONE_NEWUSER, linux.CLONE_NEWUSER)),
    # These inject keystrokes into a terminal.
    ("ioctl", fail(errno.EPERM), (1, ANY, _TIOCSTI)),
    ("ioctl", fail(errno.EPERM), (1, ANY, _TIOCLINUX)),
    # What no namespace separates: a VM's host, the user's keyrings, the kernel's log and its riskiest interfaces.
    ("socket", fail(errno.EAFNOSUPPORT), (0, ANY, _AF_VSOCK)),
    *((name, fail(errno.ENOSYS)) for name in ("add_key", "keyctl", "request_key")),
    *((name, fail(errno.EPERM)) for name in ("syslog", "bpf", "perf_event_open", "userfaultfd", "open_by_handle_at")),
)

NO_UNIX_SOCKETS: tuple[Rule, ...] = (
    ("socket", fail(errno.EACCES), (0, ANY, socket.AF_UNIX)),
    # One of a datagram pair can still send to any address. For this family, raw means datagram.
    ("socketpair", fail(errno.EACCES), (1, _SOCK_TYPE_MASK, socket.SOCK_DGRAM)),
    ("socketpair", fail(errno.EACCES), (1, _SOCK_TYPE_MASK, socket.SOCK_RAW)),
)


def build(rules: Iterable[Rule]) -> bytes:
    """A filter that allows what no rule matches. It kills a 32-bit program, whose syscalls have other numbers."""
    program = [
        (_BPF_LD_ABS, 0, 0, _ARCHITECTURE_AT),
        (_BPF_JEQ, 1, 0, _AUDIT_ARCH.get(linux.MACHINE, 0)),
        (_BPF_RET, 0, 0, _RET_KILL_PROCESS),
        (_BPF_LD_ABS, 0, 0, _NUMBER_AT),
        (_BPF_JGE, 0, 1, _X32_SYSCALL_BIT),
        (_BPF_RET, 0, 0, fail(errno.ENOSYS)),
    ]
    for name, action, *tests in rules:
        if (number := linux.syscall_number(name)) is None:
            continue  # this architecture lacks it, so no program can make it
        body = [(_BPF_RET, 0, 0, action)]
        for position, mask, value in reversed(tests):
            load = (_BPF_LD_ABS, 0, 0, _ARGUMENTS_AT + 8 * position)
            body = [load, (_BPF_AND, 0, 0, mask), (_BPF_JEQ, 0, len(body), value), *body]
        if tests:
            body.append((_BPF_LD_ABS, 0, 0, _NUMBER_AT))
        program += [(_BPF_JEQ, 0, len(body), number), *body]
    program.append((_BPF_RET, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _knows(flags: int) -> bool:
    """The kernel checks the flags before it finds that there is no filter to read."""
    try:
        linux.syscall("seccomp", _SET_MODE_FILTER, flags, None)
    except OSError as error:
        return error.errno == errno.EFAULT
    return True


WAITS_KILLABLY = _knows(_NEW_LISTENER | _WAIT_KILLABLE_RECV)
"""From Linux 5.19, only a fatal signal interrupts a call whose notification has been received."""


def install(program: bytes) -> None:
    """Filter this process and all that it starts."""
    _install(program, 0)


def install_listener(program: bytes) -> int:
    """As `install`, and return the descriptor on which the notifications arrive."""
    return _install(program, _NEW_LISTENER | (_WAIT_KILLABLE_RECV if WAITS_KILLABLY else 0))


def _install(program: bytes, flags: int) -> int:
    linux.set_no_new_privs()
    buffer = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return linux.syscall("seccomp", _SET_MODE_FILTER, flags | _SPEC_ALLOW, header)


class SeccompNotifier:
    """Pauses `syscalls`, in this process and all that it starts, while `handler` prepares for them.

    This is no access check. A caller can change its arguments after they were read (TOCTOU), but the kernel then
    makes the syscall with the caller's own rights.
    """

    def __init__(self, syscalls: Iterable[str], handler: Handler) -> None:
        self._names = {number: name for name in syscalls if (number := linux.syscall_number(name)) is not None}
        self._handler = handler
        rules: list[Rule] = []
        for name in self._names.values():
            rules += [(name, ALLOW, (5, ANY, SKIP_NOTIFY)), (name, NOTIFY)]
        self.descriptor = install_listener(build(rules))
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_SET_FLAGS, _FD_SYNC_WAKE_UP)

    def handle_next(self) -> None:
        notification = bytearray(_NOTIF.size)
        with suppress(OSError):  # the caller has died
            fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_RECV, notification)
            cookie, caller, _, number, _, _, *arguments = _NOTIF.unpack(notification)
            done = False
            with suppress(OSError, OverflowError, RecursionError):  # then the syscall fails as it would have
                done = self._handler(caller, self._names[number], tuple(arguments))
            response = _NOTIF_RESP.pack(cookie, 0, 0, 0 if done else _FLAG_CONTINUE)
            fcntl.ioctl(self.descriptor, _IOCTL_NOTIF_SEND, response)


def read_paths(caller: int, *paths: Arguments) -> list[tuple[str, str]]:
    """Each is a dirfd and an address in the caller's memory. Gives a way to its directory, and its basename."""
    memory, found = os.open(f"/proc/{caller}/mem", os.O_RDONLY), []
    try:
        for base, address in paths:
            path = os.fsdecode(os.pread(memory, _PATH_MAX, address).partition(b"\0")[0])
            start = "root" if path[:1] == "/" else "cwd" if base & ANY == linux.AT_FDCWD & ANY else f"fd/{base & ANY}"
            parent, _, name = path.rstrip("/").rpartition("/")
            if name in ("", ".", ".."):
                raise OSError(errno.EINVAL, "the path ends in no name")
            found.append((f"/proc/{caller}/{start}/{parent}", name))
    finally:
        os.close(memory)
    return found


def open_directory(way: str) -> tuple[int, str]:
    """An O_PATH descriptor, and the real path."""
    directory = os.open(way, os.O_PATH | os.O_DIRECTORY)
    try:
        return directory, os.readlink(f"/proc/self/fd/{directory}")
    except OSError:
        os.close(directory)
        raise
