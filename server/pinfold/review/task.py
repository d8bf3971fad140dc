"""A task: what was asked, what may change for it, and the state that it started from."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from pinfold.guard.globs import Scope
from pinfold.guard.policy.layers import Layer

TaskState = Literal["open", "blocked", "done", "failed", "closed"]
_FROM_A_WILDCARD_ON = re.compile(r"[^/]*[*?\[\\].*", re.DOTALL)


class Start(NamedTuple):
    tree: str
    """The id of a snapshot of the working tree."""
    head: str
    """The id of HEAD's tree."""
    secrets: dict[str, str]
    """A stamp for each secret file, which snapshots leave out."""
    change_set: int
    receipt: int
    left: dict[str, tuple[str, str]] = {}  # noqa: RUF012  (never changed in place)
    """What earlier tasks left unreviewed: each file's version before them, and at this start."""


class Todo(NamedTuple):
    title: str
    status: Literal["open", "doing", "done"]


class Note(NamedTuple):
    text: str
    after_verdict: int
    """The last verdict when it was written. Rounds count from there."""


class Check(NamedTuple):
    command: str
    exit_code: int | None
    """None if it was refused or did not finish."""


class Task(NamedTuple):
    id: int
    by_owner: bool
    goal: str
    start: Start
    owner_plan: str = ""
    agent_plan: str = ""
    scopes: tuple[tuple[str, ...], ...] = ()
    """A path must lie in each."""
    targets: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    """In the order that they run. Later additions come first, so that none can undo what the owner's have proved."""
    max_files: int | None = None
    needs_review: bool = False
    """Finishing takes an approval, whatever `review.require` says."""
    notes: tuple[Note, ...] = ()
    brought: dict[str, str] = {}  # noqa: RUF012  (never changed in place)
    """What the owner let git bring, by digest. It doesn't count as this task's change."""
    state: TaskState = "open"
    verified_at: int = 0
    """The last change set when it was found to be done."""
    cleared: bool = False
    summary: str = ""
    errors: tuple[str, ...] = ()
    ran: tuple[Check, ...] = ()
    changed: tuple[str, ...] = ()
    widenings: tuple[str, ...] = ()
    """Each time that the agent loosened its own limits. They join the contract, so a plan's approval goes stale."""
    todos: tuple[Todo, ...] = ()
    lesson: str = ""

    @property
    def active(self) -> bool:
        """The owner's task binds until the owner clears it, however the agent ends it."""
        return not self.cleared and (self.by_owner or self.state in ("open", "blocked"))

    @property
    def plan(self) -> str:
        return "\n\n".join(part for part in (self.owner_plan, self.agent_plan) if part)

    @property
    def contract(self) -> str:
        plan = [f"Plan:\n{self.plan}"] if self.plan else []
        return "\n\n".join([f"Goal: {self.goal}", *plan, *self.widenings])


@lru_cache(maxsize=8)
def scope_layers(by_owner: bool, scopes: tuple[tuple[str, ...], ...]) -> tuple[Layer, ...]:
    source = "the owner's task" if by_owner else "the task's `write` (start_task with the same goal replaces it)"
    return tuple(Layer(source, write=Scope(scope)) for scope in scopes)


def is_shut_out(target: str, scopes: Iterable[Iterable[str]]) -> bool:
    """Whether a target certainly lies outside one of the scopes, going by its parts before the first wildcard."""
    head = _FROM_A_WILDCARD_ON.sub("", target).removeprefix("./").strip("/")
    if head in ("", ".") or target.startswith("!"):
        return False
    return not all(scope.match(head) or scope.may_hold(head) for scope in map(Scope, scopes))
