"""The facts that deciding on a command needs: from this machine at first, then from the running cell."""

import copy
import os
import stat
from functools import cached_property

from pinfold.commands.facts import Facts
from pinfold.guard.paths import PathRules, find_on_path, is_beneath
from pinfold.sandbox.cell import Cell
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.own_tmp import OwnTmp
from pinfold.sandbox.places import follow


class MachineFacts:
    """Read from this machine, as the sandbox will show it."""

    def __init__(
        self, context: SandboxContext, paths: PathRules, tier: str = "namespaces", has_background_job: bool = False
    ) -> None:
        self.root, self.paths, self.has_background_job = context.root, paths, has_background_job
        self._context, self._owns_tmp = context, tier in ("namespaces", "landlock")

    def under(self, paths: PathRules) -> "MachineFacts":
        other = copy.copy(self)
        other.paths = paths
        return other

    @cached_property
    def variables(self) -> dict[str, str]:
        return self._context.variables(self.paths.policy)

    def resolve(self, path: str) -> str:
        return follow(path, lambda step: os.readlink(self._on_disk(step)), self.root)[0]

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._on_disk(path))

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(self._on_disk(path))

    def find_program(self, name: str) -> str | None:
        found = find_on_path(name, self.variables["PATH"], self.root, _is_program)
        return found and os.path.join(self.root, found)

    def is_private(self, path: str) -> bool:
        path, homes = os.path.normpath(path), self._context.homes
        return is_beneath(path, homes.lasting, homes.temp, homes.downloads) or self._is_own_tmp(path)

    def is_readable_outside(self, path: str) -> bool:
        base = self._context.base_environment(self.paths.policy)
        holders = [top for top in (*base.nameable, *base.hide) if is_beneath(path, top)]
        return bool(holders) and max(holders, key=len) not in base.hide

    def _on_disk(self, path: str) -> str:
        return self._tmp.on_disk(path) if self._is_own_tmp(path) else path

    def _is_own_tmp(self, path: str) -> bool:
        return self._owns_tmp and is_beneath(path, "/tmp") and self._tmp.holds(path)

    @cached_property
    def _tmp(self) -> OwnTmp:
        return OwnTmp(self._context, self.paths.policy)


class CellFacts:
    """With the files, symlinks and programs that only the command's cell shows."""

    def __init__(self, machine: Facts, cell: Cell) -> None:
        self.root, self.paths, self.variables = machine.root, machine.paths, machine.variables
        self.is_private, self.is_readable_outside = machine.is_private, machine.is_readable_outside
        self.has_background_job = machine.has_background_job
        self._machine, self._cell = machine, cell

    def resolve(self, path: str) -> str:
        if not self._may_differ(path):
            return self._machine.resolve(path)
        if found := self._cell.stat(path):
            return found.real_path
        parent, name = os.path.split(path.rstrip("/"))
        # What the cell can't reach may be a symlink that leads out of its sight.
        if self._cell.stat(path, follow=False) or name == "..":
            return self._machine.resolve(path)
        return os.path.normpath(os.path.join(self.resolve(parent), name))

    def exists(self, path: str) -> bool:
        return bool(self._cell.stat(path, follow=False)) if self._may_differ(path) else self._machine.exists(path)

    def is_directory(self, path: str) -> bool:
        if not self._may_differ(path):
            return self._machine.is_directory(path)
        found = self._cell.stat(path)
        return found is not None and stat.S_ISDIR(found.mode)

    def find_program(self, name: str) -> str | None:
        found = find_on_path(name, self.variables["PATH"], self.root, self._is_program)
        return found and os.path.join(self.root, found)

    def _is_program(self, path: str) -> bool:
        return is_program_in(self._cell, path) if self._may_differ(path) else _is_program(path)

    def _may_differ(self, path: str) -> bool:
        return path != self.root and is_beneath(path, self.root)


def is_program_in(cell: Cell, path: str) -> bool:
    found = cell.stat(path)
    return found is not None and stat.S_ISREG(found.mode) and bool(found.access & os.X_OK)


def _is_program(path: str) -> bool:
    return "\0" not in path and os.access(path, os.X_OK) and not os.path.isdir(path)
