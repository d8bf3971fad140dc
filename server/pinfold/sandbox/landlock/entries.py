"""The syscalls that name a path to write, or to read where the repo holds a secret.

Landlock refuses every write to the repo. So a call may always continue in the kernel, whatever its arguments have
become by then, and that is what happens to one outside the repo. In the repo we make it ourselves, or refuse it.
"""

import errno
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from pinfold.guard.paths import is_beneath
from pinfold.launcher import linux
from pinfold.launcher.landlock import REFER_SINCE, TRUNCATE_SINCE
from pinfold.sandbox.in_place.files import status_in
from pinfold.sandbox.landlock.broker import (
    AT_FDCWD,
    Answer,
    Handler,
    NotOurs,
    Request,
    Spelling,
    fail,
    real_path,
    signed,
)
from pinfold.sandbox.landlock.ledger import Ledger
from pinfold.sandbox.landlock.places import Place
from pinfold.sandbox.landlock.terminals import TERMINALS, open_own_terminal
from pinfold.sandbox.landlock.writes import Writes

_MFD_CLOEXEC = 1
_MOST_LINKS = 40
_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW, _RENAME_NOREPLACE = 0x200, 0x400, 1
_ON_THE_WAY = os.O_PATH | os.O_DIRECTORY
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC


class Found(NamedTuple):
    directory: int
    name: str
    status: os.stat_result | None
    real: str


@dataclass(frozen=True)
class Entries:
    ledger: Ledger
    writes: Writes | None
    """None for a program that may not write in the repo."""
    private: tuple[str, ...]
    """Where Landlock lets the program write."""
    secrets: Collection[str]
    """The absolute paths of the files that open empty."""
    abi: int
    spell: Spelling | None = None
    may_read: Callable[[str], bool] | None = None
    """Takes a real path. Whether we open it for reading, since it is newer than the program's Landlock rules."""
    redirects: tuple[Writes, Collection[tuple[int, int]]] | None = None
    """With no `writes`: the files, by device and inode, that it was given for writing and may open again."""

    def handlers(self) -> dict[str, Handler]:
        here, create = AT_FDCWD, os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        calls: dict[str, Handler] = {
            "open": lambda call: self._open(call, here, *call.args[:3]),
            "openat": lambda call: self._open(call, *call.args[:4]),
        }
        if not (self.writes or self.abi < TRUNCATE_SINCE):
            return {**calls} if self.secrets or self.redirects else {}
        changes: dict[str, Callable[[Request], int]] = {
            "truncate": lambda call: self._truncate(call, *call.args[:2]),
            "mknod": lambda call: self._make_node(call, here, *call.args[:2]),
            "mknodat": lambda call: self._make_node(call, *call.args[:3]),
            "unlink": lambda call: self._remove(call, here, call.args[0], 0),
            "rmdir": lambda call: self._remove(call, here, call.args[0], _AT_REMOVEDIR),
            "unlinkat": lambda call: self._remove(call, *call.args[:3]),
            "symlink": lambda call: self._symlink(call, call.args[0], here, call.args[1]),
            "symlinkat": lambda call: self._symlink(call, *call.args[:3]),
            "link": lambda call: self._link(call, here, call.args[0], here, call.args[1], 0),
            "linkat": lambda call: self._link(call, *call.args[:5]),
            "rename": lambda call: self._rename(call, here, call.args[0], here, call.args[1], 0),
            "renameat": lambda call: self._rename(call, call.args[0], call.args[1], call.args[2], call.args[3], 0),
            "renameat2": lambda call: self._rename(call, *call.args[:5]),
        }
        calls["creat"] = lambda call: self._open(call, here, call.args[0], create, call.args[1])
        calls["mkdir"] = lambda call: self._make_directory(call, here, *call.args[:2])
        calls["mkdirat"] = lambda call: self._make_directory(call, *call.args[:3])
        calls |= {name: partial(self._in_turn, act, name.startswith("rename")) for name, act in changes.items()}
        return {**calls}

    def _in_turn(self, act: Callable[[Request], int], moves: bool, call: Request) -> int:
        with self.ledger.turn(moves=moves):
            return act(call)

    def _open(self, call: Request, start: int, address: int, flags: int, mode: int) -> int | Answer:
        _require(not flags & (os.O_DIRECTORY | os.O_PATH))
        if not flags & _WRITING:
            if self._is_secret(call, start, address):
                return _open_empty(call, flags)
            return self._open_newer(call, start, address, flags) if self.may_read else Answer.CONTINUE
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        with self.ledger.turn():
            found = self._locate(call, start, address, follow=not (exclusive or flags & os.O_NOFOLLOW))
            if found.status and stat.S_ISCHR(found.status.st_mode) and real_path(found.directory) == TERMINALS:
                if (number := open_own_terminal(call, found.name, flags)) is None:
                    raise NotOurs
                return number
            writes, place = self._in_repo(found, self._writes_to_open(found))
            if exclusive or not flags & os.O_CREAT:
                _expect(place, present=not exclusive)
            if place.status and stat.S_ISFIFO(place.status.st_mode) and writes.permits.may_change(place):
                return _open_pipe(call, place, flags)
            descriptor = writes.open(place, flags, partial(without_umask, call, mode))
            # No file can be run while we have it open. This one needs a `chmod` first, which waits for our turn.
            if not (place.status or mode & 0o111):
                return call.answer_with(descriptor, bool(flags & os.O_CLOEXEC))
        return call.give(call.hold(descriptor), bool(flags & os.O_CLOEXEC))

    @cached_property
    def _secret_names(self) -> frozenset[str]:
        return frozenset(map(os.path.basename, self.secrets))

    def _is_secret(self, call: Request, start: int, address: int) -> bool:
        """This only spares the program an error: it is Landlock that keeps the content from it."""
        try:
            return (
                call.text(address).rpartition("/")[2] in self._secret_names
                and self._locate(call, start, address).real in self.secrets
                # Git maps as many bytes as `stat` has promised, and would die of SIGBUS.
                and os.path.basename(os.readlink(f"/proc/{call.pid}/exe")) != "git"
            )
        except (OSError, NotOurs):
            return False

    def _open_newer(self, call: Request, start: int, address: int, flags: int) -> int:
        assert self.may_read
        try:
            found = self._locate(call, start, address, follow=not flags & os.O_NOFOLLOW)
            if not (found.status and stat.S_ISREG(found.status.st_mode) and self.may_read(found.real)):
                raise NotOurs
            how = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = call.hold(os.open(found.name, how, dir_fd=found.directory))
        except OSError:
            raise NotOurs from None
        status = os.fstat(descriptor)
        _require(os.path.samestat(status, found.status) and status.st_nlink == 1)  # a second name may be a secret's
        os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
        return call.give(descriptor, bool(flags & os.O_CLOEXEC))

    def _truncate(self, call: Request, address: int, length: int) -> int:
        """Before ABI 3 Landlock would let it through, so it never continues."""
        if length > self.ledger.most_written:
            raise fail(errno.EFBIG)
        try:
            found = self._locate(call, AT_FDCWD, address, follow=True)
            _expect(found, present=True)
            if self._is_private(found):
                descriptor = os.open(found.name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=found.directory)
            else:
                writes, place = self._in_repo(found)
                descriptor = writes.open(place, os.O_WRONLY, None)
        except NotOurs:
            _require(not self.spell)  # read-only mounts stop it
            raise fail(errno.EACCES) from None
        os.ftruncate(call.hold(descriptor), length)
        return 0

    def _make_directory(self, call: Request, start: int, address: int, mode: int) -> int:
        # npm asks for the directories above each file, and all but a few are there.
        with suppress(OSError):
            if not self.spell and (given := call.text(address)) and os.access(f"{call.spell(start, given)}/", os.F_OK):
                return -errno.EEXIST
        with self.ledger.turn():
            writes, place = self._free_place(call, start, address)
            writes.make_directory(place, without_umask(call, mode))
        return 0

    def _make_node(self, call: Request, start: int, address: int, mode: int) -> int:
        writes, place = self._free_place(call, start, address)
        if stat.S_ISFIFO(mode):
            writes.make_pipe(place, without_umask(call, mode))
        else:
            _require(stat.S_IFMT(mode) in (0, stat.S_IFREG))
            call.hold(writes.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, partial(without_umask, call, mode)))
        return 0

    def _symlink(self, call: Request, target: int, start: int, address: int) -> int:
        writes, place = self._free_place(call, start, address)
        writes.make_symlink(place, call.text(target))
        return 0

    def _remove(self, call: Request, start: int, address: int, flags: int) -> int:
        writes, place = self._in_repo(self._locate(call, start, address))
        _expect(place, present=True)
        writes.remove(place, directory=bool(flags & _AT_REMOVEDIR))
        return 0

    def _link(self, call: Request, old_start: int, old_address: int, start: int, address: int, flags: int) -> int:
        old = self._locate(call, old_start, old_address, follow=bool(flags & _AT_SYMLINK_FOLLOW))
        new = self._locate(call, start, address)
        _expect(old, present=True)
        _expect(new, present=False)
        if self._needs_refer(old, new):
            os.link(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory, follow_symlinks=False)
        else:
            writes, source, target = self._both_in_repo(old, new)
            writes.link(source, target)
        return 0

    def _rename(self, call: Request, old_start: int, old_address: int, start: int, address: int, flags: int) -> int:
        old, new = self._locate(call, old_start, old_address), self._locate(call, start, address)
        _require(signed(flags) in (0, _RENAME_NOREPLACE))
        _expect(old, present=True)
        if signed(flags):
            _expect(new, present=False)
        if self._needs_refer(old, new):
            os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)
        else:
            writes, source, target = self._both_in_repo(old, new)
            if source.path == target.path and new.name != target.name:  # only its case changes
                target = Place(new.directory, new.name, None, target.path.removesuffix(target.name) + new.name)
            writes.rename(source, target)
        return 0

    def _needs_refer(self, old: Found, new: Found) -> bool:
        """ABI 1 lets nothing move from one directory to another, even in the program's own."""
        return self.abi < REFER_SINCE and self._is_private(old) and self._is_private(new)

    def _both_in_repo(self, old: Found, new: Found) -> tuple[Writes, Place, Place]:
        """As under an overlay, the repo is a filesystem apart. Programs then copy, which passes the checks."""
        if (self.ledger.tree.relative(old.real) is None) != (self.ledger.tree.relative(new.real) is None):
            raise fail(errno.EXDEV)
        return *self._in_repo(old), self._in_repo(new)[1]

    def _free_place(self, call: Request, start: int, address: int) -> tuple[Writes, Place]:
        writes, place = self._in_repo(self._locate(call, start, address))
        _expect(place, present=False)
        return writes, place

    def _writes_to_open(self, found: Found) -> Writes | None:
        if self.redirects and found.status and (found.status.st_dev, found.status.st_ino) in self.redirects[1]:
            return self.redirects[0]
        return None

    def _in_repo(self, found: Found, otherwise: Writes | None = None) -> tuple[Writes, Place]:
        writes, path = self.writes or otherwise, self.ledger.tree.relative(found.real)
        if not (writes and path) or self._is_private(found):
            raise NotOurs
        return writes, self.ledger.place(found.directory, found.name, found.status, path)

    @cached_property
    def _private_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{directory}/" for directory in self.private)

    def _is_private(self, found: Found) -> bool:
        return found.real.startswith(self._private_prefixes)

    def _locate(self, call: Request, start: int, address: int, *, follow: bool = False) -> Found:
        try:
            return resolve(call, call.text(address), start, follow, self.spell or _as_given)
        except FileNotFoundError:
            raise
        except OSError:
            raise NotOurs from None


def _as_given(call: Request, start: int, path: str, follow: bool) -> str:
    return call.spell(start, path)


def resolve(call: Request, given: str, start: int, follow: bool, spell: Spelling = _as_given) -> Found:
    path = spell(call, start, given, follow)
    for _ in range(_MOST_LINKS):
        above, _, name = path.rstrip("/").rpartition("/")
        if not given or name in ("", ".", ".."):
            raise NotOurs
        directory = call.hold(os.open(above or "/", _ON_THE_WAY))
        real, status = real_path(directory), status_in(directory, name)
        if status and path.endswith("/") and not stat.S_ISDIR(status.st_mode):
            raise NotOurs
        if not (follow and status and stat.S_ISLNK(status.st_mode)):
            if real.endswith(" (deleted)") and not os.fstat(directory).st_nlink:
                raise fail(errno.ENOENT)
            return Found(directory, name, status, f"{real.rstrip('/')}/{name}")
        target = os.readlink(name, dir_fd=directory)
        if is_beneath(real, "/proc"):  # as /dev/stdout leads to a redirect's file
            _require(target.startswith("/") and not target.endswith(" (deleted)"))
        path = spell(call, start, os.path.join(real, target), follow)
    raise fail(errno.ELOOP)


def _open_empty(call: Request, flags: int) -> int:
    empty = call.hold(linux.syscall("memfd_create", "secret", _MFD_CLOEXEC))
    return call.give(call.hold(os.open(f"/proc/self/fd/{empty}", os.O_RDONLY)), bool(flags & os.O_CLOEXEC))


def _open_pipe(call: Request, place: Place, flags: int) -> int:
    """For both reading and writing, since the broker can't wait for the other end."""
    descriptor = call.hold(os.open(place.name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=place.directory))
    _require(stat.S_ISFIFO(os.fstat(descriptor).st_mode))
    os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
    return call.give(descriptor, bool(flags & os.O_CLOEXEC))


def _require(condition: object) -> None:
    if not condition:
        raise NotOurs


def _expect(place: Place | Found, *, present: bool) -> None:
    """We say so ourselves: by the time the kernel looked, another thread could have changed it."""
    if present != bool(place.status):
        raise fail(errno.ENOENT if present else errno.EEXIST)


def without_umask(call: Request, mode: int) -> int:
    return mode & 0o777 & ~call.umask()
