"""What a command is about to do, and the ruling on it: the values that the shell and the rules exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from pinfold.guard.decision import Decision, Effect
from pinfold.guard.hosts import Host


@dataclass(frozen=True)
class Unknown:
    """A word whose value is known only when the command runs."""

    source: str
    prefix: str = ""
    """The text that the value is known to start with."""
    glob: str | None = None
    """The pattern, when wildcards are all that is unknown."""


Word = str | Unknown


class Invocation(NamedTuple):
    """One program with its arguments. Just before a spawn, nothing in it is unknown."""

    argv: tuple[Word, ...]
    cwd: str | None
    """Absolute, or None when it is not known yet."""
    assigned: Mapping[str, Word | None] = MappingProxyType({})
    """What the command's own text changed in this program's environment. None means unset."""
    builtin: bool = False
    """The evaluator does the work itself (`echo`, `printf`, `pwd`): rules apply, but nothing is spawned."""
    matched: frozenset[str] = frozenset()
    """The words of `argv` that a wildcard produced, rather than the command's text."""
    beside_job: bool = False
    """The command has started something with `&`, which may be a server."""


class FileUse(NamedTuple):
    """A path that the evaluator itself uses: a redirect's target, or the directory of a `cd`."""

    path: Word
    cwd: str | None
    writes: bool


class Trait(StrEnum):
    """What a rule says of a program, beside its level."""

    PROJECT_CODE = "project_code"  # runs code that the agent can have written
    INSTALLS = "installs"  # its hook set-up is dropped, not a violation
    WRITES_GIT = "writes_git"  # may change git's own data
    COMMITS = "commits"  # may make new commits
    BRINGS_CHANGES = "brings_changes"  # switch, pull, merge, rebase: checks out content made elsewhere
    FETCHES = "fetches"  # may move remote-tracking refs to commits from elsewhere
    PUSHES = "pushes"  # sends commits elsewhere


class Grant(NamedTuple):
    """What one program and its children get beyond the plain sandbox."""

    network: bool = False
    env: tuple[str, ...] = ()
    """Names of the server's variables to pass on; `*` is a wildcard."""
    read: tuple[str, ...] = ()
    """Paths outside the repo, which may start with `~`."""
    logins: tuple[str, ...] = ()
    """Named sets of credentials that the sandbox knows how to find: `git`, `gh`."""

    @property
    def has_credentials(self) -> bool:
        return bool(self.env or self.read or self.logins)


class Reach(NamedTuple):
    """What a program with the network means to do there."""

    level: Effect = Effect.FETCH
    """By the catalogue and the base layer alone, so an untrusted file can't make a program one that publishes."""
    hosts: tuple[Host, ...] = ()
    """Those that its words name."""


class Ruling(NamedTuple):
    decision: Decision
    path: str | None = None
    """The executable that was rated, which is the one to spawn. None if there is none of that name."""
    grant: Grant = Grant()
    traits: frozenset[Trait] = frozenset()
    argv: tuple[str, ...] = ()
    """What to spawn it with. A wrapped program that gets a grant is named by the path that was rated."""
    sends: tuple[str, ...] = ()
    """Absolute paths of the files that a program with the network names to read."""
    reach: Reach = Reach()
    pushes: tuple[Invocation, ...] = ()
    """The programs in it that push, without their wrappers."""
