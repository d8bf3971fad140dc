"""One command's write-ahead log: for each path that it changes, what stood there, and what it has left there.

A log is a directory in the worktree's state. `steps` holds a line of JSON for each turn of each step, and the files
beside it hold earlier contents. So do the directories in `trees`, each a batch of the trash with one that was removed
whole; `trees/unlogged` has no steps yet. Its server keeps it locked, so a log that can be locked is a killed server's.
"""

import errno
import fcntl
import json
import os
import shutil
import stat
from collections.abc import Callable, Container, Iterable
from contextlib import closing, suppress
from enum import IntEnum
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pinfold.guard.changes import Entry, Kind, is_any_git_data, is_git_object
from pinfold.store.blobs import digest_of
from pinfold.store.directories import StateDirectories

_shared = cache(int)  # one object for each mode, not two for each file
_TRUTH = ("false", "true")
_quote = json.encoder.encode_basestring_ascii


def split_repo(path: str) -> tuple[str, str]:
    """For git's data: the prefix of its repo, which is empty for the root's, and the rest from `.git/` on."""
    start = max(f"/{path}".find("/.git/"), 0)
    return path[:start], path[start:]


def is_any_git_object(path: str) -> bool:
    return ".git/" in path and is_git_object(split_repo(path)[1])


EARLIER = "\0"
"""In a background job's log, a step that someone else's change has ended is named by its path, this, and its number."""
_LINKS_WITH_ONE = 3
_QUICKLY_DELETED, _LINES_AT_ONCE = 100, 1000
_BESIDE_A_DATABASE = ("-journal", "-wal", "-shm")


class State(NamedTuple):
    """What stands at a path, as far as `lstat` tells. It differs once a file is written or replaced."""

    mode: int
    inode: int = 0
    size: int = 0
    mtime_ns: int = 0
    target: str = ""
    owner: int = -1
    group: int = -1

    @classmethod
    def of(cls, status: os.stat_result, directory: int | None = None, name: str = "") -> "State":
        if stat.S_ISREG(mode := _shared(status.st_mode)):
            return cls(mode, status.st_ino, status.st_size, status.st_mtime_ns, "", status.st_uid, status.st_gid)
        return cls(mode, target=os.readlink(name, dir_fd=directory)) if stat.S_ISLNK(mode) else cls(mode)

    @classmethod
    def at(cls, directory: int | None, name: str) -> "State | None":
        """With no `directory`, nothing stands there."""
        try:
            return None if directory is None else cls.of(os.lstat(name, dir_fd=directory), directory, name)
        except FileNotFoundError:
            return None

    def entry(self, source: str | None, *, digested: bool) -> Entry:
        mode = _shared(stat.S_IMODE(self.mode))
        if stat.S_ISREG(self.mode):
            digest = digest_of(source) if source and digested else ""
            return Entry(Kind.FILE, mode, digest, "", self.size, self.mtime_ns, source)
        if stat.S_ISLNK(self.mode):
            return Entry(Kind.SYMLINK, target=self.target)
        return Entry(Kind.DIRECTORY if stat.S_ISDIR(self.mode) else Kind.SPECIAL, mode)


def is_file(state: State | None) -> bool:
    return state is not None and stat.S_ISREG(state.mode)


def is_directory(state: State | None) -> bool:
    return state is not None and stat.S_ISDIR(state.mode)


class Phase(IntEnum):
    ACTING = 0  # the broker is about to make a call
    OPEN = 1  # `left` is a file that the command may still be writing
    SETTLED = 2  # anything but `left` is someone else's work


_OPEN, _SETTLED = Phase.OPEN, Phase.SETTLED  # an enum's members are slow to look up


class Step(NamedTuple):
    number: int
    """Names its files in the log."""
    scratch: bool
    phase: Phase
    before: State | None
    left: State | None
    only_appends: bool = False
    digest: str = ""
    """Of the saved copy, as it was made. A hard link has none, since it is the file itself."""
    moved: str = ""
    """Where in `trees` the earlier file is, if it went there with its directory."""

    @property
    def is_void(self) -> bool:
        """The command has left the path as it found it, as with a temporary file."""
        return self.phase is _SETTLED and self.before == self.left

    def then(self, phase: Phase, left: State | None) -> "Step":
        return Step(self.number, self.scratch, phase, self.before, left, self.only_appends, self.digest, self.moved)

    def made(self, now: State | None) -> bool:
        """Whether what stands at the path can be the command's work."""
        if self.phase is _OPEN:
            return now is not None and self.left is not None and now.inode == self.left.inode
        return self.phase is Phase.ACTING or now == self.left


def _line(path: str, step: Step) -> str:
    """As `json.dumps` of the path and the fields, in a quarter of its time."""
    number, scratch, phase, before, left, only_appends, digest, moved = step
    was = _fields(before) if before else "null"
    now = was if left is before else _fields(left) if left else "null"
    rest = f'{_TRUTH[only_appends]},"{digest}",{_quote(moved)}'
    return f"[{_quote(path)},{number},{_TRUTH[scratch]},{+phase},{was},{now},{rest}]"


def _fields(state: State) -> str:
    mode, inode, size, mtime_ns, target, owner, group = state
    return f"[{mode},{inode},{size},{mtime_ns},{_quote(target)},{owner},{group}]"


class Header(NamedTuple):
    receipt: int = 0
    change_set: int = 0
    """The latest one when the command began."""
    policy: str = ""
    undo_bytes: int = 0
    undo_days: int = 0
    background: bool = False


class WriteLog:
    def __init__(self, directory: Path, descriptor: int) -> None:
        self.directory, self._descriptor = directory, descriptor
        self.name, self._prefix = directory.name, f"{directory}/"
        self.trees = f"{directory}/trees"
        self.unlogged_tree = f"{self.trees}/unlogged"
        self.header = Header()
        self.steps: dict[str, Step] = {}
        self._read_up_to = 0

    @classmethod
    def create(cls, directories: StateDirectories, header: Header) -> "WriteLog":
        directory = directories.directory("writes") / os.urandom(8).hex()
        directory.mkdir(mode=0o700)
        log = cls(directory, os.open(directory / "new", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600))
        try:
            log.take()
            log._append(json.dumps(header))
            os.rename(directory / "new", directory / "steps")  # only now can it be found
        except OSError:
            log.remove()
            raise
        log.header = header
        return log

    @classmethod
    def open(cls, directory: Path) -> "WriteLog | None":
        try:
            return cls(directory, os.open(f"{directory}/steps", os.O_RDONLY))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def take(self, how: int = fcntl.LOCK_EX) -> bool:
        """Lock it. False if its server lives, or has finished with it."""
        try:
            fcntl.flock(self._descriptor, how | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return os.fstat(self._descriptor).st_nlink > 0

    def put(self, path: str, step: Step) -> None:
        """Raises OSError if the step can't be stored. What follows an act is remembered all the same."""
        try:
            self._append(_line(path, step))
        except OSError:
            if step.phase is Phase.ACTING:
                raise
        self.steps[path] = step

    def put_all(self, steps: dict[str, Step]) -> None:
        """Raises OSError, with none remembered, if they can't be stored."""
        lines = (_line(*item) for item in steps.items())
        while some := "\n".join(islice(lines, _LINES_AT_ONCE)):
            self._append(some)
        self.steps.update(steps)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def catch_up(self) -> None:
        """Read what its server has added."""
        size = os.fstat(self._descriptor).st_size - self._read_up_to
        text = os.pread(self._descriptor, size, self._read_up_to).rpartition(b"\n")[0] if size else b""
        for line in text.split(b"\n") if text else ():
            with suppress(ValueError, TypeError):  # a full disk or a power cut has torn it
                if not self._read_up_to:
                    self.header = Header(*json.loads(line))
                else:
                    path, number, scratch, phase, before, left, *rest = json.loads(line)
                    states = before and State(*before), left and State(*left)
                    self.steps[path] = Step(number, scratch, Phase(phase), *states, *rest)
            self._read_up_to += len(line) + 1

    def mark_alive(self) -> None:
        os.utime(self._descriptor)

    def last_alive_ns(self) -> int:
        return os.fstat(self._descriptor).st_mtime_ns

    def saved(self, step: Step) -> str:
        """Where the content from before the command is."""
        return f"{self.trees}/{step.moved}" if step.moved else f"{self._prefix}{step.number}"

    def beside(self, step: Step, suffix: str) -> str:
        """For another version of the step's file."""
        return f"{self._prefix}{step.number}.{suffix}"

    def with_digest(self, step: Step) -> Step:
        """Call as soon as the step's copy is made, if there is room for one."""
        with suppress(FileNotFoundError):
            if os.lstat(self.saved(step)).st_nlink == 1:
                return step._replace(digest=digest_of(self.saved(step)))
        return step

    def follow_renames(self, but: Container[str]) -> None:
        """Someone whose working directory went into `trees` can still move files there."""
        lost = {
            step.before.inode: path
            for path, step in self.steps.items()
            if step.moved and step.before and path not in but and not os.path.isfile(self.saved(step))
        }
        for parent, _, names in os.walk(self.trees) if lost else ():
            for location in (f"{parent}/{name}" for name in names):
                with suppress(OSError, KeyError):
                    if stat.S_ISREG((status := os.lstat(location)).st_mode):
                        path = lost.pop(status.st_ino)
                        self.steps[path] = self.steps[path]._replace(moved=location.removeprefix(f"{self.trees}/"))

    def drop_damaged_copies(self) -> list[str]:
        """Call before any copy is relied on: a power cut can leave one empty or zeroed. Gives the paths of work."""
        damaged = []
        for path, step in self.steps.items():
            if step.digest and not step.is_void and not self._is_whole(step):
                with suppress(FileNotFoundError):
                    os.unlink(self.saved(step))
                damaged += [] if step.scratch else [path]
        return damaged

    def _is_whole(self, step: Step) -> bool:
        try:  # with a second name, a rollback has put it back already
            return os.lstat(self.saved(step)).st_nlink > 1 or digest_of(self.saved(step)) == step.digest
        except (FileNotFoundError, IsADirectoryError):
            return False
        except OSError as error:
            return error.errno != errno.EIO

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def remove(self, discard: Callable[[str], None] | None = None) -> None:
        """`discard` takes the directory away, and deletes it later."""
        with suppress(FileNotFoundError):
            os.unlink(self.directory / "steps")
        if discard:
            with suppress(OSError):
                for batch in os.listdir(self.trees) if os.access(self.trees, os.F_OK) else ():
                    discard(f"{self.trees}/{batch}")
                if len(self.steps) > _QUICKLY_DELETED:
                    discard(str(self.directory))
        shutil.rmtree(self.directory, ignore_errors=True)
        self.close()

    def _append(self, text: str) -> None:
        line = f"{text}\n".encode()
        if (written := os.write(self._descriptor, line)) < len(line):
            os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def logs_in(directories: StateDirectories) -> list[Path]:
    top = f"{directories.worktree}/writes"
    return [Path(top, name) for name in os.listdir(top)] if os.access(top, os.F_OK) else []


def has_abandoned_log(directories: StateDirectories) -> bool:
    for log in filter(None, map(WriteLog.open, logs_in(directories))):
        with closing(log):
            if log.take(fcntl.LOCK_SH):
                return True
    return False


def claimed(directories: StateDirectories, paths: Iterable[str]) -> list[str]:
    if not logs_in(directories):
        return []
    with closing(Claims(directories)) as claims:
        claims.catch_up()
        return list(filter(claims.holds, paths))


class Claims:
    """The paths that running commands have changed. Until those are judged, no other call may build on them."""

    def __init__(self, directories: StateDirectories) -> None:
        self._top = f"{directories.worktree}/writes"
        self._logs: dict[str, WriteLog] = {}
        self._was_alone = False

    def holds(self, path: str) -> bool:
        if not self._logs or is_any_git_object(path) or (is_any_git_data(path) and path.endswith(".lock")):
            return False
        logs = [log for log in self._logs.values() if not log.header.background]
        steps = (log.steps.get(name) for log in logs for name in _changed_as_one(path))
        return any(step and not (step.is_void or step.scratch or _only_directories(step)) for step in steps)

    def is_a_jobs(self, path: str) -> bool:
        """Whether a running background job has written the file, or the SQLite database that it belongs to."""
        return bool(self._logs) and any(
            log.header.background and (path in log.steps or database_of(path) in log.steps)
            for log in self._logs.values()
        )

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()

    def catch_up(self, but: str = "") -> None:
        """`but` names the caller's own log."""
        try:
            # Most filesystems count a directory's subdirectories in its links, which is quicker than listing them.
            holds_one = os.stat(self._top).st_nlink == _LINKS_WITH_ONE
            if holds_one and self._was_alone:
                return
            listed = os.listdir(self._top)
            self._was_alone, names = holds_one and listed == [but], set(listed) - {but}
        except FileNotFoundError:
            names = set()
        for name in self._logs.keys() - names:
            self._logs.pop(name).close()
        for name in names:
            if log := self._logs.get(name) or WriteLog.open(Path(self._top, name)):
                self._logs[name] = log
                log.catch_up()


def database_of(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith(_BESIDE_A_DATABASE) else path


def _only_directories(step: Step) -> bool:
    return step.phase is Phase.SETTLED and all(it is None or is_directory(it) for it in (step.before, step.left))


def _changed_as_one(path: str) -> tuple[str, ...]:
    """A worktree's index makes sense only beside its HEAD."""
    together = ("logs/HEAD", "HEAD", "index")
    for name in together if is_any_git_data(path) else ():
        if path.endswith(f"/{name}"):
            return tuple(path.removesuffix(name) + each for each in together)
    return (path,)
