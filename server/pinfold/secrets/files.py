"""The repo's secret files as they are now, with the symlink targets and hard links that reach the same content."""

import hashlib
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from pinfold.filesystem import read_small, stamp_of
from pinfold.git.repository import Git
from pinfold.guard.decision import Refusal
from pinfold.guard.paths import PathRules
from pinfold.secrets.inotify import Inotify
from pinfold.secrets.walk import SecretWalk, settled_stamp

_POLL_S, _RECENT_S = 0.25, 2.0
_QUICKLY_POLLED = 200
_LARGEST_IN_GIT = 64 * 2**20
_Masks = dict[str, tuple[int, int]]


class SecretFiles:
    def __init__(self, root: str, git: Git) -> None:
        self._root, self._git = root, git
        self._lock = threading.Condition(threading.Lock())
        self._inotify: Inotify | None = None
        self._walk: SecretWalk | None = None
        self._paths: PathRules | None = None
        self._head: frozenset[str] | None = None
        self._scanned_at = 0.0
        self._held: dict[str, tuple[object, bool]] = {}
        self._hard_links: tuple[object, list[str]] = (None, [])
        self._listeners: dict[Callable[[], None], _Masks | None] = {}
        self._glanced = object()
        self._thread: threading.Thread | None = None
        self._wake, self._closed = (-1, -1), False

    def never_watch(self) -> None:
        """For a process that decides once, before its first walk: giving up watches takes the kernel a long time."""
        self._inotify = self._inotify or Inotify(enabled=False)

    def masked(self, paths: PathRules) -> tuple[str, ...]:
        """The files and directories that no program may read, relative to the root. None is a symlink."""
        with self._lock:
            return tuple(sorted(self._rescan(paths)[0]))

    def in_git(self, paths: PathRules) -> tuple[str, ...]:
        """The secrets that programs can read, because git holds their exact bytes anyway."""
        with self._lock:
            return tuple(sorted(self._rescan(paths)[1]))

    def every(self, paths: PathRules) -> tuple[str, ...]:
        """Every file or symlink with a secret's name, masked or not, without Pinfold's own state."""
        with self._lock:
            # Without inotify, a rescan of a large repo is too slow for every file read. `masked` always rescans.
            walk = self._walk
            recent = walk and walk.polled > _QUICKLY_POLLED and time.monotonic() - self._scanned_at < _RECENT_S
            before = self._progress()
            names = list(walk.found if walk and recent and self._has_patterns_of(paths) else self._names(paths))
            if self._listeners and self._progress() != before:
                self._wake_listener()  # this call consumed the events that the listener polls for
        tops = [path for path in names if not paths.policy.hidden.match(path, directory=True)]
        return tuple(sorted(path for top in tops for path in self._files_of(top)))

    def instruction_files(self, paths: PathRules) -> set[str]:
        """The files outside scratch that a client loads by their names."""
        with self._lock:
            before = self._progress()
            self._names(paths)
            if self._listeners and self._progress() != before:
                self._wake_listener()
            return set(self._walk.instruction_files if self._walk else ())

    def on_change(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Have another thread call back when a secret appears or is replaced. Subscribe before calling `masked`."""
        with self._lock:
            self._listeners[callback] = self._rescan(self._paths)[0] if self._paths else None
            if self._thread is None and not self._closed:
                self._wake = os.pipe()
                os.set_blocking(self._wake[1], False)
                self._thread = threading.Thread(target=self._listen, name="secret files", daemon=True)
                self._thread.start()
            self._lock.notify()
        return lambda: self._unsubscribe(callback)

    def close(self) -> None:
        # The first walk of a large repo may hold the lock for seconds, and the server must not wait for it.
        self._closed = True
        if self._lock.acquire(timeout=0.2):
            thread, self._thread = self._thread, None
            self._lock.notify()
            self._lock.release()
            if thread:
                self._wake_listener()
                thread.join()
                for descriptor in self._wake:
                    os.close(descriptor)
                self._wake = (-1, -1)
            with self._lock:
                if self._inotify:
                    self._inotify.close()
                self._inotify = self._walk = None

    def _unsubscribe(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._listeners.pop(callback, None)

    def _progress(self) -> object:
        return self._inotify and self._inotify.reads, self._walk, self._head

    def _wake_listener(self) -> None:
        with suppress(OSError):
            os.write(self._wake[1], b"!")

    def _listen(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._listeners or self._closed)
                polls = self._walk is None or self._walk.polled > 0
                poll = select.poll()
                for descriptor in (self._wake[0], self._inotify.descriptor if self._inotify and self._walk else -1):
                    if descriptor >= 0:
                        poll.register(descriptor, select.POLLIN)
            if self._closed:
                return
            ready = dict(poll.poll(_POLL_S * 1000 if polls else None))
            if self._wake[0] in ready:
                os.read(self._wake[0], 4096)
            for callback in self._due(only_events=bool(ready) and self._wake[0] not in ready):
                threading.Thread(target=callback, name="secret changed", daemon=True).start()

    def _due(self, *, only_events: bool) -> list[Callable[[], None]]:
        with self._lock:
            if self._closed or not self._paths:
                return []
            try:
                # A build makes an event for each of its files, and a glance at the secrets is all that most need.
                seen, self._glanced = self._glanced, self._glance(self._paths)
                if only_events and seen == self._glanced:
                    return []
                masks = self._rescan(self._paths, wake=False)[0]
            except (OSError, Refusal):
                self._paths = None
                return list(self._listeners)
            due = [callback for callback, seen in self._listeners.items() if masks.items() - (seen or {}).items()]
            self._listeners = dict.fromkeys(self._listeners, masks)
            return due

    def _glance(self, paths: PathRules) -> object:
        """Equals an earlier one only if each secret is the same file as then, and has no other name."""
        stamps = []
        for path, generation in self._names(paths, self._head).items():
            try:
                status = os.lstat(f"{self._root}/{path}")
            except OSError:
                return object()
            if stat.S_ISLNK(status.st_mode) or _is_hard_linked(status):
                return object()
            stamps.append((path, generation, settled_stamp(status)))
        return stamps

    def _rescan(self, paths: PathRules, *, wake: bool = True) -> tuple[_Masks, set[str]]:
        generations = self._names(paths)
        found = self._with_aliases(generations, paths)
        held = self._held_by_git({path: status for path, status in found.items() if stat.S_ISREG(status.st_mode)})
        masks = {path: (status.st_ino, generations.get(path, 0)) for path, status in found.items() if path not in held}
        for callback, seen in self._listeners.items():
            if seen is None:
                self._listeners[callback] = masks
            elif wake and masks.items() - seen.items():
                # This call consumed the inotify events that the listener polls for.
                self._wake_listener()
        return masks, held

    def _names(self, paths: PathRules, head: frozenset[str] | None = None) -> dict[str, int]:
        self._inotify = self._inotify or Inotify()
        head, walk, self._walk = self._git.head_paths() if head is None else head, self._walk, None
        if walk and self._has_patterns_of(paths):
            walk.refresh(paths, head_moved=head is not self._head)
        else:
            if walk:
                walk.close()
            walk = SecretWalk(self._root, paths, self._inotify)
        self._walk, self._paths, self._head, self._scanned_at = walk, paths, head, time.monotonic()
        return walk.found

    def _has_patterns_of(self, paths: PathRules) -> bool:
        return paths is self._paths or (self._paths is not None and _patterns(paths) == _patterns(self._paths))

    def _with_aliases(self, names: dict[str, int], paths: PathRules) -> dict[str, os.stat_result]:
        """Replace each symlink with its target, and add every hard link: they all reach the same content."""
        found = {}
        for path in names:
            with suppress(OSError):
                status = os.lstat(f"{self._root}/{path}")
                if stat.S_ISLNK(status.st_mode):
                    target = os.path.realpath(f"{self._root}/{path}")
                    path, status = target.removeprefix(self._root + "/"), os.lstat(target)
                    if path == target or path.partition("/")[0] == ".git" or paths.in_head(path):
                        continue
                found[path] = status
        shared = {status.st_ino: status for status in found.values() if _is_hard_linked(status)}
        return found | self._find_hard_links(shared) if shared else found

    def _find_hard_links(self, shared: dict[int, os.stat_result]) -> dict[str, os.stat_result]:
        # A new or renamed hard link changes the file's ctime, so the whole repo is searched only then.
        key = {(stamp_of(status), status.st_nlink) for status in shared.values()}
        if key != self._hard_links[0] or not all(
            os.path.lexists(f"{self._root}/{path}") for path in self._hard_links[1]
        ):
            self._hard_links = key, [self._relative(entry) for entry in _files(self._root) if entry.inode() in shared]
        hard_links = {}
        for path in self._hard_links[1]:
            with suppress(OSError, KeyError):
                status = os.lstat(f"{self._root}/{path}")
                if os.path.samestat(status, shared[status.st_ino]):
                    hard_links[path] = status
        return hard_links

    def _held_by_git(self, files: dict[str, os.stat_result]) -> set[str]:
        if not files or not (state := self._git_state()):
            return set()
        keys = {path: (state, stamp_of(status)) for path, status in files.items()}
        known = {path: self._held[path] for path in files if path in self._held}
        stale = [path for path in files if path not in known or known[path][0] != keys[path]]
        held = self._stored_in_git([path for path in stale if 0 < files[path].st_size <= _LARGEST_IN_GIT])
        for path in stale:
            # To leave a file masked is always safe; to leave it open takes proof that it has not changed.
            known[path] = ((state, settled_stamp(files[path])), True) if path in held else (keys[path], False)
            if path in held and self._inotify:
                self._inotify.watch_content(f"{self._root}/{path}")
        self._held = known
        return {path for path, (_, is_held) in known.items() if is_held}

    def _git_state(self) -> object:
        with suppress(OSError):
            if directories := self._git.directories:
                return self._head, stamp_of(os.stat(f"{directories[0]}/index"))
        return None

    def _stored_in_git(self, files: list[str]) -> set[str]:
        """A name in the index proves nothing, since a command can put any there: the bytes must be an object too."""
        files = [path for path in files if "\n" not in path and "\r" not in path]
        in_index = self._existing([f":./{path}" for path in files])
        tracked = [path for path in files if f":./{path}" in in_index or path in (self._head or ())]
        ids = {path: _object_ids(f"{self._root}/{path}") for path in tracked}
        objects = self._existing([one for several in ids.values() for one in several])
        return {path for path, several in ids.items() if objects.intersection(several)}

    def _existing(self, names: list[str]) -> set[str]:
        if not names:
            return set()
        asked = os.fsencode("\n".join(names) + "\n")
        answers = self._git.run("cat-file", "--batch-check=%(objecttype)", stdin=asked, ok=(0, 128)).split(b"\n")
        return {name for name, answer in zip(names, answers, strict=False) if answer == b"blob"}

    def _files_of(self, top: str) -> list[str]:
        full = f"{self._root}/{top}"
        return [self._relative(entry) for entry in _files(full)] if os.path.isdir(full) else [top]

    def _relative(self, entry: os.DirEntry[str]) -> str:
        return entry.path.removeprefix(self._root + "/")


def _patterns(paths: PathRules) -> object:
    policy = paths.policy
    sets = (policy.hidden, policy.scratch, *policy.owner_secrets, *(layer.secrets for layer in policy.layers))
    return [patterns.patterns for patterns in sets if patterns.patterns]


def _is_hard_linked(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _files(top: str) -> Iterator[os.DirEntry[str]]:
    waiting = [top]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    yield entry
                elif entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)


def _object_ids(path: str) -> list[str]:
    """The object ids that git could have for the file's bytes, also if it was checked out with CRLF."""
    if not (data := read_small(path, _LARGEST_IN_GIT + 1, follow_symlinks=False)):
        return []  # an unreadable file must not pass for the empty blob
    blobs = {b"blob %d\0%s" % (len(form), form) for form in (data, data.replace(b"\r\n", b"\n"))}
    return [hashlib.new(kind, blob).hexdigest() for blob in blobs for kind in ("sha1", "sha256")]
