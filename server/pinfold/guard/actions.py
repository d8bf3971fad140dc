"""What a call means to do, as a value. A tool names the action, and the gate decides on it."""

from collections.abc import Callable, Container
from enum import Enum
from typing import Any, NamedTuple

from pinfold.guard.decision import Decision, Effect, Refusal
from pinfold.guard.hosts import Host
from pinfold.guard.invocation import Invocation, Ruling


class Read(NamedTuple):
    path: str
    """Resolved: relative to the root, with no symlink left in it."""
    is_directory: bool


class Write(NamedTuple):
    path: str
    """Resolved."""
    given: str
    """The path as the caller spelt it."""
    tool: str


class Outside(NamedTuple):
    """A file tool's use of a place beyond the repo that every command has: the temp folder, or a toolchain to read."""

    path: str
    """Absolute and resolved."""
    writes: bool
    tool: str


class Exec(NamedTuple):
    command: str
    rating: Decision
    """The policy's decision on all that the command's text shows. Each part is decided again as it runs."""


class Use(Enum):
    """What a request does to its host."""

    READ = "read"
    WRITE = "publish"
    DELETE = "delete"

    @property
    def effect(self) -> Effect:
        return Effect.FETCH if self is Use.READ else Effect.PUBLISH


class Connect(NamedTuple):
    """One request to one host."""

    host: Host
    method: str
    use: Use
    level: Effect
    """That of the program or tool that makes it."""
    groups: Container[str] = frozenset()
    """Those of `@registries` and `@remotes` that hold the host."""


class Forward(NamedTuple):
    """A call to another server's tool."""

    tool: str
    level: Effect
    arguments: dict[str, Any]


class Revert(NamedTuple):
    """Taking back a recorded change."""

    paths: tuple[str, ...]
    """Those that the caller needs the right to write."""


class Bookkeeping:
    """Reading or changing only Pinfold's own records: jobs, tasks and reviews."""


class Batch(NamedTuple):
    actions: tuple["Action", ...]


class Plan(NamedTuple):
    """Steps that are kept or put back together. A step that is no valid call is its refusal."""

    steps: tuple["Action | Refusal", ...]


Action = Read | Write | Outside | Exec | Connect | Forward | Revert | Bookkeeping | Batch | Plan


class Egress(NamedTuple):
    """A program that is about to start with the network, or at a level that can't be taken back."""

    invocation: Invocation
    ruling: Ruling
    open: Callable[[str, int], int]
    """Opens a path as the program would see it."""
