"""The server's side of a broker: a call's checks, ahead of a write, and what the agent should hear of a job."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pinfold.guard.call import Call
from pinfold.guard.changes import Change, ChangeSet, Entry, Kind, Origin
from pinfold.guard.commit import check
from pinfold.guard.faults import violation
from pinfold.sandbox.oversight import Oversight
from pinfold.secrets.instructions import imported_paths
from pinfold.workspace import Workspace

_EMPTY = {
    Kind.FILE: Entry(Kind.FILE, 0o644, hashlib.sha256().hexdigest(), source=b""),
    Kind.DIRECTORY: Entry(Kind.DIRECTORY, 0o755),
    Kind.SYMLINK: Entry(Kind.SYMLINK, target="."),
}
_FRESH_S = 1.0
_MOST_TOLD, _MOST_KEPT = 3, 1000
_LISTENING = re.compile(r":([0-9A-F]{4}) [0-9A-F:]+ 0A (?:\S+ +){5}(\d+)")


class CallOversight(Oversight):
    def __init__(self, workspace: Workspace, call: Call) -> None:
        self._workspace, self._call = workspace, call
        self._imported: frozenset[str] | None = None
        self._vetted: set[tuple[str, Kind]] = set()
        self._known_at = 0, 0.0
        self._lock = threading.Lock()
        self._refusals: dict[str, str] = {}
        self._listeners: set[tuple[int, int]] = set()
        self._told: set[str | int] = set()

    def imported(self) -> frozenset[str]:
        self._forget_stale()
        if (known := self._imported) is None:
            known = self._imported = imported_paths(self._workspace.context.secret_files, self._call)
        return known

    def vet(self, path: str, kind: Kind, *, scratch: bool) -> None:
        if not scratch:  # a task that has begun since binds the job too
            self._call.principal.rules().decide_write(path, directory=kind is Kind.DIRECTORY).enforce()
        self._forget_stale()
        if (path, kind) in self._vetted:
            return
        call, new = self._call, ChangeSet(Origin.COMMAND, [Change(path, None, _EMPTY[kind])], in_place=True)
        if not scratch:
            check(call, new)
        elif denial := violation(
            call.checks.on_changes().inspect_git(new, call.paths, call.ceiling, frozenset()).forbidden.values()
        ):
            raise denial.refusal()
        # Whether a directory is a bare repository depends on what else is in it by then.
        if os.path.basename(path).lower() not in ("head", "objects", "refs", "commondir"):
            self._vetted.add((path, kind))

    def note_refusal(self, path: str, why: str) -> None:
        with self._lock:
            if path not in self._told and len(self._refusals) < _MOST_KEPT:
                self._refusals[path] = why

    def note_listener(self, pid: int, inode: int) -> None:
        with self._lock:
            if len(self._listeners) < _MOST_KEPT:
                self._listeners.add((pid, inode))

    def news(self, job: int) -> list[str]:
        """Each thing is told once."""
        with self._lock:
            refusals, self._refusals = list(self._refusals.items()), {}
            self._told.update(path for path, _ in refusals)
            notes = [
                f"sandbox: background job {job} was not let write `{_printable(path)}`: {_printable(why)}."
                for path, why in refusals[:_MOST_TOLD]
            ]
            if refusals[_MOST_TOLD:]:
                notes.append(f"sandbox: it was refused {len(refusals) - _MOST_TOLD} more.")
            return [*notes, *(f"job {job} listens on port {port}: {how}" for port, how in self._new_ports())]

    def _new_ports(self) -> Iterator[tuple[int, str]]:
        for pid, inode in sorted(self._listeners):
            try:
                is_on_host = os.path.samefile(f"/proc/{pid}/ns/net", "/proc/self/ns/net")
            except OSError:
                self._listeners.remove((pid, inode))
                continue
            if (port := _ports_of(pid).get(inode)) is None:
                continue
            self._listeners.remove((pid, inode))
            if port in self._told:
                continue
            self._told.add(port)
            if is_on_host or port in self._call.policy.environment.listen:
                yield port, f"the owner can open http://localhost:{port}"
            else:
                how = f"the owner adds `listen = [{port}]` under `[environment]` in the policy, and you restart the job"
                yield port, f"it is on the sandbox's own network. For their browser to reach it, {how}"

    def _forget_stale(self) -> None:
        """Another call's change counts at once, and the owner's within a second."""
        latest, now = self._workspace.change_sets.latest().id, time.monotonic()
        if latest != self._known_at[0] or now > self._known_at[1] + _FRESH_S:
            self._known_at, self._imported, self._vetted = (latest, now), None, set()


def _ports_of(pid: int) -> dict[int, int]:
    """The listening TCP sockets of the process's network, by inode."""
    table = ""
    for name in ("tcp", "tcp6"):
        with suppress(OSError):
            table += Path(f"/proc/{pid}/net/{name}").read_text()
    return {int(inode): int(port, 16) for port, inode in _LISTENING.findall(table)}


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]
