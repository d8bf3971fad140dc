"""Modes, owners and times. Landlock does not guard them, so no such call reaches the kernel as the program made it."""

import errno
import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pinfold.guard.paths import is_beneath
from pinfold.sandbox.landlock.broker import AT_FDCWD, Handler, Request, Spelling, fail, real_path, signed
from pinfold.sandbox.landlock.ledger import Ledger
from pinfold.sandbox.landlock.places import Place
from pinfold.sandbox.landlock.writes import Writes

_NO_FOLLOW, _EMPTY_PATH = 0x100, 0x1000
_Target = tuple[int, int | None, int]
"""A descriptor to start from, the address of a path, and flags."""
_TIMES = struct.Struct("4q")
_NOW, _UNCHANGED = 2**30 - 1, 2**30 - 2


@dataclass(frozen=True)
class Metadata:
    ledger: Ledger
    writes: Writes | None
    """None for a program that may not write in the repo."""
    private: tuple[str, ...]
    spell: Spelling | None = None

    def handlers(self) -> dict[str, Handler]:
        here = AT_FDCWD
        return {
            "chmod": lambda call: self._chmod(call, (here, call.args[0], 0), call.args[1]),
            "fchmod": lambda call: self._chmod(call, (call.args[0], None, 0), call.args[1]),
            "fchmodat": lambda call: self._chmod(call, (call.args[0], call.args[1], 0), call.args[2]),
            "chown": lambda call: self._chown(call, (here, call.args[0], 0), *call.args[1:3]),
            "lchown": lambda call: self._chown(call, (here, call.args[0], _NO_FOLLOW), *call.args[1:3]),
            "fchown": lambda call: self._chown(call, (call.args[0], None, 0), *call.args[1:3]),
            "fchownat": lambda call: self._chown(call, (call.args[0], call.args[1], call.args[4]), *call.args[2:4]),
            "utimensat": lambda call: self._set_times(call, (call.args[0], call.args[1] or None, call.args[3])),
        }

    def _chmod(self, call: Request, target: _Target, mode: int) -> int:
        if self._has_mode(call, target, mode):
            return 0
        with self._changing(call, target) as (path, place):
            # The server may be root, and must not lend that.
            if mode & stat.S_ISUID and not os.path.isdir(path):
                raise fail(errno.EPERM)
            os.chmod(path, (self.writes.usable_mode(place, mode) if self.writes and place else mode) & 0o7777)
        return 0

    def _has_mode(self, call: Request, target: _Target, mode: int) -> bool:
        """A program that copies a file sets the mode that it has just made it with. That needs no check and no log."""
        if target[1] is not None or not self.writes or signed(target[0]) < 0:
            return False
        return stat.S_IMODE(os.stat(call.spell(target[0], "")).st_mode) == mode & 0o7777

    def _chown(self, call: Request, target: _Target, user: int, group: int) -> int:
        with self._changing(call, target) as (path, _):
            status, user, group = os.stat(path), signed(user), signed(group)
            if user not in (-1, status.st_uid) or group not in (-1, status.st_gid, os.getegid(), *os.getgroups()):
                raise fail(errno.EPERM)
            os.chown(path, user, group)
        return 0

    def _set_times(self, call: Request, target: _Target) -> int:
        given = call.read(call.args[2], _TIMES.size) if call.args[2] else _TIMES.pack(0, _NOW, 0, _NOW)
        if len(given) < _TIMES.size:
            raise fail(errno.EFAULT)
        with self._changing(call, target, only_times=True) as (path, _):
            fields, status = _TIMES.unpack(given), os.stat(path)
            if fields[1] == fields[3] == _NOW:
                os.utime(path)
            else:
                accessed = _moment(fields[0], fields[1], status.st_atime_ns)
                os.utime(path, ns=(accessed, _moment(fields[2], fields[3], status.st_mtime_ns)))
        return 0

    @contextmanager
    def _changing(
        self, call: Request, target: _Target, *, only_times: bool = False
    ) -> Iterator[tuple[str, Place | None]]:
        """A path that leads to the very file that was checked, whatever is renamed meanwhile."""
        start, address, flags = target
        given = "" if address is None else call.text(address)
        if address is not None and not given and not flags & _EMPTY_PATH:
            raise fail(errno.ENOENT)
        with self.ledger.turn():
            how = os.O_PATH | (os.O_NOFOLLOW if given and flags & _NO_FOLLOW else 0)
            spelt = self.spell(call, start, given, how == os.O_PATH) if self.spell else call.spell(start, given)
            descriptor = call.hold(os.open(spelt, how))
            real, status = real_path(descriptor), os.fstat(descriptor)
            nameless = status.st_nlink == 0 or real.startswith(("pipe:", "socket:"))
            if nameless or (is_beneath(real, *self.private) and real not in self.private):
                yield f"/proc/self/fd/{descriptor}", None
                return
            if not (self.writes and (path := self.ledger.tree.relative(real))):
                raise fail(errno.EPERM)
            above, _, name = real.rpartition("/")
            directory = call.hold(os.open(above, os.O_PATH | os.O_DIRECTORY))
            if not os.path.samestat(status, os.lstat(name, dir_fd=directory)):
                raise fail(errno.ENOENT)
            place = self.ledger.place(directory, name, status, path)
            with self.writes.changing_metadata(place, only_times=only_times):
                # It may have become a file of its own.
                yield f"/proc/self/fd/{call.hold(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory))}", place


def _moment(seconds: int, nanoseconds: int, present: int) -> int:
    return {_NOW: time.time_ns(), _UNCHANGED: present}.get(nanoseconds, seconds * 10**9 + nanoseconds)
