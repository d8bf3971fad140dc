"""What a server said of itself at its first use, and any change that waits for the owner. Kept beside the trust."""

import difflib
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.filesystem import stamp
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.policy.schema import Server
from pinfold.store.locks import locked
from pinfold.store.trust import Trust

FORMAT = 1
Definitions = dict[str, Any]
"""`instructions`, and `tools` by name, as MCP spells them."""


class Pinned(NamedTuple):
    tried: bool = False
    """Some connection has started the server, whatever came of it."""
    accepted: Definitions | None = None
    changed: Definitions | None = None
    """Never shown to a model."""

    def difference(self) -> list[str]:
        before, after = (
            json.dumps(side, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
            for side in (self.accepted, self.changed)
        )
        return list(difflib.unified_diff(before, after, "pinned", "now", n=5, lineterm=""))


class Pin:
    def __init__(self, path: Path) -> None:
        self.name, self._path = path.stem.rpartition("-")[0], path
        self._known: tuple[object, Pinned] | None = None

    @classmethod
    def of(cls, trust: Trust, name: str, server: Server) -> "Pin":
        """Another command or address is another server, which the owner has trusted anew."""
        source = hashlib.sha256(json.dumps([server.command, server.url]).encode()).hexdigest()[:16]
        return cls(trust.servers / f"{name}-{source}.json")

    @classmethod
    def every(cls, trust: Trust) -> list["Pin"]:
        return [cls(path) for path in sorted(trust.servers.glob("*.json"))]

    def read(self) -> Pinned:
        known, now = self._known, stamp(str(self._path))
        if known is None or known[0] != now:
            known = self._known = (now, self._load())
        return known[1]

    def note_tried(self) -> None:
        with self._locked() as pinned:
            if not pinned.tried:
                self._write(pinned._replace(tried=True))

    def holds(self, live: Definitions) -> bool:
        """Pin the first definitions. Others are kept for the owner, and stop the server even if it changes back."""
        with self._locked() as pinned:
            if pinned.accepted is None:
                self._write(Pinned(True, live))
                return True
            if live not in (pinned.accepted, pinned.changed):
                self._write(pinned._replace(changed=live))
            return live == pinned.accepted and pinned.changed is None

    def accept(self, shown: Definitions) -> None:
        with self._locked():
            self._write(Pinned(True, shown))

    def _load(self) -> Pinned:
        try:
            content = self._path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return Pinned()
        with suppress(ValueError, KeyError, TypeError):
            if (stored := json.loads(content))["format"] > FORMAT:
                reason = f"`{self._path}` has format {stored['format']}, newer than this Pinfold's {FORMAT}"
                raise Refusal(Code.POLICY_ERROR, reason, hint="upgrade Pinfold")
            return Pinned(stored["tried"], stored["accepted"], stored["changed"])
        # Damage is no first use: whatever the server says next is a change.
        return Pinned(True, {"tools": {}})

    @contextmanager
    def _locked(self) -> Iterator[Pinned]:
        for directory in (self._path.parent.parent, self._path.parent):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(self._path.with_suffix(".lock")):
            yield self._load()

    def _write(self, pinned: Pinned) -> None:
        staged = self._path.with_suffix(".new")
        staged.touch(mode=0o600)
        staged.write_text(json.dumps({"format": FORMAT, **pinned._asdict()}))
        staged.replace(self._path)
        self._known = None
