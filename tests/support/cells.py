"""A sandbox driven directly, with no server and no command rules in front of it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pinfold.git.repository import Git
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Grant
from pinfold.guard.paths import PathRules
from pinfold.sandbox.cell import CellSpec, Program
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.select import open_sandbox
from pinfold.store.blobs import Blobs
from pinfold.store.directories import StateDirectories
from support.policies import policy_from

NETWORK = {"effect": Effect.E3, "grant": Grant(network=True)}
PYTHON = os.path.realpath(sys.executable)


def python(code):
    return [PYTHON, "-I", "-S", "-c", code]


def unconfined(command, cwd=None):
    """The control: the same command with no sandbox."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=30)
    return Ran(done.returncode, done.stdout)


@dataclass
class Ran:
    status: int
    output: str
    changes: dict | None = None


class Running:
    def __init__(self, process, to_it, from_it):
        self.process, self._to_it, self._from_it = process, to_it, from_it

    def line(self):
        return self._from_it.readline().decode().rstrip("\n")

    def finish(self):
        """End its input, and wait."""
        self._to_it.close()
        status = self.process.wait()
        with self._from_it:
            os.set_blocking(self._from_it.fileno(), False)  # a process that it left may still hold the pipe
            return Ran(status, (self._from_it.read() or b"").decode())


class Box:
    def __init__(self, root, tier="namespaces"):
        self.root = str(root)
        folders, self._git = StateDirectories.of(self.root), Git(self.root)
        self.site = SandboxContext(self.root, folders, self._git, Blobs(folders.directory("blobs")))
        self.sandbox = open_sandbox(tier, self.site)
        self.policy()

    def policy(self, text="", **fields):
        self.paths = PathRules(replace(policy_from(text), **fields), lambda path: path in self._git.head_paths())

    @contextmanager
    def cell(self, read_only=False, ceiling=Effect.E2, **spec):
        cell = self.sandbox.open_cell(CellSpec(self.paths, read_only, ceiling, **spec))
        try:
            yield cell
        finally:
            cell.close()

    def program(self, command, fds, effect=Effect.E1, grant=Grant(), env=()):  # noqa: B008
        argv = ("/bin/sh", "-c", command) if isinstance(command, str) else tuple(command)
        variables = {**self.site.variables(self.paths.policy), **dict(env)}
        return Program(argv[0], argv, variables, self.root, fds, effect, grant)

    def start(self, cell, command, **options):
        (their_input, to_it), (from_it, their_output) = os.pipe(), os.pipe()
        ends = open(to_it, "wb", buffering=0), open(from_it, "rb", buffering=0)  # noqa: SIM115
        try:
            process = cell.spawn(self.program(command, {0: their_input, 1: their_output, 2: their_output}, **options))
        finally:
            os.close(their_input)
            os.close(their_output)
        return Running(process, *ends)

    def run_in(self, cell, command, **options):
        return self.start(cell, command, **options).finish()

    def run(self, command, read_only=False, meanwhile=None, **options):
        """One whole command. `meanwhile` is called after the program has ended, and before the changes are read."""
        with self.cell(read_only) as cell:
            ran = self.run_in(cell, command, **options)
            if meanwhile:
                meanwhile()
            cell.stop()
            return replace(ran, changes={change.path: change for change in cell.changes()})

    def close(self):
        self.sandbox.close()
        self.site.close()


@contextmanager
def box_on(root, tier="namespaces"):
    box = Box(root, tier)
    try:
        yield box
    finally:
        box.close()
