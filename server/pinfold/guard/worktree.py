"""What the guard holds of one worktree. All of the worktree's connections share it."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from pinfold.guard.changes import Change
from pinfold.guard.policy.schema import Limits
from pinfold.guard.root import Root
from pinfold.store.approvals import Approvals
from pinfold.store.blobs import Blobs
from pinfold.store.change_sets import ChangeSets
from pinfold.store.database import Database
from pinfold.store.directories import StateDirectories
from pinfold.store.receipts import Receipts

if TYPE_CHECKING:
    from pinfold.guard.journal import Journal


class Worktree:
    """Making one creates nothing: the store opens on first use."""

    def __init__(self, root: str) -> None:
        self.root = Root(root)
        self.directories = StateDirectories.of(root)
        self.database = Database(self.directories)
        self.blobs = Blobs(self.directories.worktree / "contents")
        self.receipts = Receipts(self.database)
        self.change_sets = ChangeSets(self.database, self.blobs)
        self.approvals = Approvals(self.database)
        self._journal: Journal | None = None
        self._making_journal = threading.Lock()

    @property
    def journal(self) -> "Journal":
        """For `commit` alone."""
        with self._making_journal:
            if self._journal is None:
                from pinfold.guard.journal import Journal  # slow to import, and a decision writes nothing

                self._journal = Journal(self.root, self.directories, self.receipts, self.change_sets, self.blobs)
            return self._journal

    def warm_up(self) -> None:
        """Load the journal, which nothing outside the guard may name."""
        _ = self.journal

    def lock(self, *, wait: bool = True) -> AbstractContextManager[None]:
        """Held by one thread of one server at a time, around reading a state and committing what follows from it."""
        return self.journal.lock(wait=wait)

    def record_observed(self, receipt: int, changes: Sequence[Change], limits: Limits) -> None:
        """Keep undo data for changes that are no call's work. This writes nothing to the repo."""
        self.journal.record(receipt, changes, limits)

    def apply_correction(self, receipt: int, change: Change, limits: Limits) -> None:
        """Take out of a file what a refused command left in it. There is no call to judge, and it can be undone."""
        self.journal.apply(receipt, [change], [change], limits, move=False, allow_without_undo=False)

    def discard(self, directory: str) -> None:
        """Delete one of the state's directories after the reply. Call under the lock."""
        self.journal.discard(directory)

    def recover(self) -> None:
        """Roll back what a killed server left half applied."""
        if self.database.exists() and self.change_sets.latest().journal is not None:
            with self.lock():
                pass

    def close(self) -> None:
        if self._journal:
            self._journal.close()
        self.database.close()
        self.root.close()
