"""Names in the repo, each reached through a directory that we hold open."""

import ctypes
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from typing import NamedTuple

from pinfold.guard.root import Root, ignores_case
from pinfold.launcher import linux
from pinfold.sandbox.in_place.files import status_in
from pinfold.store.write_logs import State

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_AT_SYMLINK_NOFOLLOW, _STATX_WORDS = 0x100, 32
_IMMUTABLE, _APPEND_ONLY, _MOUNT_ROOT = 0x10, 0x20, 0x2000


class Place(NamedTuple):
    directory: int
    name: str
    status: os.stat_result | None
    path: str
    """In the repo."""

    @property
    def is_directory(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return self.status is not None and stat.S_ISREG(self.status.st_mode)

    @property
    def state(self) -> State | None:
        return self.status and State.of(self.status, self.directory, self.name)


def is_pinned(place: Place) -> bool:
    """Whether the kernel refuses to remove it, though it lets a directory above it be moved."""
    statx = (ctypes.c_uint64 * _STATX_WORDS)()
    linux.syscall("statx", place.directory, place.name, _AT_SYMLINK_NOFOLLOW, 0, ctypes.addressof(statx))
    return bool(statx[1] & (_IMMUTABLE | _APPEND_ONLY | _MOUNT_ROOT))


def beneath(top: Place) -> Iterator[Place]:
    """Each directory comes before what it holds."""
    with opened(top.directory, top.name) as directory:
        for name in os.listdir(directory):
            if status := status_in(directory, name):
                yield (inner := Place(directory, name, status, f"{top.path}/{name}"))
                if stat.S_ISDIR(status.st_mode):
                    yield from beneath(inner)


@contextmanager
def opened(directory: int, name: str) -> Iterator[int]:
    descriptor = os.open(name, _DIRECTORY, dir_fd=directory)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def states(root: Root, paths: Iterable[str]) -> Iterator[tuple[str, State | None]]:
    for parent, group in groupby(paths, lambda path: path.rpartition("/")[0]):
        with directory_if_any(root, parent) as directory:
            yield from ((path, state_of(root, directory, path)) for path in group)


def state_of(root: Root, directory: int | None, path: str) -> State | None:
    """A name that was renamed to another case still opens, but is gone."""
    is_gone = ignores_case(root.path) and not root.is_stored_as(path)
    return None if is_gone else State.at(directory, path.rpartition("/")[2])


@contextmanager
def directory_if_any(root: Root, path: str) -> Iterator[int | None]:
    with ExitStack() as held:
        try:
            directory = held.enter_context(root.directory(path))
        except (FileNotFoundError, NotADirectoryError):
            directory = None
        yield directory
