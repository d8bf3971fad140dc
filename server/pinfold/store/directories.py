"""Where state lives: outside the repo, readable by its user alone."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_state_path


def state_directory() -> Path:
    return Path(os.path.realpath(os.environ.get("PINFOLD_STATE_DIR") or user_state_path("pinfold")))


def known_roots() -> list[str]:
    """The worktrees that have ever had something in their inbox."""
    return [os.fsdecode(note.read_bytes()) for note in state_directory().glob("*/root")]


class StateDirectories(NamedTuple):
    top: Path
    """Shared by all repos."""
    worktree: Path
    """This worktree's own."""

    @classmethod
    def of(cls, root: str) -> "StateDirectories":
        top = state_directory()
        name = re.sub(r"[^A-Za-z0-9_-]", "_", os.path.basename(root))[:24]
        return cls(top, top / f"{name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}")

    def create(self) -> None:
        self.top.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.worktree.mkdir(mode=0o700, exist_ok=True)

    def note_root(self, root: str) -> None:
        """The directory's name is a digest, which doesn't say whose it is."""
        if not (note := self.worktree / "root").exists() or not note.stat().st_size:
            self.create()
            note.write_bytes(os.fsencode(root))

    def directory(self, name: str) -> Path:
        """A directory of this worktree's state, made if it is missing."""
        self.create()
        path = self.worktree / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path
