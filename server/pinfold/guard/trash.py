"""Where a removed directory waits: while its change set may still be rolled back, and then until it is deleted.

removed/N        a directory that the change set being applied has taken out of the repo
removed/N.from   a symlink to its path in the repo, made first
trash/*/         finished `removed/` and write logs, which a thread deletes once the call has been answered
recovered/*/     what was written into a directory after it had left the repo
"""

import fcntl
import os
import shutil
import stat
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from itertools import count

from pinfold.guard import replacing
from pinfold.guard.root import Root, names_in
from pinfold.guard.trees import Tree
from pinfold.logs import logger

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FROM, _WORK = ".from", "-work"
_ANSWER_FIRST_S = 0.05
_WAIT_AT_EXIT_S = 1.0


class Trash:
    """All but `close` need the worktree's lock."""

    def __init__(self, root: Root, state: str) -> None:
        self._root, self._state = root, state
        self._removed, self._trash = f"{state}/removed", f"{state}/trash"
        self._numbers = count()
        self._has_looked = False
        self._emptying: threading.Thread | None = None
        self._closing = threading.Event()

    def take(self, directory: int, tree: Tree, guarded: Container[str]) -> bool:
        """Move the tree out of `directory`, and look at it where nobody finds it any more. False if it is to stay."""
        path = tree.top.path
        name = place_name(next(self._numbers), is_work=path in guarded)
        return set_aside(directory, path, f"{self._removed}/{name}", lambda place: tree.is_at(place, guarded))

    def put_back(self) -> None:
        for place, path in places_in(self._removed):
            parent, _, name = path.rpartition("/")
            with self._root.directory(parent) as directory:
                move_back(place, directory, name)

    def empty(self) -> None:
        """Give up what was taken, and delete it in the background, with whatever a killed server left."""
        if os.access(self._removed, os.F_OK):
            self.discard(self._removed)
        elif not self._has_looked and os.path.isdir(self._trash):
            self._begin_deleting()
        self._has_looked = True

    def discard(self, directory: str) -> None:
        """Delete one of the state's directories in the background."""
        with suppress(FileExistsError):
            os.mkdir(self._trash, 0o700)
        os.rename(directory, f"{self._trash}/{os.urandom(8).hex()}")
        self._begin_deleting()

    def close(self) -> None:
        self._closing.set()
        if self._emptying:
            self._emptying.join(_WAIT_AT_EXIT_S)

    def _begin_deleting(self) -> None:
        self._emptying = threading.Thread(target=self._delete, args=(self._emptying,), name="trash", daemon=True)
        self._emptying.start()

    def _delete(self, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        self._closing.wait(_ANSWER_FIRST_S)
        for name in names_in(self._trash):
            with suppress(OSError):
                held = os.open(batch := f"{self._trash}/{name}", _DIRECTORY)
                try:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)  # another server may be at it
                    for place, path in places_in(batch):
                        if place.endswith(_WORK):
                            _delete_all_but_late(place, f"{self._state}/recovered/{name}/{path}")
                    shutil.rmtree(batch, ignore_errors=True)
                finally:
                    os.close(held)


def place_name(number: int, *, is_work: bool) -> str:
    return f"{number}{_WORK if is_work else ''}"


def set_aside(directory: int, path: str, place: str, is_expected: Callable[[str], bool]) -> bool:
    """Move the last name of `path` out of `directory`, to a place in a batch. False if it is to stay, and is back."""
    try:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(place), 0o700)
        os.symlink(path, place + _FROM)
        os.rename(path.rpartition("/")[2], place, src_dir_fd=directory)
    except OSError:  # the state directory is on another filesystem, or is full
        return False
    with suppress(OSError):
        if is_expected(place):
            return True
    move_back(place, directory, path.rpartition("/")[2])
    return False


def places_in(batch: str) -> Iterator[tuple[str, str]]:
    """Each directory that is there, with the path that it had."""
    for name in names_in(batch):
        if name.endswith(_FROM) and os.path.lexists(place := f"{batch}/{name.removesuffix(_FROM)}"):
            yield place, os.readlink(place + _FROM)


def move_back(place: str, directory: int, name: str) -> None:
    """What somebody has made under the name since then stays as well."""
    if replacing.move_in(place, directory, name):
        return
    if not (stat.S_ISDIR(os.lstat(place).st_mode) and stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode)):
        os.rename(place, replacing.recovered_name(name), dst_dir_fd=directory)
        return
    inner = os.open(name, _DIRECTORY, dir_fd=directory)
    try:
        for child in os.listdir(place):
            move_back(f"{place}/{child}", inner, child)
    finally:
        os.close(inner)
    os.rmdir(place)


def _delete_all_but_late(place: str, keep_at: str) -> None:
    """A program whose working directory was in the tree can still save there, and is told that it worked."""
    taken_ns = os.lstat(place + _FROM).st_mtime_ns
    for parent, _, names, directory in os.fwalk(place):
        for name in names:
            status = os.lstat(name, dir_fd=directory)
            if min(status.st_mtime_ns, status.st_ctime_ns) >= taken_ns:
                os.makedirs(kept := keep_at + parent.removeprefix(place), exist_ok=True)
                os.rename(name, kept := f"{kept}/{name}", src_dir_fd=directory)
                logger().warning("a file was saved into a directory that had just been removed; it is now %r", kept)
            else:
                os.unlink(name, dir_fd=directory)
