"""An edit between its two events, kept in the state directory because they may reach different processes."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pinfold.fronts.hook.events import Event
from pinfold.guard.changes import Change, Entry, Kind
from pinfold.guard.worktree import Worktree
from pinfold.store.blobs import open_source

Saved = tuple[int, str, int]
"""A file's mode, digest and size."""


@dataclass(frozen=True)
class Pending:
    receipt: int
    tool: str
    client: str
    last_change_set: int
    before: dict[str, Saved | None]
    expected: dict[str, Saved | None]
    """What each file should come to hold, if that could be worked out. Only for telling whose a change is."""
    directories: list[str]
    """Those that were missing."""
    time: float = field(default_factory=time.time)


class PendingEdits:
    """Use it under the worktree's lock."""

    def __init__(self, worktree: Worktree) -> None:
        self._worktree, self._directory = worktree, worktree.directories.worktree / "hooked"

    def file_of(self, event: Event) -> Path:
        """Gemini CLI gives a call no id."""
        key = json.dumps([event.session, event.tool, event.call_id or event.arguments], sort_keys=True)
        return self._directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def files(self) -> list[Path]:
        return list(self._directory.glob("*.json"))

    def put(self, file: Path, pending: Pending) -> None:
        staged = self._worktree.directories.directory(self._directory.name) / "partial"
        staged.write_text(json.dumps(asdict(pending)))
        staged.replace(file)

    def get(self, file: Path) -> Pending | None:
        try:
            return Pending(**json.loads(file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):  # a power cut emptied it, and it must not block every later call
            file.unlink()
            return None

    def save(self, entry: Entry | None) -> Saved | None:
        if entry is None or entry.source is None:
            return None
        if not self._worktree.blobs.renew(entry.digest):
            self._worktree.blobs.save(entry.source)
        return entry.mode, entry.digest, entry.size

    def entry(self, saved: Saved | None) -> Entry | None:
        if saved is None:
            return None
        mode, digest, size = saved
        return Entry(Kind.FILE, mode, digest, size=size, source=self._worktree.blobs.path(digest))

    def on_disk(self, pending: Pending) -> list[Change]:
        """How its paths differ now. What another receipt has recorded in the meantime is that one's."""
        worktree = self._worktree
        before = dict.fromkeys(pending.directories) | {path: self.entry(it) for path, it in pending.before.items()}
        before |= {it.path: it.after for it in worktree.change_sets.since(pending.last_change_set) if it.path in before}
        changes = (Change(path, entry, worktree.root.entry(path)) for path, entry in sorted(before.items()))
        return [change for change in changes if change.before != change.after]


def content_of(entry: Entry | None) -> bytes | None:
    if entry is None or entry.source is None:
        return None
    with open_source(entry.source) as file:
        return file.read()
