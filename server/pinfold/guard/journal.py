"""The journal: save what a change set replaces, journal it, apply it; or roll it back whole."""

import errno
import json
import os
import threading
import time
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

from pinfold.guard.changes import Change, Entry, Kind, is_any_git_data, is_git_data
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.git_locks import git_locks
from pinfold.guard.policy.schema import Limits
from pinfold.guard.replacing import Overtaken, recovered_name
from pinfold.guard.root import Root, twins
from pinfold.guard.trash import Trash
from pinfold.guard.trees import Tree, split_trees
from pinfold.guard.writing import must_go, remove_staged, write_changes
from pinfold.logs import logger
from pinfold.store.blobs import LARGEST_PACKED, BlobPath, Blobs
from pinfold.store.change_sets import ChangeSets, Latest
from pinfold.store.directories import StateDirectories
from pinfold.store.locks import MustWait, locked
from pinfold.store.receipts import Receipts

_DAY_S = 86_400
_ROLL_BACK_TRIES = 5
_PRUNINGS_PER_BUDGET = 8
_LARGEST_SAVED_RESULT = 16 * 2**20
_FEWEST_PACKED = 100


class Journal:
    def __init__(
        self, root: Root, directories: StateDirectories, receipts: Receipts, sets: ChangeSets, blobs: Blobs
    ) -> None:
        self._root, self._directories, self._sets, self._blobs = root, directories, sets, blobs
        self._receipts = receipts
        self._lock_holder = f"held by pinfold for {directories.worktree.name}"
        self._lock_file = f"{directories.worktree}/apply.lock"
        self._latest = Latest()
        self._trash = Trash(root, str(directories.worktree))
        self._holder: int | None = None

    @contextmanager
    def lock(self, *, wait: bool = True) -> Iterator[None]:
        """Whoever takes the lock first rolls back what a killed holder left half applied."""
        if not os.path.isdir(self._blobs.directory):
            self._directories.directory(self._blobs.directory.name)
        with locked(self._lock_file, wait=wait):
            self._latest = self._sets.latest()
            if self._latest.journal is not None:
                if not wait:
                    raise MustWait
                self._roll_back(self._latest.id, json.loads(self._latest.journal))
            self._holder = threading.get_ident()
            try:
                yield
            finally:
                self._holder = None

    def apply(
        self,
        receipt: int,
        changes: Sequence[Change],
        saved: Sequence[Change],
        limits: Limits,
        *,
        move: bool,
        allow_without_undo: bool,
        rescued: Sequence[Change] = (),
    ) -> None:
        """`saved` is the part of `changes` that undo will put back. So is `rescued`, but no conflict arises there."""
        self._receipts.require_stored(receipt)
        saved_so_far = self._save([*saved, *rescued], limits, allow_without_undo)
        steps, trees = split_trees(changes) if move else (changes, {})
        guarded = {change.path for change in saved}
        self._require_all_unchanged([change for change in steps if change.path in guarded], trees, guarded)
        directories = {change.path.rpartition("/")[0] for change in changes}
        self._trash.empty()  # a rollback must not bring back what an earlier change set removed
        set_id = self._sets.add(receipt, saved, saved_so_far, directories, rescued)
        done: set[str] = set()
        try:
            with git_locks(self._root, saved, self._lock_holder, insist=False):
                write_changes(
                    self._root, steps, move=move, guarded=guarded, done=done.add, trees=trees, trash=self._trash
                )
            self._sets.finish(set_id) if saved or rescued else self._sets.remove(set_id)
        except BaseException:
            # If this fails too, the journal stays and the next holder of the lock tries again.
            with suppress(OSError, Refusal):
                self._roll_back(set_id, directories, done)
            raise
        if trees:
            with suppress(OSError):
                self._trash.empty()

    def discard(self, directory: str) -> None:
        self._trash.discard(directory)

    def close(self) -> None:
        self._trash.close()

    def record(self, receipt: int, saved: Sequence[Change], limits: Limits, rescued: Sequence[Change] = ()) -> None:
        """For changes that are already in the tree."""
        if saved or rescued:
            self._receipts.require_stored(receipt)
            saved_so_far = self._save([*saved, *rescued], limits, allow_without_undo=False)
            self._sets.add(receipt, saved, saved_so_far, None, rescued)

    def _save(self, changes: Sequence[Change], limits: Limits, allow_without_undo: bool) -> int:
        if self._holder != threading.get_ident():
            raise RuntimeError("a commit without the worktree's lock")
        earlier = _files(change.before for change in changes)
        needed = sum(entry.size for entry in earlier.values())
        if needed > limits.undo_bytes:
            if not allow_without_undo:
                reason = f"the change replaces {needed:,} bytes, more than the {limits.undo_bytes:,} kept for undo"
                raise Refusal(Code.TOO_LARGE, reason, rule="limits.undo_bytes", hint="change less in one call")
            earlier = _smallest(earlier, limits.undo_bytes)
            needed = sum(entry.size for entry in earlier.values())
        # Results are saved too while there is room: `log N` shows them, and they are the next change's `before`.
        results = _files(change.after for change in changes)
        for digest, entry in results.items():
            if digest not in earlier and entry.size <= min(_LARGEST_SAVED_RESULT, limits.undo_bytes - needed):
                earlier[digest], needed = entry, needed + entry.size
        # An undo's results are read from the store.
        self._make_room(needed, limits, earlier, results)
        if len(earlier) >= _FEWEST_PACKED:
            earlier = self._pack(earlier, changes)
        for digest, entry in earlier.items():
            if not self._blobs.renew(digest) and entry.source is not None:
                with suppress(FileNotFoundError):
                    self._blobs.save(entry.source)
        return self._latest.saved_so_far + needed

    def _pack(self, files: dict[str, Entry], changes: Sequence[Change]) -> dict[str, Entry]:
        """Returns those that need a file of their own: the large ones, and git's data, which git itself reads."""
        of_git = _files(entry for it in changes if is_any_git_data(it.path) for entry in (it.before, it.after))
        rest = {digest: entry for digest, entry in files.items() if entry.size > LARGEST_PACKED or digest in of_git}
        self._blobs.pack((key, it.source) for key, it in files.items() if it.source is not None and key not in rest)
        return rest

    def _make_room(self, needed: int, limits: Limits, *kept: dict[str, Entry]) -> None:
        """Pruning reads the whole store, so it runs once a day and each time that a share of the budget is used."""
        share = max(limits.undo_bytes // _PRUNINGS_PER_BUDGET, 1)
        now, before = time.time(), self._latest.saved_so_far
        if (before + needed) // share != before // share or now // _DAY_S != self._latest.time // _DAY_S:
            oldest = now - limits.undo_days * _DAY_S
            read = (digest for files in kept for digest, entry in files.items() if isinstance(entry.source, BlobPath))
            self._blobs.prune(limits.undo_bytes - share - needed, oldest, ChainMap(*kept), read)
            self._sets.forget_before(oldest)

    def _require_all_unchanged(self, steps: Sequence[Change], trees: dict[str, Tree], guarded: set[str]) -> None:
        """A person's editor takes no lock of ours, so look at all paths once more before writing any."""
        renamed = twins(change.path for change in steps)
        for change in steps:
            self._require_unchanged(change, change.path in renamed)
        for tree in trees.values():
            if tree.top.before or self._root.entry(tree.top.path, digest=False, exact=tree.top.path in renamed):
                for change in tree.inner():
                    if change.path in guarded and not _looks_untouched(self._root.path, change):
                        self._require_unchanged(change, exact=False)

    def _require_unchanged(self, change: Change, exact: bool) -> None:
        before, now = change.before, self._root.entry(change.path, digest=False, exact=exact)
        if before and now and before.kind is now.kind is Kind.FILE:
            untouched = (before.size, before.mtime_ns, before.mode) == (now.size, now.mtime_ns, now.mode)
            now = before if untouched else self._root.entry(change.path)
        if now != before and not Change(change.path, now, change.after).only_directories:
            raise Overtaken(change.path)

    def _roll_back(self, set_id: int, directories: Iterable[str], done: set[str] | None = None) -> None:
        """`done` holds the paths that were written. After a crash, nobody knows them."""
        remove_staged(self._root, directories)
        changes = [change for change in self._sets.by_id(set_id) if done is None or change.path in done]
        renamed = twins(change.path for change in changes)
        try:
            self._trash.put_back()
            with git_locks(self._root, changes, self._lock_holder, insist=True):
                for tries_left in reversed(range(_ROLL_BACK_TRIES)):
                    steps = list(filter(None, (self._step_back(it, it.path in renamed) for it in changes)))
                    try:
                        write_changes(self._root, steps, guarded={step.path for step in steps}, insist=True)
                        break
                    except Overtaken:
                        if not tries_left:
                            raise
            self._sets.remove(set_id)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            # Someone has since removed or locked a directory. Trying for ever would block every later edit.
            logger().warning("a change that was cut short can't be rolled back whole: %s", error)
            self._sets.finish(set_id)
        self._latest = self._sets.latest()

    def _step_back(self, change: Change, exact: bool) -> Change | None:
        before, now = change.before, self._root.entry(change.path, exact=exact)
        # Anything else at the path is a person's later work, and stays.
        ours = now == change.after or (must_go(change) if now is None else Change("", now, before).only_directories)
        # What they made in the place of a removed file holds none of it.
        displaced = not (ours or change.after or is_git_data(change.path)) and before and before.digest
        if now == before or not (ours or displaced):
            return None
        if before and before.digest and not self._blobs.has(before.digest):
            logger().warning("%r can't be rolled back: its saved copy is missing or damaged", change.path)
            return None
        return Change(change.path, now, before) if ours else Change(recovered_name(change.path), None, before)


def _looks_untouched(root: str, change: Change) -> bool:
    """For what a tree holds. Its directories are looked at when it is moved."""
    if not ((entry := change.before) and entry.digest):
        return entry is not None and entry.listing is not None
    try:
        now = os.lstat(f"{root}/{change.path}")
    except OSError:
        return False
    return (now.st_size, now.st_mtime_ns, now.st_mode & 0o7777) == (entry.size, entry.mtime_ns, entry.mode)


def _smallest(files: dict[str, Entry], room: int) -> dict[str, Entry]:
    by_size = sorted(files.values(), key=lambda entry: entry.size)
    totals = accumulate(entry.size for entry in by_size)
    return {entry.digest: entry for entry, total in zip(by_size, totals, strict=True) if total <= room}


def _files(entries: Iterator[Entry | None]) -> dict[str, Entry]:
    return {entry.digest: entry for entry in entries if entry and entry.digest}
