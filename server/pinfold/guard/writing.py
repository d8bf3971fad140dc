"""Making the tree match a change set, one atomic step a path."""

import errno
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, product
from types import MappingProxyType

from pinfold.guard import replacing
from pinfold.guard.changes import Change, Entry, Kind, is_any_git_data, is_git_object
from pinfold.guard.globs import fold
from pinfold.guard.root import Root
from pinfold.guard.trash import Trash
from pinfold.guard.trees import Tree
from pinfold.store.blobs import copy_source

_SYNCS_AT_ONCE = 16
_RELEASED_STAGING_NAME = ".pinfold-staged.tmp"  # what a killed older server leaves


def write_changes(
    root: Root,
    changes: Sequence[Change],
    *,
    move: bool = False,
    guarded: Container[str] = (),
    insist: bool = False,
    done: Callable[[str], object] = lambda path: None,
    trees: Mapping[str, Tree] = MappingProxyType({}),
    trash: Trash | None = None,
) -> None:
    """With `move`, the sources are a command's own files, and are used up.

    A path in `guarded` is touched only while it is as the change found it; see `replacing`, also for `insist`.
    A change whose path is in `trees` stands for that whole tree, which is renamed in, or out to `trash`, if it can be.
    """
    _Writer(root, move, guarded, insist, done, trees).write(changes, trash)


@dataclass(frozen=True)
class _Writer:
    root: Root
    move: bool
    guarded: Container[str]
    insist: bool
    done: Callable[[str], object]
    trees: Mapping[str, Tree]

    def write(self, changes: Sequence[Change], trash: Trash | None) -> None:
        root, ordered = self.root, sorted(changes, key=_order)
        if self.move:
            # The overlay ignores a program's own fsync.
            _sync_all([source for change in ordered if isinstance(source := _to_sync(change), str)])
        for change in ordered:
            if _is_directory(change.before) and change.before and change.before.mode & 0o700 != 0o700:
                _set_directory_mode(root, change.path, change.before.mode | 0o700)
        # What is not in the way goes last, so that a file or a ref that moves is somewhere at every moment.
        going = [change for change in reversed(ordered) if must_go(change)]
        in_the_way = _in_the_way(going, ordered)
        self._remove_all((change for change in going if change.path in in_the_way), None)
        _respell(
            root, [it.path for it in reversed(going) if it.path in in_the_way and _is_directory(it.before)], ordered
        )
        self._place_all([change for change in ordered if change.after])
        self._remove_all((change for change in going if change.path not in in_the_way), trash)
        for change in reversed(ordered):
            if _is_directory(change.after) and change.after:
                _set_directory_mode(root, change.path, change.after.mode)

    def _place_all(self, coming: Sequence[Change]) -> None:
        staged = self.root.staging_name
        # New files replace nothing, so where there are many they are synced together, afterwards.
        later = [] if self.move or len(coming) < _SYNCS_AT_ONCE else list(filter(_is_new_file, coming))
        for parent, group in groupby(coming, _parent):
            with self.root.directory(parent) as directory:
                for change in group:
                    if not (tree := self.trees.get(change.path)):
                        sync = bool(_to_sync(change)) if self.move else not (later and _is_new_file(change))
                        _place(directory, staged, change, self.move, change.path in self.guarded, self.insist, sync)
                        self.done(change.path)
                    elif _moved_whole(directory, change):
                        for moved in (change, *tree.inner()):
                            self.done(moved.path)
                    else:
                        self._one_by_one(tree)
                if not (self.move or later):
                    os.fsync(directory)
        if later:
            paths = {*(f"{_parent(it)}/" for it in coming), *(it.path for it in later)}
            _sync_all(list(map(self.root.location, paths)))

    def _remove_all(self, going: Iterable[Change], trash: Trash | None) -> None:
        for parent, group in groupby(going, _parent):
            with suppress(FileNotFoundError), self.root.directory(parent) as directory:
                for change in group:
                    if not (tree := self.trees.get(change.path)):
                        _remove(directory, self.root.staging_name, change, change.path in self.guarded, self.insist)
                        self.done(change.path)
                    elif not (trash and trash.take(directory, tree, self.guarded)):
                        self._one_by_one(tree)

    def _one_by_one(self, tree: Tree) -> None:
        replace(self, trees={}).write([tree.top, *tree.inner()], None)


def remove_staged(root: Root, directories: Iterable[str]) -> None:
    for path, name in product(directories, (root.staging_name, _RELEASED_STAGING_NAME)):
        with suppress(OSError), root.directory(path) as directory:
            os.unlink(name, dir_fd=directory)


def _to_sync(change: Change) -> str | bytes | None:
    """The source of a command's file, if a power cut could otherwise cost git's data or what was there before."""
    entry = change.after
    if entry and (is_any_git_data(change.path) or (change.before and entry.digest)):
        return None if entry.digest and entry == change.before else entry.source
    return None


def _is_new_file(change: Change) -> bool:
    is_readable = change.after and change.after.kind is Kind.FILE and change.after.mode & 0o400
    return bool(is_readable) and not (change.before or is_any_git_data(change.path))


def _sync_all(locations: Sequence[str]) -> None:
    """Side by side, they share the disk's flushes. `syncfs` would wait for every other program's writes too."""

    def sync(some: Sequence[str]) -> None:
        for location in some:
            with suppress(FileNotFoundError):  # someone has removed it already
                descriptor = os.open(location, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    if len(locations) < _SYNCS_AT_ONCE:
        sync(locations)
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, (locations[start::_SYNCS_AT_ONCE] for start in range(_SYNCS_AT_ONCE))))


def _order(change: Change) -> tuple[int, list[str]]:
    """Parents first; and git's objects before the refs that name them, for whoever reads meanwhile."""
    _, is_data, name = f"/{change.path}".partition("/.git/")
    is_late = bool(is_data) and not is_git_object(f".git/{name}/")
    return is_late, change.path.split("/")


def _parent(change: Change) -> str:
    return change.path.rpartition("/")[0]


def _is_directory(entry: Entry | None) -> bool:
    return entry is not None and entry.kind is Kind.DIRECTORY


def must_go(change: Change) -> bool:
    """Whether what stands at the path is removed, and not replaced in one step."""
    return change.before is not None and (
        not change.after or _is_directory(change.before) != _is_directory(change.after)
    )


def _in_the_way(going: Sequence[Change], changes: Sequence[Change]) -> set[str]:
    """Those of `going`, children first, that stand at or beneath a name that is needed, in any spelling."""
    needed = {fold(it.path) for it in changes if it.after and (not it.before or must_go(it))} if going else set()
    found: set[str] = set()
    for change in reversed(going) if needed else ():
        if _parent(change) in found or fold(change.path) in needed:
            found.add(change.path)
    return found


def _respell(root: Root, removed: Sequence[str], changes: Sequence[Change]) -> None:
    """A directory that stayed for what it holds takes its new name, where the volume makes that the same one."""
    made = {fold(it.path): it.path for it in changes if _is_directory(it.after) and not it.before} if removed else {}
    for path in filter(lambda path: fold(path) in made, removed):
        (parent, _, old), new = path.rpartition("/"), made[fold(path)].rpartition("/")[2]
        with suppress(FileNotFoundError, NotADirectoryError), root.directory(parent) as directory:
            if os.path.samestat(os.lstat(old, dir_fd=directory), os.lstat(new, dir_fd=directory)):
                os.rename(old, new, src_dir_fd=directory, dst_dir_fd=directory)


def _remove(directory: int, staged: str, change: Change, guarded: bool, insist: bool) -> None:
    name = change.path.rpartition("/")[2]
    try:
        if _is_directory(change.before):
            os.rmdir(name, dir_fd=directory)
        elif guarded and change.before:
            replacing.remove(directory, staged, change.path, change.before, insist=insist)
        else:
            os.unlink(name, dir_fd=directory)
    except OSError as error:
        # A directory stays if it holds something that is not ours to remove.
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
            raise


def _set_directory_mode(root: Root, path: str, mode: int) -> None:
    with root.directory(path) as directory:
        if os.fstat(directory).st_mode & 0o7777 != mode:
            os.fchmod(directory, mode)


def _place(directory: int, staged: str, change: Change, move: bool, guarded: bool, insist: bool, sync: bool) -> None:
    name, entry = change.path.rpartition("/")[2], change.after
    assert entry
    if entry.kind is Kind.DIRECTORY:
        with suppress(FileExistsError):
            os.mkdir(name, entry.mode | 0o700, dir_fd=directory)
    elif entry.digest and entry == change.before and entry.mtime_ns:
        os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=directory, follow_symlinks=False)
    elif entry.kind is not Kind.SPECIAL and (guarded or not (move and _moved(directory, name, change))):
        try:
            if not (move and guarded and _moved(directory, staged, change)):
                _stage(directory, staged, name, entry, move, sync)
            if not guarded:
                os.rename(staged, name, src_dir_fd=directory, dst_dir_fd=directory)
            elif change.before and not must_go(change):
                replacing.replace(directory, staged, change.path, change.before, insist=insist)
            else:
                replacing.create(directory, staged, change.path)
        except BaseException:
            with suppress(OSError):
                os.unlink(staged, dir_fd=directory)
            raise


def _moved_whole(directory: int, change: Change) -> bool:
    assert change.after and change.after.listing
    try:
        return replacing.move_in(change.after.listing.location, directory, change.path.rpartition("/")[2])
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False


def _moved(directory: int, name: str, change: Change) -> bool:
    entry = change.after
    if not (entry and entry.kind is Kind.FILE and isinstance(entry.source, str)):
        return False
    try:
        if os.lstat(entry.source).st_mode & 0o7777 != entry.mode:
            os.chmod(entry.source, entry.mode)
        os.rename(entry.source, name, dst_dir_fd=directory)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _stage(directory: int, staged: str, name: str, entry: Entry, keep_mtime: bool, sync: bool) -> None:
    if entry.kind is Kind.SYMLINK:
        os.symlink(entry.target, staged, dir_fd=directory)
        return
    assert entry.source is not None
    descriptor = os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
    try:
        if entry.digest not in ("", copy_source(entry.source, descriptor)):
            raise OSError(errno.EBADMSG, "the copy to be written is damaged", name)
        _inherit(directory, name, descriptor)
        os.fchmod(descriptor, entry.mode)
        if keep_mtime and entry.mtime_ns:
            os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _inherit(directory: int, name: str, staged: int) -> None:
    """Take over the owner and the extended attributes (ACLs among them) of the file that is replaced."""
    with suppress(OSError):
        old = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        try:
            for attribute in os.listxattr(old) if hasattr(os, "listxattr") else ():
                if attribute != "security.capability":
                    with suppress(OSError):
                        os.setxattr(staged, attribute, os.getxattr(old, attribute))
        finally:
            status = os.fstat(old)
            os.close(old)
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                os.fchown(staged, status.st_uid, status.st_gid)
