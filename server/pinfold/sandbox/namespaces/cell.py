"""A command's cell in the `namespaces` tier."""

import errno
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from pinfold.filesystem import Stamp, stamp
from pinfold.git.index_watch import IndexWatch
from pinfold.guard.changes import Change
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.launcher import wire
from pinfold.launcher.protocol import (
    CellKind,
    Done,
    FileRequest,
    Freeze,
    GetRenameTargets,
    ListDirectory,
    Listing,
    NamespaceRules,
    Network,
    Open,
    Opened,
    RenameTargets,
    Stat,
    StatResult,
)
from pinfold.sandbox.cell import CellSpec, FileInfo, Process, Program
from pinfold.sandbox.cell_process import Reply
from pinfold.sandbox.clock import starting_time_ns
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.namespaces.overlay import Comparison
from pinfold.sandbox.namespaces.pool import Built
from pinfold.sandbox.namespaces.upper import UpperLayer
from pinfold.sandbox.route import Route
from pinfold.sandbox.select import describe
from pinfold.sandbox.view import View

if TYPE_CHECKING:
    from pinfold.sandbox.landlock.ledger import Ledger

_FREEZE_TIMEOUT_S = 1.0


class Owner(Protocol):
    def release_ports(self, cell: "NamespacesCell") -> None: ...

    def private_route(self, cell: "NamespacesCell") -> Route: ...

    def retire(self, cell: "NamespacesCell") -> None: ...


class NamespacesCell:
    in_place = False
    ledger: "Ledger | None" = None

    def __init__(self, built: Built, spec: CellSpec, context: SandboxContext, owner: Owner) -> None:
        self.built, self.process, self.spec = built, built.process, spec
        self.interrupted: str | None = None
        self.blueprint, self._context, self._owner = built.blueprint, context, owner
        self._started_ns = starting_time_ns() if self.blueprint.needs.kind is CellKind.OVERLAY else 0
        trees = self.blueprint.trees if self.blueprint.needs.kind is CellKind.OVERLAY else []
        self._layers = [(UpperLayer(f"{built.directory}/{number}"), live) for number, live in enumerate(trees)]
        self._index = IndexWatch(context.git) if self._layers else None
        self._final: list[Change] | None = None
        self._withheld: dict[str, Stamp | None] | None = None
        """Once a program of E3 or more has started: the loadable secrets that were masked for it."""

    @property
    def exceeded(self) -> str | None:
        return self.process.exceeded

    def spawn(self, program: Program) -> Process:
        view = self._view(program)
        return self.process.run(self._rules(view, program), view.wrapped(program), view.environment(program.env))

    def private_route(self) -> Route:
        return self._owner.private_route(self)

    def open(self, path: str, flags: int) -> int:
        return self._ask_files(Open(path, flags), Opened).descriptor

    def list_directory(self, path: str) -> list[tuple[str, bool]]:
        return list(self._ask_files(ListDirectory(path), Listing).is_directory.items())

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None:
        found = self._ask_files(Stat(path, follow), StatResult).found
        return FileInfo(*found) if found else None

    def end_leftovers(self) -> bool:
        return self.process.end_leftovers()

    def stop(self) -> None:
        self.process.stop()

    def changes(self) -> list[Change]:
        if self._final is not None:
            return list(self._final)
        is_final = self.process.stopped
        try:
            if not any(os.listdir(layer.top().source) for layer, _ in self._layers):
                return []
            if is_final and not self._freeze():
                reason = "another command still holds one of this command's files open, so its changes were discarded"
                raise Refusal(Code.CONFLICT, reason, hint="pass a running server paths, not open files")
            comparison = self._compare()
            if is_final:
                comparison.hand_over()
            changes = self._index.without_refreshes(comparison.changes()) if self._index else comparison.changes()
            if is_final:
                self._final = list(changes)
        except OSError as error:
            raise Refusal(Code.IO_ERROR, f"the command's changes could not be read: {describe(error)}") from error
        return changes

    def close(self) -> None:
        self.stop()
        if self._index:
            self._index.close()
        self._final = None  # a job keeps its cell, and a large change set takes many megabytes
        self._owner.retire(self)

    def check_secrets(self) -> None:
        """Stop if a program could now read a secret: one that is new, or one whose mask fell off its replaced file."""
        try:
            masks, loadable = self._context.split_secrets(self.spec.paths)
        except (OSError, Refusal):
            self._interrupt("the repo's secret files could no longer be listed")
            return
        covered = self.blueprint.mask_stamps | (self._withheld or {})
        for path, current in self._stamps(masks if self._withheld is None else masks + loadable).items():
            # On an overlay a mask sits on the overlay's own name for the file, and stays.
            if path not in covered or (current != covered[path] and not self._layers):
                self._interrupt(f"the secret `{path}` appeared or was replaced while the command ran")

    def _view(self, program: Program | None) -> View:
        view = self._context.environment.view(self.spec, program)
        if self.blueprint.git_above:  # git would stop looking for it at the root's mount
            return replace(view, env={**view.env, "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"})
        return view

    def _rules(self, view: View, program: Program | None) -> NamespaceRules:
        """With no program, for a file request, which has a plain program's rights."""
        if program is None:
            return self.blueprint.rules(view)
        if program.grant.network or program.proxied or program.effect >= Effect.FETCH:
            loadable = self._context.split_secrets(self.spec.paths)[1]
            self._withheld = self._stamps(loadable) | (self._withheld or {})
            if program.proxied and (namespace := program.proxied.route.namespace) is not None:
                return self.blueprint.rules(view, Network.GIVEN, loadable)._replace(namespace=(wire.Fd(namespace),))
            if program.grant.network and self.spec.background:
                self._owner.release_ports(self)  # it listens on the host's loopback by itself
            return self.blueprint.rules(view, Network.HOST if program.grant.network else Network.LOOPBACK, loadable)
        # The owner's services are forwarded into the shared network, and E0 is not to reach them.
        is_isolated = program.effect is Effect.OBSERVE and bool(self.spec.paths.policy.environment.connect)
        return self.blueprint.rules(
            view, Network.NONE if is_isolated else Network.LOOPBACK, read_only=program.read_only
        )

    def _ask_files(self, request: FileRequest, expected: type[Reply]) -> Reply:
        return self.process.ask_worker(self._rules(self._view(None), None), request, expected)

    def _interrupt(self, reason: str) -> None:
        if not self.process.stopped:
            self.interrupted = reason
            self.stop()

    def _stamps(self, paths: tuple[str, ...]) -> dict[str, Stamp | None]:
        return dict(zip(paths, stamp(*(f"{self._context.root}/{path}" for path in paths)), strict=True))

    def _freeze(self) -> bool:
        """A program can have passed a descriptor to another command, which would change what has been judged.

        False if one is still open for writing.
        """
        deadline = time.monotonic() + _FREEZE_TIMEOUT_S
        while True:
            try:
                self.process.ask(Freeze(), Done)
                return True
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)  # a worker closes its copy of a redirect just after it has sent it

    def _compare(self, retries: int = 3) -> Comparison:
        comparison = Comparison(self.spec.paths, self._started_ns, self._rename_targets)
        try:
            for (layer, live), prefix in zip(self._layers, ("", ".git/"), strict=False):
                comparison.add(layer, live, prefix)
        except FileNotFoundError:  # a person, or a program that still runs, has just removed it
            if not retries:
                raise
            return self._compare(retries - 1)
        return comparison

    def _rename_targets(self) -> Mapping[str, bool]:
        return self.process.ask(GetRenameTargets(), RenameTargets).existed
