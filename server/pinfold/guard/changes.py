"""A change set: one value for what a tool or a command did to the tree."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Final, NamedTuple

from pinfold.guard.invocation import Trait


class Kind(StrEnum):
    FILE = "file"
    SYMLINK = "link"
    DIRECTORY = "folder"
    SPECIAL = "special"  # a pipe, socket or device


_DIRECTORY = Kind.DIRECTORY  # an enum's members are slow to look up


class Listing(NamedTuple):
    """A directory that comes or goes, and could do so by a rename."""

    location: str
    names: int
    """How many it holds, each of which has a change of its own."""


# A command can bring 100,000 of these two. `Final` keeps them immutable at a fifth of the cost of `frozen`.
@dataclass(slots=True, unsafe_hash=True)
class Entry:
    """What stands at one path. Two entries are equal when their kind, mode and content are."""

    kind: Final[Kind]
    mode: Final[int] = 0
    """Permission bits, setuid and its kin included. 0 for a symlink."""
    digest: Final[str] = ""
    """A file's SHA-256. Left empty where nothing is saved: scratch and git's objects."""
    target: Final[str] = ""
    """Where a symlink points."""
    size: Final[int] = field(default=0, compare=False)
    mtime_ns: Final[int | None] = field(default=None, compare=False)
    source: Final[str | bytes | None] = field(default=None, compare=False, repr=False)
    """A file's bytes, or the absolute path at which they can be read for now."""
    listing: Final[Listing | None] = field(default=None, compare=False, repr=False)


@dataclass(slots=True, unsafe_hash=True)
class Change:
    """One path before and after. A removed or new directory comes with one change for each thing in it."""

    path: Final[str]
    """Relative to the root. Git's data is under `.git/`, also where its directory really lies outside the root."""
    before: Final[Entry | None]
    after: Final[Entry | None]
    raced: Final[bool] = False
    """Someone else changed this path while the command ran."""

    def inverse(self) -> "Change":
        return Change(self.path, self.after, self.before)

    @property
    def only_directories(self) -> bool:
        before, after = self.before, self.after
        return (before is None or before.kind is _DIRECTORY) and (after is None or after.kind is _DIRECTORY)


class Origin(Enum):
    EDIT = auto()  # a file tool
    COMMAND = auto()
    UNDO = auto()
    REDO = auto()  # the undo of an undo
    ROLLBACK = auto()  # a failed plan takes back its earlier steps

    @property
    def goes_back(self) -> bool:
        """It returns to an earlier state, and brings no new content."""
        return self in (Origin.UNDO, Origin.REDO, Origin.ROLLBACK)


@dataclass(frozen=True)
class ChangeSet:
    origin: Origin
    changes: Sequence[Change]
    traits: frozenset[Trait] = frozenset()
    """Those of the programs that made it."""
    in_place: bool = False
    """The changes are in the repo already."""
    reverts: int = 0
    """The receipt whose changes it takes back."""
    reverts_up_to: int = 0
    """If it takes back a range of receipts, the last of them."""
    only_observed: bool = False
    """They were found by comparing the tree, so they may be anyone's, and undo may not cover them."""


def changed_files(changes: Iterable[Change]) -> list[str]:
    return [change.path for change in changes if not (is_any_git_data(change.path) or change.only_directories)]


def is_git_data(path: str) -> bool:
    return path.startswith(".git/")


def is_any_git_data(path: str) -> bool:
    """Also that of a repo beneath the root. Only git's checks ever let a change to it be kept."""
    return "/.git/" in f"/{path}"


def is_git_object(path: str) -> bool:
    """Objects are named by their content and only ever added, so they are neither saved nor undone."""
    return path.startswith((".git/objects/", ".git/lfs/")) and not path.startswith(".git/objects/info/")


# What git's index and commits say of a path.

SYMLINK_MODE = 0o120000
SUBMODULE_MODE = 0o160000


class Version(NamedTuple):
    mode: int
    blob: str


class Recorded(NamedTuple):
    """One path that an index or a commit changed."""

    path: str
    """Relative to the root. It starts with `../` where the root is a subdirectory and the path lies outside it."""
    before: Version | None
    after: Version | None


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    entries: tuple[Recorded, ...]
    """For a merge, what differs from every parent; `before` is then the first parent's."""
    stash: bool = False
    """Only a stash or an unfinished operation holds it. It is new once more if a branch or tag ever does."""
