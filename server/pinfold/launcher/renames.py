"""Letting programs rename the repo's directories, which an unprivileged overlay refuses with EXDEV.

It can rename only a directory that the lowerdir lacks. So before each rename, the cell replaces the directory by a
new one with the same entries, and then lets the syscall continue.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from . import linux
from .linux import AT_FDCWD
from .seccomp import SKIP_NOTIFY, Arguments, open_directory, read_paths

SYSCALLS = ("rename", "renameat", "renameat2")
_RENAME_EXCHANGE = 2
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Renames:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = tuple(secrets)
        self._overlays: dict[int, tuple[str, int]] = {}
        self.targets: dict[str, bool] = {}
        """Each path that something was renamed to, and whether the live tree had it then."""

    def add_overlay(self, device: int, place: str, lowerdir: int) -> None:
        self._overlays[device] = place, lowerdir

    def handle(self, caller: int, syscall: str, arguments: Arguments) -> bool:
        if syscall == "rename":
            arguments = (AT_FDCWD, arguments[0], AT_FDCWD, arguments[1])
        (old_way, old), (new_way, new) = read_paths(caller, arguments[:2], arguments[2:4])
        swapped = [new] if syscall == "renameat2" and arguments[4] & _RENAME_EXCHANGE else []
        if old_way == new_way:  # most often a temporary file takes its name
            self._prepare(new_way, moving=[old, *swapped], target=new)
        else:
            self._prepare(old_way, moving=[old])
            self._prepare(new_way, moving=swapped, target=new)
        return False

    def _prepare(self, way: str, *, moving: list[str], target: str = "") -> None:
        parent, directory = open_directory(way)
        try:
            place, lowerdir = self._overlays.get(os.fstat(parent).st_dev, ("", -1))
            if not place or not f"{directory}/".startswith(f"{place}/"):
                return
            live = f".{directory[len(place) :]}"
            is_live = os.access(live, os.F_OK, dir_fd=lowerdir, effective_ids=True)
            if target:
                self.targets.setdefault(f"{directory}/{target}", is_live and bool(_mode(lowerdir, f"{live}/{target}")))
            for name in moving if is_live else ():
                if stat.S_ISDIR(_mode(lowerdir, f"{live}/{name}")) and not self._holds_secret(f"{directory}/{name}"):
                    _recreate_in_upperdir(parent, name)
        finally:
            os.close(parent)

    def _holds_secret(self, directory: str) -> bool:
        """A secret stays at the path where every program's mask expects it."""
        return any(secret.startswith(f"{directory}/") for secret in self._secrets)


def _recreate_in_upperdir(parent: int, name: str) -> None:
    """Replace a directory by one with the same entries that exists only in the upperdir."""
    old = os.open(name, _DIRECTORY, dir_fd=parent)
    replacement = f".pinfold-{os.urandom(6).hex()}"
    try:
        status = os.fstat(old)
        os.mkdir(replacement, 0o700, dir_fd=parent)
        new = os.open(replacement, _DIRECTORY, dir_fd=parent)
        try:
            _move_all(old, new)
            with suppress(OSError):
                os.fchown(new, status.st_uid, status.st_gid)
            os.fchmod(new, stat.S_IMODE(status.st_mode))
            os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
            rename_unnotified(parent, replacement, parent, name)
        except (OSError, RecursionError):
            _move_all(new, old)
            os.rmdir(replacement, dir_fd=parent)
            raise
        finally:
            os.close(new)
    finally:
        os.close(old)


def _move_all(source: int, target: int) -> None:
    for name in os.listdir(source):
        try:
            rename_unnotified(source, name, target, name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _recreate_in_upperdir(source, name)
            rename_unnotified(source, name, target, name)


def rename_unnotified(source: int, old: str, target: int, new: str) -> None:
    linux.syscall("renameat2", source, old, target, new, 0, SKIP_NOTIFY)


def _mode(base: int, path: str) -> int:
    try:
        return os.lstat(path, dir_fd=base).st_mode
    except OSError:
        return 0
