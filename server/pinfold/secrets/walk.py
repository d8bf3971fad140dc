"""The names in a repo that the secret patterns match: walked once, then kept current."""

import os
import stat
import time
from dataclasses import dataclass, field
from itertools import count
from posixpath import join

from pinfold.filesystem import stamp_of
from pinfold.guard.globs import PathSet, Scope, fold
from pinfold.guard.paths import PathRules
from pinfold.secrets.import_syntax import is_instruction_file
from pinfold.secrets.inotify import Event, EventsLost, Inotify

_COARSEST_CLOCK_NS = 2 * 10**9


def settled_stamp(status: os.stat_result) -> object:
    """A stamp that equals nothing while the file is new: a second write in the same clock tick would not show."""
    if time.time_ns() - status.st_ctime_ns < _COARSEST_CLOCK_NS:
        return object()
    return stamp_of(status)


@dataclass
class _Directory:
    suspect: bool
    """A pattern may match it or a directory above, so that any name in it can be a secret."""
    watch: int | None = None
    names: set[str] = field(default_factory=set)
    """Its subdirectories and secrets."""


class SecretWalk:
    def __init__(self, root: str, paths: PathRules, inotify: Inotify) -> None:
        self._root, self._paths, self._inotify = root, paths, inotify
        policy = paths.policy
        every = _include_patterns(policy.hidden, *(layer.secrets for layer in policy.layers))
        # Most names are ruled out by the patterns' last parts, which is far quicker than matching whole paths.
        self._last_parts = PathSet(["/" + (text.rstrip("/").rpartition("/")[2] or "*") for text in every], folded=True)
        self._in_scratch = Scope(map(_anchored, _include_patterns(policy.hidden, *policy.owner_secrets)))
        self._has_exceptions = any(owned.has_exceptions for owned in policy.owner_secrets)
        self._generations = count()
        self._directories: dict[str, _Directory] = {}
        self._watched: dict[int, str] = {}
        self._unwatched: dict[str, object] = {}
        self._skipped: set[str] = set()
        self.found: dict[str, int] = {}
        """Each secret file, symlink or whole directory, with a number that changes when it is replaced."""
        self.instruction_files: set[str] = set()
        """The files that clients load, found on the same walk. Some may be gone."""
        self._walk([("", False)])

    @property
    def polled(self) -> int:
        """How many directories a refresh has to look at, because the kernel doesn't report on them."""
        return len(self._unwatched)

    def refresh(self, paths: PathRules, head_moved: bool) -> None:
        self._paths = paths
        try:
            events = list(filter(self._matters, dict.fromkeys(self._inotify.events())))
        except EventsLost:
            events = []
            self._unwatched.update(dict.fromkeys(self._directories))
        if not (events or head_moved or self._unwatched):
            return
        events.sort(key=lambda event: not event.attrib_only)
        changed = {join(self._watched[event.watch], event.name): event.attrib_only for event in events}
        if head_moved:
            # What HEAD holds decides what is scratch, and which secret directories are masked file by file.
            changed = dict.fromkeys((*self._skipped, *self.found), True) | changed
        # Handle removals first: a directory that was moved keeps its watch.
        for path, attrib_only in changed.items():
            if not attrib_only:
                self._forget(path)
        self._walk([(directory, self._directories[directory].suspect) for directory in self._stale_directories()])
        for path in changed:
            self._recheck(path)

    def _matters(self, event: Event) -> bool:
        """Most are an editor's or a build's, about a file that can't be a secret by its name."""
        if (parent := self._watched.get(event.watch)) is None:
            return False
        holder, name = self._directories.get(parent), event.name
        if holder is None or holder.suspect or event.is_directory or name in holder.names:
            return True
        return self._last_parts.match(name) is not None or is_instruction_file(parent, name)

    def _stale_directories(self) -> list[str]:
        stale = []
        for directory, known in self._unwatched.items():
            status = self._status(directory)
            if status is None or settled_stamp(status) != known:
                stale.append(directory)
        return stale

    def _recheck(self, path: str) -> None:
        parent, _, name = path.rpartition("/")
        if parent in self._directories and (status := self._status(path)):
            suspect = self._classify(parent, name, stat.S_ISDIR(status.st_mode))
            if suspect is not None and (path not in self._directories or path in self._unwatched):
                self._walk([(path, suspect)])

    def _walk(self, waiting: list[tuple[str, bool]]) -> None:
        while waiting:
            path, suspect = waiting.pop()
            if path and path.rpartition("/")[0] not in self._directories:
                continue
            entries = self._list(path, suspect)
            for name in self._directories[path].names - entries.keys():
                self._forget(join(path, name))
            may_match = self._last_parts.may_match_among(entries)
            for name, is_directory in entries.items():
                below = self._classify(path, name, is_directory, may_match)
                child = join(path, name) if below is not None else ""
                if below is not None and child not in self._directories:
                    waiting.append((child, below))

    def _list(self, path: str, suspect: bool) -> dict[str, bool]:
        """Start watching a directory, then say of each name in it whether it is a directory."""
        directory, full = self._directories.setdefault(path, _Directory(suspect)), join(self._root, path)
        self._unwatched[path] = None
        try:
            status = os.lstat(full)
            if not stat.S_ISDIR(status.st_mode):
                return {}
            affordable = directory.watch is not None or len(self._watched) < self._inotify.fair_share
            watch = self._inotify.watch_directory(full, status.st_dev) if affordable else None
            with os.scandir(full) as listed:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listed}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError:
            # We can't list it, but a program could open a secret in it by name, so mask it whole.
            if path and os.access(full, os.X_OK):
                self.found.setdefault(path, next(self._generations))
            return {}
        self.found.pop(path, None)
        if watch is None or self._directories.get(self._watched.get(watch, path), directory) is not directory:
            self._unwatched[path] = settled_stamp(status)
        else:
            directory.watch, self._watched[watch] = watch, path
            del self._unwatched[path]
        return entries

    def _classify(self, parent: str, name: str, is_directory: bool, may_match: bool = True) -> bool | None:
        """Record one name. For a directory to walk, return whether it is suspect."""
        holder = self._directories[parent]
        if not is_directory and is_instruction_file(parent, name):
            self.instruction_files.add(join(parent, name))
        suspect = holder.suspect or (may_match and self._last_parts.match(name) is not None)
        if name == ".git" or not (is_directory or suspect or name in holder.names):
            return None
        path, paths = join(parent, name), self._paths
        holder.names.add(name)
        if suspect and self._is_secret(path, is_directory):
            if path in self._directories:
                self._forget(path)
                holder.names.add(name)
            self.found.setdefault(path, next(self._generations))
            return None
        if is_directory and (not paths.is_scratch(path, directory=True) or self._in_scratch.may_hold(fold(path))):
            self._skipped.discard(path)
            return suspect
        self._forget(path)
        if is_directory:
            holder.names.add(name)
            self._skipped.add(path)
        return None

    def _is_secret(self, path: str, is_directory: bool) -> bool:
        paths = self._paths
        if not is_directory:
            return bool(paths.secret_rule(path)) or (
                os.path.isdir(join(self._root, path)) and bool(paths.secret_rule(path, directory=True))
            )
        if paths.policy.hidden.match(path, directory=True):
            return True
        return bool(paths.secret_rule(path, directory=True)) and not (self._has_exceptions or paths.in_head(path))

    def _forget(self, top: str) -> None:
        parent, _, name = top.rpartition("/")
        if parent in self._directories:
            self._directories[parent].names.discard(name)
        waiting = [top]
        while waiting:
            path = waiting.pop()
            self.found.pop(path, None)
            self._unwatched.pop(path, None)
            self._skipped.discard(path)
            if directory := self._directories.pop(path, None):
                waiting += (join(path, name) for name in directory.names)
                if directory.watch is not None and self._watched.get(directory.watch) == path:
                    self._inotify.unwatch(directory.watch)
                    del self._watched[directory.watch]

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(join(self._root, path))
        except OSError:
            return None

    def close(self) -> None:
        self._forget("")


def _include_patterns(*sets: PathSet) -> list[str]:
    return [glob.text for patterns in sets for glob in patterns.globs if glob.include]


def _anchored(pattern: str) -> str:
    """A gitignore pattern as a write glob that reaches at least as far."""
    body = fold(pattern).removeprefix("./").rstrip("/")
    return f"{body}/**" if "/" in body or pattern.startswith("./") else "**"
