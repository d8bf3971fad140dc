"""Turning upperdirs into a change set, by comparing them with the live tree."""

import hashlib
import os
import stat
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from pinfold.guard.changes import Change, Entry, Kind, Listing, is_any_git_data, is_git_object
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.paths import PathRules
from pinfold.sandbox.namespaces.upper import Item, UpperLayer, strip_xattrs
from pinfold.sandbox.places import unshare_content
from pinfold.store.blobs import digest_of, digest_of_open

_LARGEST_IN_MEMORY, _MOST_IN_MEMORY = 2**16, 2**22
"""Bytes of one removed file, and of all, that are kept from digesting until they are saved for undo."""
_FILE = Kind.FILE  # an enum's members are slow to look up


@dataclass(frozen=True, slots=True)
class _Directory:
    path: str
    """As a change names it, with a final `/`. Empty for the root."""
    live: str
    status: os.stat_result | None
    """Of the live directory, if there is one."""
    is_opaque: bool = False
    """The command replaced it, or a directory above it."""
    is_scratch: bool = False
    was_deleted: bool = False
    """By someone else, after the overlay had copied it up."""


class Comparison:
    """One look at a cell's layers."""

    def __init__(self, paths: PathRules, started_ns: int, rename_targets: Callable[[], Mapping[str, bool]]) -> None:
        self._paths, self._started_ns, self._ask_rename_targets = paths, started_ns, rename_targets
        self._changes: list[Change] = []
        self._with_xattrs: list[tuple[str, list[str]]] = []
        self._hard_links: dict[int, list[tuple[str, bool]]] = {}
        self._size = self._in_memory = 0
        self._git_directory = ""

    def add(self, layer: UpperLayer, live: str, prefix: str) -> None:
        self._git_directory = live if prefix else f"{live}/.git"
        self._compare_directory(layer, layer.top(), _Directory(prefix, live, _status(live)))

    def changes(self) -> list[Change]:
        return sorted(self._changes, key=lambda change: change.path)

    def hand_over(self) -> None:
        """Make the sources fit to be moved into the repo. Only once the command has stopped."""
        for source, xattrs in self._with_xattrs:
            strip_xattrs(source, xattrs)
        for names in self._hard_links.values():
            # Build tools hard-link their outputs to each other, and the one can do no harm to the other.
            if not all(is_scratch for _, is_scratch in names):
                for source, _ in names[1:]:
                    unshare_content(source)

    def _compare_directory(self, layer: UpperLayer, upper: Item, directory: _Directory) -> int | None:
        """Returns how many names it holds, unless one of them can't be moved as it is."""
        names, is_movable = set(), True
        for item in layer.items(upper):
            names.add(item.name)
            path, live = directory.path + item.name, f"{directory.live}/{item.name}"
            old = _status(live) if directory.status else None
            if stat.S_ISDIR(item.mode):
                self._directory(layer, item, directory, path, live, old)
            elif item.is_whiteout:
                self._removed(path, live, old, directory.is_scratch)
            else:
                self._leaf(item, directory, path, live, old)
            is_movable = is_movable and not item.is_opened_up
        if directory.is_opaque and directory.status:
            self._removed_beneath(directory.path, directory.live, directory.is_scratch, but=names)
        return len(names) if is_movable else None

    def _directory(
        self, layer: UpperLayer, item: Item, parent: _Directory, path: str, live: str, old: os.stat_result | None
    ) -> None:
        was_directory = old is not None and stat.S_ISDIR(old.st_mode)
        was_deleted = not was_directory and (parent.was_deleted or self._is_recent(parent.status)) and _copied(item)
        before = old and _before(live, old, not parent.is_scratch)
        directory = _Directory(
            f"{path}/",
            live,
            old if was_directory else None,
            was_directory and (parent.is_opaque or item.is_opaque()),
            self._holds_only_scratch(path, parent.is_scratch),
            was_deleted,
        )
        names, listing = self._compare_directory(layer, item, directory), None
        if not old and names is not None and not item.is_opened_up:
            listing = Listing(item.source, names)
            if xattrs := item.xattrs():
                self._with_xattrs.append((item.source, xattrs))
        if before != (after := Entry(Kind.DIRECTORY, stat.S_IMODE(item.mode), listing=listing)):
            self._changes.append(Change(path, before, after, was_deleted or self._is_recent(old)))

    def _leaf(self, item: Item, directory: _Directory, path: str, live: str, old: os.stat_result | None) -> None:
        is_scratch = self._is_scratch(path, directory.is_scratch)
        digested = not (is_scratch or is_git_object(path))
        after = self._after(item, digested)
        before = old and _before(live, old, digested)
        if old and before == after and self._is_unchanged(item, path, live, old, digested):
            return
        if old and stat.S_ISDIR(old.st_mode):
            self._removed_beneath(f"{path}/", live, directory.is_scratch)
        xattrs = item.xattrs() if after.kind is _FILE else []
        if xattrs:
            self._with_xattrs.append((item.source, xattrs))
        if after.kind is _FILE and item.status.st_nlink > 1:
            self._hard_links.setdefault(item.status.st_ino, []).append((item.source, is_scratch))
        if old:
            raced = self._is_raced(live, old, digested)
        else:
            raced = digested and (self._may_be_packed(path) or self._was_deleted(item, directory, path, live, xattrs))
        self._changes.append(Change(path, before, after, raced))

    def _is_unchanged(self, item: Item, path: str, live: str, old: os.stat_result, digested: bool) -> bool:
        """For equal entries. A new time alone is a change, for make's sake; git's renewing of objects isn't."""
        if not stat.S_ISREG(item.mode):
            return stat.S_ISLNK(item.mode)
        if item.status.st_mtime_ns != old.st_mtime_ns and not is_git_object(path):
            return False
        return digested or (item.status.st_size == old.st_size and _digest(item) == digest_of(live))

    def _was_deleted(self, item: Item, directory: _Directory, path: str, live: str, xattrs: list[str]) -> bool:
        """Whether the live tree, which lacks this file, had it when the command copied it up."""
        if not self._is_recent(directory.status):
            return directory.was_deleted
        if live in self._rename_targets:
            return self._rename_targets[live]
        # A file that the command removed and made anew has no `origin` xattr, so only git can tell that there was one.
        was_copied = "origin" in xattrs and item.status.st_nlink == 1 and not directory.is_opaque
        return was_copied or self._paths.in_head(path)

    @cached_property
    def _rename_targets(self) -> Mapping[str, bool]:
        return self._ask_rename_targets()

    def _is_recent(self, status: os.stat_result | None) -> bool:
        return status is not None and status.st_ctime_ns > self._started_ns

    def _is_raced(self, live: str, old: os.stat_result, digested: bool) -> bool:
        """Ask after digesting: a save since `old` would be in the digest, and pass for what the command saw."""
        return self._is_recent(old) or (digested and self._is_recent(_status(live)))

    def _may_be_packed(self, path: str) -> bool:
        """Someone can have moved this ref and packed it, as `git gc` does after a commit, which leaves no file."""
        return path.startswith(".git/refs/") and self._is_recent(_status(f"{self._git_directory}/packed-refs"))

    def _removed(self, path: str, live: str, old: os.stat_result | None, in_scratch: bool) -> None:
        if old and stat.S_ISDIR(old.st_mode):
            names = self._removed_beneath(f"{path}/", live, self._holds_only_scratch(path, in_scratch))
            listing = Listing(live, names) if old.st_mode & stat.S_IRWXU == stat.S_IRWXU else None
            before = Entry(Kind.DIRECTORY, stat.S_IMODE(old.st_mode), listing=listing)
            self._changes.append(Change(path, before, None, self._is_recent(old)))
        elif old:
            digested = stat.S_ISREG(old.st_mode) and not (self._is_scratch(path, in_scratch) or is_git_object(path))
            self._changes.append(Change(path, _before(live, old, digested), None, self._is_raced(live, old, digested)))

    def _removed_beneath(self, prefix: str, live: str, in_scratch: bool, but: Container[str] = ()) -> int:
        """Returns how many names the directory holds."""
        directory, others = os.open(live, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW), []
        try:
            with os.scandir(directory) as listed:
                is_file = {entry.name: entry.is_file(follow_symlinks=False) for entry in listed}
            for name in is_file:
                if name not in but and not (
                    is_file[name] and self._removed_file(directory, name, prefix, live, in_scratch)
                ):
                    others.append(name)
        finally:
            os.close(directory)
        for name in others:
            self._removed(prefix + name, f"{live}/{name}", _status(f"{live}/{name}"), in_scratch)
        return len(is_file)

    def _removed_file(self, directory: int, name: str, prefix: str, live: str, in_scratch: bool) -> bool:
        """`_removed`, with few syscalls, for the bulk of what is ever removed. False if it is no longer a file."""
        path, digest, content = prefix + name, "", b""
        if in_scratch or self._paths.is_scratch(path) or is_git_object(path):
            old = os.lstat(name, dir_fd=directory)
        else:
            digest, content, old = _read(directory, name)
        if is_file := stat.S_ISREG(old.st_mode):
            self._in_memory += len(content)
            is_kept = content and self._in_memory <= _MOST_IN_MEMORY and not is_any_git_data(path)  # git takes paths
            before = _file(old, digest, content if is_kept else f"{live}/{name}")
            self._changes.append(Change(path, before, None, old.st_ctime_ns > self._started_ns))
        return is_file

    def _is_scratch(self, path: str, in_scratch: bool) -> bool:
        return in_scratch or self._paths.is_scratch(path)

    def _holds_only_scratch(self, directory: str, in_scratch: bool) -> bool:
        """Asked once a directory, this spares matching each of the thousands of files in it."""
        has_holes = self._paths.policy.scratch.has_exceptions
        return in_scratch or (not has_holes and self._paths.is_scratch(directory, directory=True))

    def _after(self, item: Item, digested: bool) -> Entry:
        if not stat.S_ISREG(item.mode):
            return _other_entry(item.mode, lambda: os.readlink(item.name, dir_fd=item.parent))
        size, limit = item.status.st_size, self._paths.policy.limits.written_bytes
        self._size += size
        if self._size > limit:
            reason = f"the command left more than {limit} bytes in the repo"
            raise Refusal(Code.TOO_LARGE, reason, rule="limits.written_bytes", hint="the owner can raise the limit")
        digest = _digest(item) if digested else ""
        return Entry(_FILE, stat.S_IMODE(item.mode), digest, "", size, item.status.st_mtime_ns, item.source)


def _before(live: str, old: os.stat_result, digested: bool) -> Entry:
    if not stat.S_ISREG(old.st_mode):
        return _other_entry(old.st_mode, lambda: os.readlink(live))
    return _file(old, digest_of(live) if digested else "", live)


def _file(status: os.stat_result, digest: str, source: str | bytes) -> Entry:
    return Entry(_FILE, stat.S_IMODE(status.st_mode), digest, "", status.st_size, status.st_mtime_ns, source)


def _read(directory: int, name: str) -> tuple[str, bytes, os.stat_result]:
    """A file's digest, its content if it is small, and its status after that was read: see `_is_raced`."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        content, status = os.read(descriptor, _LARGEST_IN_MEMORY), os.fstat(descriptor)
        if len(content) == status.st_size:
            return hashlib.sha256(content).hexdigest(), content, status
        os.lseek(descriptor, 0, os.SEEK_SET)
        return digest_of_open(descriptor), b"", os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _other_entry(mode: int, target: Callable[[], str]) -> Entry:
    if stat.S_ISLNK(mode):
        return Entry(Kind.SYMLINK, target=target())
    return Entry(Kind.DIRECTORY if stat.S_ISDIR(mode) else Kind.SPECIAL, stat.S_IMODE(mode))


def _copied(item: Item) -> bool:
    return "origin" in item.xattrs()


def _digest(item: Item) -> str:
    descriptor = item.open()
    try:
        return digest_of_open(descriptor)
    finally:
        os.close(descriptor)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
