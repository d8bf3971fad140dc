"""Exactly what one command has changed in the live repo.

Landlock lets a program write nothing in the repo, so the broker makes every such call. For each it takes a `turn`, and
tells the ledger twice: `note` before, which saves what stands at the path and logs it, and `did` after.
What a program then writes through a descriptor is the business of `open_files`.

Someone else's change is never overwritten. A call that would do that fails, and stops the command with a conflict.
The exception is a file that a running background job writes too, such as a database: the two are meant to share it.
"""

import ctypes
import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import chain, count

from pinfold.filesystem import read_small_text
from pinfold.git.checks.index import only_refreshed
from pinfold.git.repository import Git
from pinfold.git.view import MalformedGitData, view_of
from pinfold.guard import trash
from pinfold.guard.changes import Change, Entry, Kind, is_any_git_data, is_git_object
from pinfold.guard.globs import fold
from pinfold.guard.policy.files import EARLIER_POLICY
from pinfold.guard.policy.schema import POLICY_NAME, Limits
from pinfold.guard.root import Root, as_stored, ignores_case
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.environment.homes import write_atomically
from pinfold.sandbox.in_place.tree import Tree
from pinfold.sandbox.landlock.duplicates import duplicate
from pinfold.sandbox.landlock.open_files import OpenFiles
from pinfold.sandbox.landlock.places import Place, beneath, states
from pinfold.sandbox.landlock.renaming import Name, rename, rename_over, rename_to_free
from pinfold.store.write_logs import (
    EARLIER,
    Claims,
    Header,
    Phase,
    State,
    Step,
    WriteLog,
    database_of,
    is_any_git_object,
    is_directory,
    is_file,
    split_repo,
)

_SETTLE_S, _CLOSING_S = 0.01, 1.0
_MANY_PATHS = 5000
_LONGEST_MOVED = 750
"""At four bytes a character, such a path still fits behind that of the state directory."""


class Act(Enum):
    """What a call does to the file that stands at a path, and so how that has to be saved."""

    WRITE = auto()  # a copy, which must be on the disk first
    KEEP = auto()  # it moves, or gets a new mode or time: a copy
    REMOVE = auto()  # a hard link
    TAKE = auto()  # the file itself, by `Ledger.take`


class _Turn:
    """A class, since a generator would cost as much as the syscall that it guards."""

    def __init__(self, begin: Callable[[int], None], end: Callable[[], None], how: int) -> None:
        self._begin, self._end, self._how = begin, end, how

    def __enter__(self) -> None:
        self._begin(self._how)

    def __exit__(self, *_: object) -> None:
        self._end()


class Ledger:
    _settle_s = _SETTLE_S
    _can_take = _meets_conflicts = True

    def __init__(self, context: SandboxContext, limits: Limits, stop: Callable[[str | None], None]) -> None:
        """`stop` is told of the conflict, if that is why the command must end. It must not wait."""
        self._context, self._stop, self.most_written = context, stop, limits.written_bytes
        self._room = dict.fromkeys((False, True), limits.undo_bytes)
        """For work, and for scratch."""
        self.tree = Tree.of(context.git)
        self.header = Header(undo_bytes=limits.undo_bytes, undo_days=limits.undo_days)
        self.log: WriteLog | None = None
        """None until the command changes something."""
        self.is_full = False
        self.is_beside_job = False
        self.shared: set[str] = set()
        """The paths that a background job writes too."""
        self.freeze: Callable[[], bool] | None = None
        """Ends all writing through the descriptors that the broker gave out. False while one is open for that."""
        self._given: set[int] = set()
        self._started_ns = time.time_ns()
        self._lock = threading.Lock()
        self._claims = Claims(context.directories)
        self._acting: dict[str, Step] = {}
        self._open = OpenFiles(self.tree, self._lock, self._settle_s)
        self._linked: set[int] = set()
        self._shared: int | None = None
        self._numbers = count()
        self._copied = 0
        self._ended = False

    def turn(self, *, moves: bool = False) -> _Turn:
        """Between a check and its act, no program of any command may move a directory (TOCTOU)."""
        return _Turn(self._begin_turn, self._end_turn, fcntl.LOCK_EX if moves else fcntl.LOCK_SH)

    def _begin_turn(self, how: int) -> None:
        self._lock.acquire()
        try:
            if self._ended:
                raise OSError(errno.ECANCELED, "the command was stopped")
            if self._shared is None:
                self._shared = os.open(self._context.directories.directory("writes"), os.O_RDONLY)
            self._open.settle_latest()
            fcntl.flock(self._shared, how)
        except BaseException:
            self._lock.release()
            raise

    def _end_turn(self) -> None:
        try:
            assert self._shared is not None
            fcntl.flock(self._shared, fcntl.LOCK_UN)
            while self._acting and self.log:  # the call has failed
                self.log.put(*self._acting.popitem())
        finally:
            self._lock.release()

    def place(self, directory: int, name: str, status: os.stat_result | None, path: str) -> Place:
        """A file has one name in the log, in whichever case a program spells it."""
        if ignores_case(self.tree.root):
            above = as_stored(self.tree.root, path if status else _parent(path))
            path = above if status else f"{above}/{name}".lstrip("/")
        return Place(directory, path.rpartition("/")[2], status, path)

    def count_written(self, size: int) -> None:
        """For a copy that we make, which no count of the program's own writes includes."""
        if self._copied + size > self.most_written:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        self._copied += size

    def has(self, path: str) -> bool:
        return self.log is not None and path in self.log.steps

    def is_new(self, path: str) -> bool:
        """Whether nothing stood at the path before the command put something there."""
        step = self.log and self.log.steps.get(path)
        return bool(step and step.before is None and not step.is_void)

    def note(self, place: Place, act: Act, *, scratch: bool) -> None:
        """Call before the change. It must not be made if this raises."""
        log, path, now = self.log or self._begin(), place.path, place.state
        step = log.steps.get(path)
        if act is Act.WRITE and now and place.is_file and _is_work(path, scratch):
            self._open.visits.watch(place.directory, place.name, now.inode)
        if not scratch:
            self._claims.catch_up(but=log.name)
            if self._claims.holds(path):
                raise self._stopped_by(f"another command that is still running has changed `{path}`")
        if step is None and path == POLICY_NAME:
            write_atomically(f"{log.directory}/{EARLIER_POLICY}", read_small_text(self.tree.absolute(path)))
        is_own = not (scratch or self._is_shared(path))
        if step is None or (step.is_void and now != step.left):
            is_again = step is not None
            step = Step(step.number if step else next(self._numbers), scratch, Phase.SETTLED, now, now)
            if is_own and self._was_changed_meanwhile(place):
                raise self._stopped_by(_changed_by_another(path))
            if place.is_file:
                if is_again:
                    with suppress(FileNotFoundError):
                        os.unlink(log.saved(step))
                if self._save(place, log.saved(step), act, scratch):
                    step = log.with_digest(step)
        elif is_own and not is_as_left(self._context.git, log, path, now):
            raise self._stopped_by(_changed_by_another(path))
        is_first_write = act is Act.WRITE and place.is_file and step.is_void
        log.put(path, step.then(Phase.ACTING, step.left))
        self._acting[path] = step
        if is_first_write and not scratch:
            log.sync()

    def take(self, place: Place) -> bool:
        """Remove a file of work by moving it into the log, where it can be seen whether it was still the same one.

        False, with nothing changed, if it has to be noted and removed in the usual way.
        """
        status, path = place.status, place.path
        if not (self._can_take and status and place.is_file and status.st_nlink == 1) or self.has(path):
            return False
        self.note(place, Act.TAKE, scratch=False)
        assert self.log
        saved = self.log.saved(step := self._acting[path])
        try:
            os.rename(place.name, saved, src_dir_fd=place.directory)
        except OSError:  # the state directory is on another mount, or is full
            self._can_take = False
            self._drop(self.log, path, step)
            return False
        self.did(path, None)
        if State.of(os.lstat(saved), None, saved) == step.before or path in self.shared:
            return True
        conflict = self._stopped_by(_changed_by_another(path))
        trash.move_back(saved, place.directory, place.name)
        self._drop(self.log, path, step)
        raise conflict

    def take_tree(self, top: Place, vetted: Mapping[str, bool | None]) -> bool:
        """As `take`, for a directory. `vetted` has each path that may go with it, a directory's with a final `/`.

        It says whether that is scratch, or None if it needs no step. The steps are logged once the directory is where
        nobody finds it any more. Until then, a rollback moves it back whole.
        """
        if not self._can_take:
            return False
        log, batch = self.log or self._begin(), next(self._numbers)
        self._claims.catch_up(but=log.name)
        for key, scratch in vetted.items():
            if (path := key.removesuffix("/")) in log.steps:
                return False
            if scratch is False and (is_any_git_data(path) or self._claims.holds(path) or self._is_shared(path)):
                return False
        name = trash.place_name(batch, is_work=any(scratch is not None for scratch in vetted.values()))

        def log_all(location: str) -> bool:
            moved = Place(top.directory, location, os.lstat(location), top.path)
            steps, room = {}, dict(self._room)
            for place in chain([moved], beneath(moved)):
                if (key := place.path + "/" * place.is_directory) not in vetted or len(key) > _LONGEST_MOVED:
                    return False
                if (scratch := vetted[key]) is not None:
                    assert place.status
                    if (place.is_file and place.status.st_nlink > 1) or self._was_changed_meanwhile(place):
                        return False
                    room[scratch] -= place.status.st_size * place.is_file
                    at = f"{batch}/{name}{place.path.removeprefix(top.path)}" if place.is_file else ""
                    steps[place.path] = Step(next(self._numbers), scratch, Phase.SETTLED, place.state, None, moved=at)
            if min(room.values()) < 0:
                return False
            log.put_all(steps)
            os.rename(log.unlogged_tree, f"{log.trees}/{batch}")
            self._room = room
            return True

        os.makedirs(log.trees, exist_ok=True)
        self._can_take = False  # for good, if this one gets stuck there
        is_taken = trash.set_aside(top.directory, top.path, f"{log.unlogged_tree}/{name}", log_all)
        self._can_take = True
        return is_taken

    def rename(self, old: Place, new: Place) -> None:
        """Call once both are noted. Someone's save at `new` since then is in no copy, so it stays."""
        source, target, step = Name(*old[:2]), Name(*new[:2]), self._acting.get(new.path)
        is_checked = step and self._meets_conflicts and _is_work(new.path, step.scratch) and new.path not in self.shared
        is_respelled = ignores_case(self.tree.root) and fold(old.path) == fold(new.path) and not new.status
        if not (self.log and step and is_checked) or old.is_directory or is_respelled:
            return rename(source, target)
        staging = f".pinfold-{self.log.name}"
        if rename_over(source, target, staging, step.made) if new.status else rename_to_free(source, target):
            return None
        if State.at(*source) is None:  # it could not go back, and is restored from its copy
            self.did(old.path, None)
        raise self._stopped_by(_changed_by_another(new.path))

    def _drop(self, log: WriteLog, path: str, void: Step) -> None:
        """It has no copy, which a later step at its path would rely on."""
        self._acting.pop(path, None)
        log.put(path, void)
        del log.steps[path]
        self._room[False] += void.before.size if void.before else 0

    def require_as_noted(self, place: Place, found: State) -> None:
        """Saving a file takes time, and someone's save since then is not in the copy."""
        step = self._acting.get(place.path)
        if step and step.phase is Phase.SETTLED and _is_work(place.path, step.scratch) and found != place.state:
            raise self._stopped_by(_changed_by_another(place.path))

    def opened(self, place: Place, left: State, *, appends: bool) -> None:
        """As `did`, for an open for writing."""
        if self.freeze:
            self._given.add(left.inode)
        if (step := self._acting.get(place.path)) and _is_work(place.path, step.scratch):
            self._open.visits.opened(place.directory, place.name, left.inode)
            if appends or step.only_appends:
                self._acting[place.path] = step._replace(only_appends=appends and (step.is_void or step.only_appends))
        self.did(place.path, left)

    def did(self, path: str, left: State | None) -> None:
        """Call after the change, with what it left."""
        if not (self.log and (step := self._acting.pop(path, None))):
            return
        # A file that was only moved or given a mode can't change without another call.
        visits = self._open.visits
        is_open = left and is_file(left) and (not _is_work(path, step.scratch) or visits.is_opened(left.inode))
        self.log.put(path, step.then(Phase.OPEN if is_open else Phase.SETTLED, left))
        self._open.discard(path)
        if is_open and not step.scratch:
            self._open.add(path, self.log)
            if _is_index(path):
                with suppress(OSError):
                    _replace_copy(self.tree.absolute(path), copy := self.log.beside(step, "left"))
                    if State.of(os.lstat(self.tree.absolute(path))) != left:  # the copy may be someone else's index
                        os.unlink(copy)
            if is_any_git_data(path):
                # Git closes a file before it renames it. Left open, a later file with this inode would pass for ours.
                self._open.settle_latest()

    def changes(self, *, only_shared: bool = False) -> list[Change]:
        with self._lock:
            if not (log := self.log):
                return []
            self._open.settle_all()
            self._claims.catch_up(but=log.name)
            paths = sorted((it for it, step in log.steps.items() if not (step.is_void or EARLIER in it)), key=_parent)
            paths = list(filter(self._is_shared, paths)) if only_shared else paths
            with closing(Root(self.tree.root)) as root:
                if len(paths) > _MANY_PATHS:
                    _release_free_memory()
                found = (self._change(log, path, now) for path, now in states(root, paths))
                return sorted(filter(None, found), key=lambda change: change.path)

    def revoke(self) -> list[str]:
        """Call once the command is dead. It can have passed a descriptor to a job, which would write on unjudged.

        Gives the paths that may still be held so. Each is now a copy, which no such descriptor leads to.
        """
        with self._lock:  # the broker closes its own descriptor before its turn ends
            freeze = self.freeze
        if freeze and freeze():
            return []
        held = None if freeze else self._held_open()
        with self._lock:
            if not (log := self.log):
                return []
            self._claims.catch_up(but=log.name)
            if held is None:  # no telling which: a descriptor that is only a path can be opened for writing later
                held = [it for it, step in log.steps.items() if step.left and step.left.inode in self._given]
                held = [path for path in held if not (EARLIER in path or self._is_shared(path))]
            for path in held:
                with suppress(OSError):
                    self._detach(log, path)
            return held

    def _detach(self, log: WriteLog, path: str) -> None:
        step, copy = log.steps[path], f".pinfold-{log.name}"
        above, _, name = path.rpartition("/")
        with closing(Root(self.tree.root)) as root, root.directory(above) as directory:
            if not ((now := State.at(directory, name)) and step.left and now.inode == step.left.inode):
                return
            duplicate(name, directory, copy, directory, link=False, sync=True)
            left = State.at(directory, copy)
            if (latest := State.at(directory, name)) is None or latest.inode != now.inode:  # someone has just saved
                os.unlink(copy, dir_fd=directory)
                return
            os.rename(copy, name, src_dir_fd=directory, dst_dir_fd=directory)
        self._open.discard(path)
        if step.made(now):
            log.put(path, step._replace(phase=Phase.SETTLED, left=left))

    def _held_open(self) -> list[str]:
        deadline = time.monotonic() + _CLOSING_S
        while True:
            with self._lock:
                if (held := self._open.outstanding()) and self.log:
                    self._claims.catch_up(but=self.log.name)
                held = [path for path in held if not self._is_shared(path)]
            if not held or time.monotonic() > deadline:
                return held
            time.sleep(_SETTLE_S)

    def end(self) -> None:
        """Wait for the call that the broker is making, and allow no other."""
        with self._lock:
            self._ended = True
            self._open.end()

    def close(self) -> None:
        """A log that is still there is rolled back by whoever finds it."""
        self.end()
        with self._lock:
            self._claims.close()
            self._open.close()
            if self.log:
                self.log.close()
            if self._shared is not None:
                os.close(self._shared)
            self.log = self._shared = None

    def _begin(self) -> WriteLog:
        self.log = WriteLog.create(self._context.directories, self.header)
        self._open.start()
        return self.log

    def _is_shared(self, path: str) -> bool:
        if self._claims.is_a_jobs(path):
            self.shared.add(path)
        return path in self.shared

    def _was_changed_meanwhile(self, place: Place) -> bool:
        """The command may have read the file before that. Git reads its own files again under its locks."""
        if not place.status or place.is_directory or is_any_git_data(place.path) or place.status.st_ino in self._linked:
            return False
        if place.status.st_nlink > 1:  # what we do to one name changes the ctime of the others
            self._linked.add(place.status.st_ino)
        return self._started_ns < place.status.st_ctime_ns <= time.time_ns()

    def _save(self, place: Place, copy: str, act: Act, scratch: bool) -> bool:
        """Whether it has made a copy, as opposed to a hard link or nothing."""
        assert place.status
        if place.status.st_size > self._room[scratch]:
            if scratch:  # it is saved as far as there is room, and holds up no command
                return False
            self.is_full = True
            raise self._stopped_by(None)
        # A new link wakes a dev server's watcher too early, and it then ignores the change that follows at once.
        is_watched = act is Act.REMOVE and self.is_beside_job and _is_work(place.path, scratch)
        link = act is Act.REMOVE and place.status.st_nlink == 1 and not is_watched
        sync = is_watched or (act is Act.WRITE and not scratch)
        is_copy = act is not Act.TAKE and duplicate(place.name, place.directory, copy, None, link=link, sync=sync)
        self._room[scratch] -= place.status.st_size
        return is_copy

    def _stopped_by(self, conflict: str | None) -> OSError:
        self._stop(conflict)
        return OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    def _change(self, log: WriteLog, path: str, now: State | None) -> Change | None:
        step = log.steps[path]
        raced = not is_as_left(self._context.git, log, path, now)
        if self._is_shared(path):
            if raced and database_of(path) != path:
                return None  # the job's own journal by now
            raced = False
        if now == step.before or (raced and (step.scratch or is_any_git_object(path))):
            return None
        if step.digest and not (step.scratch or os.path.exists(log.saved(step))):
            return None  # its copy was damaged, and the command is refused for that
        digested = not (step.scratch or is_git_object(path))
        try:
            before = step.before and step.before.entry(log.saved(step), digested=digested)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            if not (step.moved and step.before):
                raise
            before, raced = step.before.entry(None, digested=False), True  # by someone who was in its directory
        try:
            after = now and now.entry(self.tree.absolute(path), digested=digested)
        except FileNotFoundError:
            after, raced = None, path not in self.shared
        is_same = before == after and (digested or is_directory(now))
        return None if is_same else Change(path, before, after, raced)


def is_as_left(git: Git, log: WriteLog, path: str, now: State | None) -> bool:
    """Anyone's `git status` replaces the index with one that holds the same."""
    step = log.steps[path]
    if step.made(now):
        return True
    if not (_is_index(path) and is_file(now) and is_file(step.left)):
        return False
    left = Entry(Kind.FILE, source=log.beside(step, "left"))
    prefix, path = split_repo(path)
    view = view_of(git_of(git, prefix), [Change(path, left, Entry(Kind.FILE))], in_place=True)
    with suppress(OSError, MalformedGitData):
        return bool(view and only_refreshed(view, path.removeprefix(".git/")))
    return False


def git_of(git: Git, prefix: str) -> Git:
    """The root's, or that of a repo in it."""
    return Git(f"{git.root}/{prefix.rstrip('/')}") if prefix else git


def _release_free_memory() -> None:
    """glibc keeps what each thread has freed for that thread, so one large command's peak would add to the next's."""
    with suppress(AttributeError):  # another libc
        ctypes.CDLL(None).malloc_trim(0)


def _replace_copy(path: str, copy: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(copy)
    duplicate(path, None, copy, None, link=False)


def _is_work(path: str, scratch: bool) -> bool:
    return not (scratch or is_any_git_data(path))


def _is_index(path: str) -> bool:
    return is_any_git_data(path) and path.endswith("/index")


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _changed_by_another(path: str) -> str:
    return f"someone else changed `{path}` while the command ran, and their version stays"
