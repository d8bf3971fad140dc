"""Replacing or removing a file only if it is still what a change set says, though its other writers take no lock.

Looking first and renaming then would lose a save that falls in between. So the old file is swapped out, where nobody
finds it any more, and looked at there. If it has changed, it is swapped back. `staged` is the root's `staging_name`.
"""

import ctypes
import errno
import fcntl
import hashlib
import os
import signal
import stat
import sys
import time
from contextlib import suppress

from pinfold.filesystem import read_small_text
from pinfold.guard import freeing
from pinfold.guard.changes import Change, Entry, Kind
from pinfold.guard.decision import Code, Refusal
from pinfold.store.blobs import digest_of_open

_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_WAIT_FOR_WRITER_S = 1.0
_LARGEST_READ_AGAIN = 2**20
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


class Overtaken(Refusal):
    def __init__(self, path: str, how: str = "was changed by someone else meanwhile", hint: str = "try again") -> None:
        super().__init__(Code.CONFLICT, f"`{path}` {how}", hint=hint)


def create(directory: int, staged: str, path: str) -> None:
    """Give the staged file the last name of `path`, where nothing may stand."""
    try:
        _rename_to_new(directory, staged, _name(path))
    except FileExistsError:
        raise Overtaken(path) from None


def replace(directory: int, staged: str, path: str, before: Entry, *, insist: bool) -> None:
    """Put the staged file in the place of `before`. With `insist`, a program that keeps that open is no obstacle."""
    name, ours = _name(path), os.lstat(staged, dir_fd=directory)
    _require(directory, name, path, before, insist)
    try:
        # In this order, the last thing that a file watcher hears of the name is that it is there.
        swapped = _rename(directory, name, staged, _RENAME_EXCHANGE)
    except FileNotFoundError:
        raise Overtaken(path) from None
    if not swapped:
        os.rename(staged, name, src_dir_fd=directory, dst_dir_fd=directory)
        return
    try:
        _require(directory, staged, path, before, insist)
    except BaseException:
        _swap_back(directory, staged, name, ours)
        raise
    freeing.unlink(directory, staged, before.size)


def remove(directory: int, staged: str, path: str, before: Entry, *, insist: bool) -> None:
    name = _name(path)
    _require(directory, name, path, before, insist)
    try:
        os.rename(name, staged, src_dir_fd=directory, dst_dir_fd=directory)
    except FileNotFoundError:
        raise Overtaken(path) from None
    try:
        _require(directory, staged, path, before, insist)
    except BaseException:
        _keep_staged(directory, staged, name)
        raise
    os.unlink(staged, dir_fd=directory)


def is_idle_and_same(directory: int, change: Change) -> bool:
    """The last look at one of many files, whose directory has been moved away. It waits for no writer."""
    name, before = _name(change.path), change.before
    if not (before and before.digest):
        return before is not None and _is(directory, name, before)
    descriptor = _open(directory, name)
    try:
        if _refuses_lease(descriptor):
            return False
        status = os.fstat(descriptor)
        if status.st_mode != stat.S_IFREG | before.mode or status.st_size != before.size:
            return False
        if before.size > _LARGEST_READ_AGAIN:
            return status.st_mtime_ns == before.mtime_ns
        return hashlib.sha256(os.read(descriptor, before.size + 1)).hexdigest() == before.digest
    finally:
        os.close(descriptor)


def move_in(source: str, directory: int, name: str) -> bool:
    """Rename `source`, an absolute path, to `name`. False if something stands there."""
    try:
        _rename_to_new(directory, source, name)
    except FileExistsError:
        return False
    return True


def recovered_name(path: str) -> str:
    """For content whose own name somebody else has taken."""
    return f"{path.removesuffix(_name(path))}{_name(path)[:50]}.recovered-{os.urandom(4).hex()}"


def _swap_back(directory: int, staged: str, name: str, ours: os.stat_result) -> None:
    with suppress(FileNotFoundError):
        _rename(directory, name, staged, _RENAME_EXCHANGE)
        is_idle, now = await_writers(directory, staged), os.lstat(staged, dir_fd=directory)
        if is_idle and (now.st_ino, now.st_size, now.st_mtime_ns) == (ours.st_ino, ours.st_size, ours.st_mtime_ns):
            return
    _keep_staged(directory, staged, name)  # someone has been at our version too


def _keep_staged(directory: int, staged: str, name: str) -> None:
    try:
        _rename_to_new(directory, staged, name)
    except FileExistsError:
        _rename_to_new(directory, staged, recovered_name(name))


def _require(directory: int, name: str, path: str, before: Entry, insist: bool) -> None:
    try:
        if not await_writers(directory, name) and not insist:
            how = "is open for writing in another program, whose next writes would be lost"
            raise Overtaken(path, how, "try again once that program has ended")
        if not _is(directory, name, before, is_swapped_out=name != _name(path)):
            raise Overtaken(path)
    except FileNotFoundError:
        raise Overtaken(path) from None


def _is(directory: int, name: str, entry: Entry, is_swapped_out: bool = False) -> bool:
    status = os.lstat(name, dir_fd=directory)
    if stat.S_ISLNK(status.st_mode):
        return entry == Entry(Kind.SYMLINK, target=os.readlink(name, dir_fd=directory))
    if not stat.S_ISREG(status.st_mode):
        return entry.kind is Kind.SPECIAL and not stat.S_ISDIR(status.st_mode)
    if entry.kind is not Kind.FILE or stat.S_IMODE(status.st_mode) != entry.mode:
        return False
    # A coarse clock can give two writes one time. So the time is trusted only where reading costs much.
    looks_same = (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns)
    if not entry.digest or (looks_same and (not is_swapped_out or entry.size > _LARGEST_READ_AGAIN)):
        return looks_same
    descriptor = _open(directory, name)
    try:
        return digest_of_open(descriptor) == entry.digest
    finally:
        os.close(descriptor)


def await_writers(directory: int, name: str) -> bool:
    """False if the file stays open for writing. Linux tells, by refusing a read lease; elsewhere nothing does."""
    deadline = time.monotonic() + _WAIT_FOR_WRITER_S
    while has_writer(directory, name):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def has_writer(directory: int, name: str) -> bool:
    with suppress(OSError):
        if sys.platform != "linux" or not stat.S_ISREG((status := os.lstat(name, dir_fd=directory)).st_mode):
            return False
        descriptor = _open(directory, name)
        try:
            if _refuses_lease(descriptor):
                return not _is_remote(status.st_dev)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        finally:
            os.close(descriptor)
    return False


def _refuses_lease(descriptor: int) -> bool:
    """A lease that is granted ends with the descriptor."""
    try:
        # Whoever opens it during the lease sends us a signal, and the usual SIGIO would end the server.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:  # only a file's owner gets an answer
        return isinstance(error, BlockingIOError)
    return False


def _is_remote(device: int) -> bool:
    """NFS and SMB refuse a lease in the same way whenever their server has granted none."""
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (line for line in read_small_text("/proc/self/mountinfo").splitlines() if line.split()[2:3] == [number])
    return any(line.partition(" - ")[2].startswith(("nfs", "cifs", "smb")) for line in mounts)


def _rename_to_new(directory: int, old: str, name: str) -> None:
    if not _rename(directory, old, name, _RENAME_NOREPLACE):
        with suppress(FileNotFoundError):
            os.lstat(name, dir_fd=directory)
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
        os.rename(old, name, src_dir_fd=directory, dst_dir_fd=directory)


def _rename(directory: int, old: str, new: str, flag: int) -> bool:
    """False where the system or the filesystem lacks the flag."""
    if _renameat2 is None:
        return False
    if _renameat2(directory, os.fsencode(old), directory, os.fsencode(new), flag) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(number, os.strerror(number), new)


def _open(directory: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
