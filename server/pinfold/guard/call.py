"""One call on its way through the gate: who makes it, and which checks the features add to it."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pinfold.guard.actions import Action, Egress
from pinfold.guard.changes import Change
from pinfold.guard.decision import ApprovalKey, Decision, Effect
from pinfold.guard.paths import PathRules, lifted
from pinfold.guard.policy.layers import Layer, Policy
from pinfold.guard.policy.loading import Policies
from pinfold.guard.result import Result
from pinfold.guard.worktree import Worktree

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pinfold.guard.judge import GitInspector, Judgement


class Secrets(Protocol):
    def begin_call(self) -> None:
        """Forget what earlier calls learnt of the secret files."""

    def is_secret_file(self, path: str, paths: PathRules) -> bool:
        """Whether `path` is a secret's inode, whatever its name."""

    def mask(self, text: str, paths: PathRules) -> str: ...


class Tasks(Protocol):
    def scope_layers(self) -> tuple[Layer, ...]:
        """How the active task narrows the policy. The same objects for as long as that is unchanged."""

    def unread_notes(self) -> list[str]:
        """The owner's notes that this connection has not been given yet."""

    def note_result(self, result: Result) -> None: ...

    def note_accepted(self, paths: Iterable[str]) -> None:
        """The owner let git bring these paths from other commits."""


class ChangeChecks(NamedTuple):
    """The checks on what a call has changed, or is about to send."""

    inspect_git: "GitInspector"
    before_commit: Sequence[Callable[["Call", "Judgement"], None]]
    before_egress: Sequence[Callable[["Call", "Judgement", Egress], None]]


class Checks(NamedTuple):
    """All that the guard takes from git, secrets and reviews. `pinfold.connection` builds it, and nothing else does.

    A check can only refuse: nothing here turns the policy's denial into an allowance.
    """

    secrets: Secrets
    tasks: Tasks
    before_call: Sequence[Callable[["Call", Action], Decision]]
    on_changes: Callable[[], ChangeChecks]
    """They are slow to import, and a decision alone needs none of them."""
    after_call: Sequence[Callable[["Call", Result], None]] = ()
    """They watch each result, a job's last one too, and neither raise nor wait."""


class Principal:
    """One connection, as the guard knows it: its role, its policy and what it has read."""

    def __init__(self, policies: Policies, tasks: Tasks, in_head: Callable[[str], bool], setup: object = None) -> None:
        self.id = secrets.token_hex(8)
        """Names it in receipts. Its standing approvals are stored under this, and so end with it."""
        self.role, self.policy_file = policies.role, policies.file
        self.setup = setup
        """Its server's flags, as JSON, with which the owner can act on what it leaves in the inbox."""
        self.started, self.last_message, self.reading = time.time(), 0, threading.Lock()
        self.seen: dict[str, str] = {}
        """The digest of each file as it last read or wrote it."""
        self._policies, self._tasks, self._in_head = policies, tasks, in_head
        self._rules: tuple[Policy, tuple[Layer, ...], PathRules] | None = None

    def rules(self) -> PathRules:
        """The rules that hold now: the policy, narrowed by the active task."""
        policy, layers, known = self._policies.current(), self._tasks.scope_layers(), self._rules
        if known is None or known[0] is not policy or known[1] != layers:
            narrowed = policy.narrowed(*layers) if layers else policy
            known = self._rules = (policy, layers, PathRules(narrowed, self._in_head))
        return known[2]


def _nobody_answers(message: str, schema: dict[str, Any]) -> "Future[dict[str, Any]]":
    from concurrent.futures import Future  # slow to import

    answer: Future[dict[str, Any]] = Future()
    answer.set_result({"action": "cancel"})
    return answer


@dataclass
class Caller:
    """What the front knows of one call."""

    client: str
    is_owner: bool = False
    """A person at the command line. Nothing that comes over MCP sets it."""
    for_agent: bool = False
    """The owner makes an agent's call for it. It gets the agent's rights, but not the messages that wait for it."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    progress: Callable[..., None] = lambda message, done=None, total=None: None
    ask: Callable[[str, dict[str, Any]], "Future[dict[str, Any]]"] = _nobody_answers
    """Puts another server's question and form to a person. The answer approves nothing."""
    acts_itself: bool = False
    """The tool is a client's own, though one of Pinfold's may have its name."""
    page_lines: int | None = None
    """The most lines that its client shows of a result."""
    waits_until: float = math.inf
    """On the monotonic clock. A wait that can end in "still running" ends then."""
    may_wait: bool = True
    """If not, an act that would have to wait raises `MustWait` before it changes anything."""
    is_detached: bool = False
    """It was answered with a job's number, so its result may never be read."""
    began: tuple[int, Effect] | None = None
    """Its receipt and its level, once the gate has decided."""


class Terms(NamedTuple):
    """What an approval of a command is bound to, beside the call itself."""

    part: str = ""
    """The programs that ask, as a person would type them."""
    asks: frozenset[ApprovalKey] = frozenset()
    programs: tuple[str, ...] = ()
    """A digest of each. Empty unless their own words say all that they do."""
    commits: frozenset[str] | None = None
    """Those that it may push. None if it doesn't push."""
    state: frozenset[str] = frozenset()
    """What else decides what it pushes, such as the branch."""


@dataclass
class Call:
    worktree: Worktree
    principal: Principal
    checks: Checks
    caller: Caller
    paths: PathRules
    tool: str
    arguments: dict[str, Any]
    receipt: int = 0
    approved: frozenset[ApprovalKey] = frozenset()
    """What a person has allowed this call."""
    approved_programs: list[str] | None = None
    """If the approval was given for another command: its programs that have not started yet."""
    approved_commits: frozenset[str] | None = None
    terms: Callable[[], Terms] = Terms
    """Worked out only when a person is involved."""
    proposal: Decision | None = None
    """Set if the call was denied, and acts only so that its changes can be held. This is the denial."""
    drafts: dict[str, Change] | None = None
    """Set for the steps of a plan that is a proposal: what they would have changed so far."""
    ceiling: Effect = Effect.OBSERVE
    """The highest level whose changes may be kept."""
    in_plan: bool = False
    implied: dict[str, Any] = field(default_factory=dict)
    """What the call runs without its arguments saying so. An approval shows it, and is bound to it."""
    recorded: dict[str, Any] = field(default_factory=dict)
    """What the receipt keeps beside the result's facts, already masked."""
    headline: str | None = None
    """The argument that a question to a person shows first, as plain text."""

    @property
    def policy(self) -> Policy:
        return self.paths.policy

    @property
    def paths_to_decide(self) -> PathRules:
        """For deciding on the call's words. The sandbox and the commit always go by `paths`."""
        return lifted(self.paths) if self.proposal else self.paths

    def mask(self, text: str) -> str:
        return self.checks.secrets.mask(text, self.paths)


class Step(NamedTuple):
    """What a call means to do, and how to do it once that is allowed. Making one changes nothing."""

    action: Action
    act: Callable[[], Result]
    may_bring_changes: bool = False
    """Git may bring changes that need an approval, so one that was given is spent even if nothing else asks."""
