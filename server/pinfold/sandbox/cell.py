"""What every tier offers: a cell in which the programs of one command run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pinfold.guard.changes import Change
from pinfold.guard.decision import Decision, Effect
from pinfold.guard.invocation import Grant
from pinfold.guard.paths import PathRules
from pinfold.sandbox.oversight import Oversight

if TYPE_CHECKING:
    from pinfold.sandbox.landlock.ledger import Ledger
    from pinfold.sandbox.route import Proxied


@dataclass(frozen=True)
class CellSpec:
    paths: PathRules
    """The path rules, and through them the policy's environment and limits."""
    read_only: bool
    """Every part is known to be E0."""
    ceiling: Effect
    """The highest level whose changes may be kept."""
    writes_git: bool = False
    """A git rule of E2 or more matched, or may match once every word is known."""
    brings_changes: bool = False
    """A switch, pull, merge or rebase may change paths that the owner can then accept."""
    background: bool = False
    """Sees the live repo, and writes nothing that git tracks. Where there is no broker, it writes only scratch."""
    fresh_home: bool = False
    """For checks and reviewers: nothing that earlier commands left in the home or the bytecode cache."""
    beside_job: bool = False
    """It should work on the live repo, so that it and a background job see each other's writes."""
    relies_on_undo: bool = False
    """A question was lifted because undo can take the command back."""
    proposal: Decision | None = None
    """Set if nothing may reach the repo even for an instant. The denial, for what the tier can't work out so."""
    oversight: Oversight = field(default_factory=Oversight, compare=False)


class Program(NamedTuple):
    path: str
    argv: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str
    fds: Mapping[int, int]
    """The program's descriptors, mapped to the server's, which stay the caller's to close."""
    effect: Effect
    grant: Grant
    read_only: bool = False
    """It is rated E0 and may run beside logins, so even a wrong rating must not let it write the repo."""
    proxied: "Proxied | None" = None
    """Its only way out. Its `grant` then has no network."""
    writes_git: bool = True
    """False unless it is rated as writing git's data. Where the tier can tell programs apart, no other may."""


class FileInfo(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    device: int
    inode: int
    access: int
    """The bits of `os.R_OK`, `os.W_OK` and `os.X_OK` that hold."""
    real_path: str


class Process(Protocol):
    def wait(self) -> int:
        """The exit status, or 128 plus the signal that ended it."""

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        """Does nothing once the program has ended."""


class Cell(Protocol):
    """Every method may block, and may be called from several threads. Files are reached with a program's rights."""

    @property
    def in_place(self) -> bool:
        """Changes are made in the live repo, so discarding them means restoring."""

    @property
    def ledger(self) -> "Ledger | None":
        """Set where a broker makes the writes."""

    @property
    def exceeded(self) -> str | None:
        """The key in `[limits]` for which the cell stopped itself, if it did."""

    @property
    def interrupted(self) -> str | None:
        """Why else it stopped itself, if it did: a secret that it could see was replaced."""

    def spawn(self, program: Program) -> Process:
        """Raises OSError if the program can't be started."""

    def open(self, path: str, flags: int) -> int: ...

    def list_directory(self, path: str) -> list[tuple[str, bool]]: ...

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None: ...

    def changes(self) -> list[Change]:
        """What differs so far, sorted by path. The entries' sources can be read until `close`."""

    def end_leftovers(self) -> bool:
        """Kill what ended programs have left running. False if that has to wait for a program that still runs."""

    def stop(self) -> None:
        """Kill every process, and return once all are dead. Later spawns fail. May be called again."""

    def close(self) -> None:
        """Stop, and release all that the cell holds."""


class Sandbox(Protocol):
    @property
    def tier(self) -> str: ...

    def open_cell(self, spec: CellSpec) -> Cell: ...

    def close(self) -> None:
        """Leave no process and no directory of this server behind."""
