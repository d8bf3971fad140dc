"""Reviews, findings and verdicts: what a submitted verdict comes to, and the life of one lane."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Literal, NamedTuple

from pinfold.guard.policy.schema import SEVERITIES

ReviewKind = Literal["code", "plan"]
VerdictName = Literal["APPROVE", "APPROVE_WITH_NOTES", "REVISE", "CLOSE_NO_OP"]
APPROVALS = ("APPROVE", "APPROVE_WITH_NOTES")


class Listed(NamedTuple):
    """One file of a brief. A version is `MODE:BLOB`, or empty where there is no file."""

    path: str
    before: tuple[str, ...]
    """The version that its diff starts from; then any other from which the approved one may be committed."""
    after: tuple[str, ...]
    """The version that was shown; then any other form in which git may store it."""


class Content(NamedTuple):
    """Exactly what was reviewed. It stays the same when that is staged or committed."""

    anchor: str
    """A tree's id, or for a plan its digest."""
    files: dict[str, str]
    """The mode and digest of each working file that differs from the anchor."""


class Review(NamedTuple):
    id: int
    ledger: int
    """The task's id; or, between tasks, the last one's id negated."""
    kind: ReviewKind
    lane: str
    content: Content
    base: str = ""
    listed: tuple[Listed, ...] = ()
    staged: tuple[str, ...] = ()
    """The versions, with their paths, that the index or HEAD held in place of the working tree's."""
    change_set: int = 0
    contract: str = ""
    """As it was given, where no task holds it."""
    started: float = 0
    by_reviewer: bool = False


class Finding(NamedTuple):
    id: str
    lane: str
    title: str
    body: str
    severity: str | None = None
    path: str | None = None
    line: int | None = None
    resolution: str = "open"
    blocks: bool = False


class Verdict(NamedTuple):
    id: int
    review: Review
    submitted: VerdictName
    effective: VerdictName
    by: Literal["implementer", "reviewer", "owner"]
    notes: str = ""
    findings: tuple[Finding, ...] = ()
    supersedes: tuple[str, ...] = ()
    screenshots: tuple[str, ...] = ()
    """Where they are kept."""

    @property
    def self_review(self) -> bool:
        return self.by == "implementer"


def blocks(severity: str | None, resolution: str, threshold: str) -> bool:
    return resolution == "open" and (severity is None or SEVERITIES.index(severity) >= SEVERITIES.index(threshold))


def effective_verdict(
    submitted: VerdictName, findings: Sequence[Finding], still_open: Sequence[Finding]
) -> VerdictName:
    """`still_open` are the lane's earlier findings that this verdict doesn't supersede."""
    if any(finding.blocks for finding in (*findings, *still_open)):
        return "REVISE"
    if submitted == "REVISE" and any(finding.resolution == "open" for finding in findings):
        return "APPROVE_WITH_NOTES"
    return submitted


def open_findings(verdicts: Sequence[Verdict]) -> list[Finding]:
    """A blocking finding stays open until it is superseded. Advice also lapses when its lane next approves."""
    found: dict[str, Finding] = {}
    for verdict in verdicts:
        lapses = verdict.effective != "REVISE"
        found = {
            name: finding
            for name, finding in found.items()
            if name not in verdict.supersedes and (finding.blocks or not lapses or finding.lane != verdict.review.lane)
        }
        found |= {finding.id: finding for finding in verdict.findings if finding.resolution == "open"}
    return list(found.values())


class State(StrEnum):
    UNREVIEWED = "unreviewed"
    REVISE = "revise"
    WAITING = "waiting"  # for the owner: the rounds have run out
    APPROVED = "approved"
    STALE = "stale"
    CLOSED = "closed"


class Event(StrEnum):
    APPROVE = "approve"
    REVISE = "revise"
    LAST_REVISE = "last revise"  # the last of `max_rounds`, or the second on identical content
    CLOSE = "close"
    CHANGE = "change"  # the content is no longer what was reviewed
    OWNER = "owner"  # the owner writes a note, or is about to give a verdict


_S = State
# None: the event is refused in that state.
# fmt: off
TABLE: dict[State, tuple[State | None, ...]] = {
    #               APPROVE      REVISE     LAST_REVISE  CLOSE      CHANGE         OWNER
    _S.UNREVIEWED: (_S.APPROVED, _S.REVISE, _S.WAITING,  _S.CLOSED, _S.UNREVIEWED, _S.UNREVIEWED),
    _S.REVISE:     (_S.APPROVED, _S.REVISE, _S.WAITING,  _S.CLOSED, _S.REVISE,     _S.REVISE),
    _S.WAITING:    (None,        None,      None,        None,      _S.WAITING,    _S.REVISE),
    _S.APPROVED:   (_S.APPROVED, _S.REVISE, _S.WAITING,  _S.CLOSED, _S.STALE,      _S.APPROVED),
    _S.STALE:      (_S.APPROVED, _S.REVISE, _S.WAITING,  _S.CLOSED, _S.STALE,      _S.STALE),
    _S.CLOSED:     (_S.APPROVED, _S.REVISE, _S.WAITING,  _S.CLOSED, _S.CLOSED,     _S.CLOSED),
}
# fmt: on


def step(state: State, event: Event) -> State | None:
    return TABLE[state][list(Event).index(event)]


def lane_state(verdicts: Sequence[Verdict], *, changed: bool, noted_after: int, max_rounds: int | None) -> State:
    """Where a lane's verdicts have led. Rounds are counted after verdict `noted_after`, and only with a limit."""
    state = State.UNREVIEWED
    for event in (*_events(verdicts, noted_after, max_rounds), *([Event.CHANGE] if changed else [])):
        state = step(state, event) or state
    return state


def _events(verdicts: Sequence[Verdict], noted_after: int, max_rounds: int | None) -> Iterator[Event]:
    rounds: list[object] = []
    for verdict in verdicts:
        if verdict.by == "owner" or verdict.effective != "REVISE":
            rounds = []
        if verdict.by == "owner":
            yield Event.OWNER
        if verdict.effective != "REVISE":
            # It was accepted, so the lane was not waiting then, whatever the limit has become since.
            yield from (Event.OWNER, Event.APPROVE if verdict.effective in APPROVALS else Event.CLOSE)
            continue
        repeated = verdict.review.content in rounds
        rounds.append(verdict.review.content)
        yield Event.LAST_REVISE if max_rounds and (repeated or len(rounds) >= max_rounds) else Event.REVISE
        if verdict.id <= noted_after:
            rounds = []
            yield Event.OWNER
