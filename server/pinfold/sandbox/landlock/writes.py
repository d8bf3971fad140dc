"""Every change that a program makes to the repo: checked, noted in the ledger, and then made on its behalf.

Each method takes places that were reached during the ledger's turn, and raises the OSError that the program is to get.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from pinfold.guard.changes import is_any_git_data
from pinfold.sandbox.in_place.files import status_in
from pinfold.sandbox.landlock.broker import fail
from pinfold.sandbox.landlock.duplicates import duplicate
from pinfold.sandbox.landlock.ledger import Act, Ledger
from pinfold.sandbox.landlock.permits import Permits
from pinfold.sandbox.landlock.places import Place, beneath, opened
from pinfold.store.write_logs import State, is_any_git_object

_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC | os.O_DSYNC
_LONGEST_PATH = 3800


@dataclass(frozen=True)
class Writes:
    permits: Permits
    ledger: Ledger
    move_spare: Callable[[int, str, bool], bool] = lambda directory, name, is_directory: False
    """Puts an empty entry that the program may read at a free name, where a new one could not be read."""
    through: Callable[[Place], AbstractContextManager[int]] | None = None
    """The place's directory, on the mount that a program's descriptor is to belong to."""

    def open(self, place: Place, flags: int, mode: Callable[[], int] | None) -> int:
        """`mode` gives that of a new file. With none, the server's umask decides."""
        if place.is_directory:
            raise fail(errno.EISDIR)
        if place.status and not place.is_file:
            raise fail(errno.ELOOP if stat.S_ISLNK(place.status.st_mode) else errno.EACCES)
        self._put(place, Act.WRITE)
        how = flags & _KEPT_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK
        wanted = self._usable(place, mode()) if mode and not place.status else None
        if place.status:
            self._unshare(place)
        elif not self.move_spare(place.directory, place.name, False):
            how = how & ~os.O_NONBLOCK | os.O_CREAT | os.O_EXCL  # a new file can't make us wait
        try:
            descriptor = self._open(place, how, 0o666 if wanted is None else wanted)
        except FileExistsError:  # someone else has just made it
            if flags & os.O_EXCL:
                raise
            self.ledger.did(place.path, None)
            return self.open(place._replace(status=status_in(place.directory, place.name)), flags, mode)
        except BlockingIOError:  # another ledger holds its lease for an instant
            descriptor = self._open(place, how & ~os.O_NONBLOCK, 0o600)
        try:
            if place.status:
                self._begin_rewriting(place, descriptor, flags)
            status = _with_mode(descriptor, wanted)
            if (flags | how) & os.O_NONBLOCK:
                os.set_blocking(descriptor, not flags & os.O_NONBLOCK)
            if self.ledger.has(place.path):
                appends = flags & (os.O_APPEND | os.O_TRUNC) == os.O_APPEND
                self.ledger.opened(place, State.of(status), appends=appends)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def make_directory(self, place: Place, mode: int) -> None:
        self._put(place, Act.KEEP, directory=True)
        mode = self._usable(place, mode, directory=True)
        if not self.move_spare(place.directory, place.name, True):
            os.mkdir(place.name, mode | stat.S_IRUSR, dir_fd=place.directory)
            if (state := State.at(place.directory, place.name)) and state.mode & 0o777 == mode:
                self.ledger.did(place.path, state)
                return
        inherited = os.fstat(place.directory).st_mode & stat.S_ISGID
        with self._done(place), opened(place.directory, place.name) as made:
            os.fchmod(made, mode | inherited)

    def make_symlink(self, place: Place, target: str) -> None:
        self._put(place, Act.KEEP, symlink=True)
        os.symlink(target, place.name, dir_fd=place.directory)
        self.ledger.did(place.path, State.at(place.directory, place.name))

    def make_pipe(self, place: Place, mode: int) -> None:
        self._put(place, Act.KEEP)
        os.mkfifo(place.name, mode, dir_fd=place.directory)
        self.ledger.did(place.path, State.at(place.directory, place.name))

    def remove(self, place: Place, *, directory: bool) -> None:
        if directory != place.is_directory:
            raise fail(errno.ENOTDIR if directory else errno.EISDIR)
        if self.permits.may_renew(place.path):
            return  # as under an overlay, git is told that the object has gone, and it stays
        _require(self.permits.may_change(place))
        if not (self._is_scratch(place) or is_any_git_data(place.path)) and self.ledger.take(place):
            return
        self._note(place, Act.REMOVE)
        (os.rmdir if directory else os.unlink)(place.name, dir_fd=place.directory)
        self.ledger.did(place.path, None)

    def link(self, old: Place, new: Place) -> None:
        """A second name would be a way to change a file unlogged, so it is a copy, but in scratch and for objects."""
        if not (old.status and old.is_file):
            raise fail(errno.EPERM)
        _require(self.permits.may_change(old) or self.permits.may_renew(old.path))
        self._put(new, Act.KEEP)
        is_harmless = all(is_any_git_object(it.path) for it in (old, new)) or all(map(self._is_scratch, (old, new)))
        if not is_harmless:
            self.ledger.count_written(old.status.st_size)
        duplicate(old.name, old.directory, new.name, new.directory, link=is_harmless)
        self.ledger.did(new.path, State.at(new.directory, new.name))

    def rename(self, old: Place, new: Place) -> None:
        assert old.status
        if new.status and os.path.samestat(old.status, new.status):
            return _require(self.permits.may_change(old))
        if new.status and old.is_directory != new.is_directory:
            raise fail(errno.ENOTDIR if old.is_directory else errno.EISDIR)
        if new.is_file and self.permits.may_renew(new.path):
            return self.remove(old, directory=False)  # the object is there already
        if old.is_directory and f"{new.path}/".startswith(f"{old.path}/"):
            raise fail(errno.EINVAL)
        _require(not (old.is_directory and self.permits.shelters(old.path)))
        moved = [self._carry(old, new)]
        if old.is_directory and not (self._is_unlogged(old) and self._is_unlogged(new)):
            for inner in beneath(old):
                moved.append(self._carry(inner, Place(-1, "", None, new.path + inner.path.removeprefix(old.path))))
        self.ledger.rename(old, new)
        for source, target, state in moved:
            self.ledger.did(source, None)
            self.ledger.did(target, state)
        return None

    @contextmanager
    def changing_metadata(self, place: Place, *, only_times: bool) -> Iterator[None]:
        if not (only_times and self.permits.may_renew(place.path)):
            if not (self.permits.may_change(place) or self._is_gits_new_object(place)):
                raise fail(errno.EPERM)
            self._note(place, Act.KEEP)
            if not (only_times and self._is_scratch(place)):
                self._unshare(place)
        with self._done(place):
            yield

    def usable_mode(self, place: Place, mode: int) -> int:
        return self._usable(place, mode, directory=place.is_directory)

    def _open(self, place: Place, flags: int, mode: int) -> int:
        if not self.through:
            return os.open(place.name, flags, mode, dir_fd=place.directory)
        with self.through(place) as directory:
            return os.open(place.name, flags, mode, dir_fd=directory)

    def _begin_rewriting(self, place: Place, descriptor: int, flags: int) -> None:
        """The file is emptied only once it is known to be the one that was saved."""
        if place.status and place.status.st_nlink == 1:
            self.ledger.require_as_noted(place, State.of(os.fstat(descriptor)))
        if flags & os.O_TRUNC:
            os.truncate(f"/proc/self/fd/{descriptor}", 0)

    def _is_gits_new_object(self, place: Place) -> bool:
        """In a shared repository, git widens the mode of what it has just added."""
        return self.permits.may_renew(place.path) and self.ledger.is_new(place.path)

    def _usable(self, place: Place, mode: int, *, directory: bool = False) -> int:
        """A command can't hide what it did by taking away the right to look."""
        needed = stat.S_IRUSR | (stat.S_IXUSR if directory else 0)
        return mode | needed if self.ledger.has(place.path) else mode

    def _carry(self, old: Place, new: Place) -> tuple[str, str, State | None]:
        assert old.status
        _require(self.permits.may_change(old))
        self._put(new, Act.REMOVE, directory=old.is_directory, symlink=stat.S_ISLNK(old.status.st_mode))
        self._note(old, Act.KEEP)
        if not (is_any_git_object(old.path) or self._is_scratch(new)):
            self._unshare(old)
        # As it was before it was saved: a write since then is someone else's, and is not in the copy.
        return old.path, new.path, old.state if old.status.st_nlink == 1 else State.at(old.directory, old.name)

    def _put(self, place: Place, act: Act, *, directory: bool = False, symlink: bool = False) -> None:
        absolute = self.ledger.tree.absolute(place.path)
        if len(absolute if absolute.isascii() else os.fsencode(absolute)) > _LONGEST_PATH:
            raise fail(errno.ENAMETOOLONG)
        _require(self.permits.may_put(place, directory=directory, symlink=symlink))
        if self.permits.is_logged(place.path, directory, goes=bool(place.status) and self._is_top(place)):
            self.ledger.note(place, act, scratch=self.permits.scratch_top(place.path, directory) is not None)

    def _note(self, place: Place, act: Act) -> None:
        if self.permits.is_logged(place.path, place.is_directory, goes=True):
            self.ledger.note(place, act, scratch=self._is_scratch(place))

    def _is_top(self, place: Place) -> bool:
        return self.permits.scratch_top(place.path, place.is_directory) == place.path

    def _is_scratch(self, place: Place) -> bool:
        return self.permits.scratch_top(place.path, place.is_directory) is not None

    def _is_unlogged(self, place: Place) -> bool:
        return not self.permits.is_logged(place.path, True)

    def _unshare(self, place: Place) -> None:
        """As an overlay does, give the name a file of its own before a change could reach the others."""
        if place.is_file and place.status and place.status.st_nlink > 1 and not is_any_git_object(place.path):
            self.ledger.count_written(place.status.st_size)
            copy = f".pinfold-{os.urandom(6).hex()}"
            duplicate(place.name, place.directory, copy, place.directory, link=False)
            try:
                self.ledger.rename(Place(place.directory, copy, None, copy), place)
            except OSError:
                with suppress(FileNotFoundError):
                    os.unlink(copy, dir_fd=place.directory)
                raise

    @contextmanager
    def _done(self, place: Place) -> Iterator[None]:
        try:
            yield
        finally:
            self.ledger.did(place.path, State.at(place.directory, place.name))


def _with_mode(descriptor: int, mode: int | None) -> os.stat_result:
    """The server's own umask can have taken bits from a new file."""
    status = os.fstat(descriptor)
    if mode is None or mode == stat.S_IMODE(status.st_mode):
        return status
    os.fchmod(descriptor, mode)
    return os.fstat(descriptor)


def _require(allowed: bool) -> None:
    if not allowed:
        raise fail(errno.EACCES)
