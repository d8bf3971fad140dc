"""Where the reviews stand, for the content as it is now."""

import hashlib
import os
from typing import Any, NamedTuple

from pinfold.guard.paths import PathRules
from pinfold.guard.result import one_line
from pinfold.review.context import ReviewContext
from pinfold.review.snapshots import Snapshot
from pinfold.review.task import Task
from pinfold.review.verdicts import APPROVALS, Content, Finding, ReviewKind, State, Verdict, lane_state, open_findings

_ADVICE = {
    State.UNREVIEWED: "not reviewed",
    State.REVISE: "REVISE",
    State.WAITING: "REVISE; the rounds have run out, and the task waits for the owner's `pinfold task note`",
    State.STALE: "stale: the content has changed since it was approved",
    State.CLOSED: "CLOSE_NO_OP",
}


class Lane(NamedTuple):
    name: str
    state: State
    latest: Verdict | None
    changed: bool = False
    """The content is no longer what the latest verdict saw."""
    needed: bool = True
    """False if none of its paths changed."""
    advisory: bool = False

    @property
    def counts(self) -> bool:
        return self.needed and not self.advisory

    @property
    def screenshots(self) -> list[str]:
        return list(self.latest.screenshots) if self.latest else []

    def line(self) -> str:
        if not self.needed:
            return f"{self.name}: not needed, since none of its paths changed"
        return self._line() + (", advisory" if self.advisory else "")

    def _line(self) -> str:
        if not self.latest:
            return f"{self.name}: {_ADVICE[self.state]}"
        said = _ADVICE.get(self.state, self.latest.effective)
        if self.state is State.UNREVIEWED:
            said = (
                f"{self.latest.effective}, which does not count: it was not independent, or saw no file or screenshot"
            )
        elif self.changed and self.state is not State.STALE:
            said += " (stale: the content has changed since)"
        label = ", a self-review" if self.latest.self_review else ""
        return f"{self.name}: {said} (review {self.latest.review.id}{label})"


class Standing(NamedTuple):
    lanes: list[Lane]
    findings: list[Finding]

    @property
    def approved(self) -> bool:
        return bool(self.lanes) and all(lane.state is State.APPROVED for lane in self.lanes if lane.counts)

    @property
    def latest(self) -> Verdict | None:
        return max((lane.latest for lane in self.lanes if lane.latest), key=lambda verdict: verdict.id, default=None)

    @property
    def verdict(self) -> str | None:
        """One effective verdict for all lanes: any REVISE, else the latest."""
        binding = self._replace(lanes=[lane for lane in self.lanes if not lane.advisory])
        if any(lane.state in (State.REVISE, State.WAITING) for lane in binding.lanes):
            return "REVISE"
        return binding.latest.effective if binding.latest else None

    def summary(self) -> str:
        return "; ".join(lane.line() for lane in self.lanes) or "not reviewed"

    def as_data(self) -> dict[str, Any]:
        lanes = [
            {
                "lane": lane.name,
                "state": str(lane.state),
                "review": lane.latest and lane.latest.review.id,
                "verdict": lane.latest and lane.latest.effective,
                "notes": lane.latest and lane.latest.notes,
                "self_review": bool(lane.latest and lane.latest.self_review),
                "needed": lane.needed,
                "advisory": lane.advisory,
                "screenshots": lane.screenshots,
            }
            for lane in self.lanes
        ]
        findings = [finding._asdict() for finding in self.findings]
        return {"approved": self.approved, "verdict": self.verdict, "lanes": lanes, "findings": findings}


def current_ledger(context: ReviewContext) -> int:
    task = context.tasks.active()
    return task.id if task else -context.tasks.last_id()


def verdicts_of(context: ReviewContext, kind: ReviewKind) -> list[Verdict]:
    return [verdict for verdict in context.reviews.verdicts(current_ledger(context)) if verdict.review.kind == kind]


def plan_content(contract: str) -> Content:
    return Content(hashlib.sha256(contract.encode()).hexdigest(), {})


def code_content(context: ReviewContext, snapshot: Snapshot, anchor: str) -> Content:
    differences = snapshot.differences(anchor)
    return Content(anchor, {path: context.fingerprint(path) or after for path, (_, after) in differences.items()})


def plan_standing(context: ReviewContext, paths: PathRules) -> Standing:
    task, verdicts = context.tasks.active(), verdicts_of(context, "plan")
    changed = {
        verdict.review.lane: task is not None and verdict.review.content != plan_content(task.contract)
        for verdict in verdicts
    }
    only_advice = changed and all(paths.policy.review.of(lane).advisory for lane in changed)
    return _standing(verdicts, ["plan"] if only_advice else [], changed, task, paths)


def code_standing(context: ReviewContext, paths: PathRules, index: str | None = None) -> Standing:
    """With `index`, as in a git hook, all that it stages must be the reviewed content too."""
    task, verdicts = context.tasks.active(), verdicts_of(context, "code")
    if not (task or verdicts):  # an approval outlasts its task, so that the work can be committed afterwards
        earlier = context.reviews.verdicts(context.tasks.last_id())
        verdicts = [verdict for verdict in earlier if verdict.review.kind == "code"]
    changed, touched, settings = {}, None, paths.policy.review
    latest = {verdict.review.lane: verdict.review for verdict in verdicts}
    has_paths = any(lane.paths is not None for lane in settings.lane.values())
    if latest or has_paths:
        with context.snapshot(paths) as snapshot:
            if index:
                in_git = {f"{after} {path}" for path, (_, after) in snapshot.to_commit(os.path.abspath(index)).items()}
            else:
                in_git = snapshot.held_back()
            for lane, review in latest.items():
                known = {f"{after} {listed.path}" for listed in review.listed for after in listed.after}
                if not index:
                    known.update(review.staged, (f"{listed.before[0]} {listed.path}" for listed in review.listed))
                changed[lane] = (
                    review.content != code_content(context, snapshot, review.content.anchor) or not in_git <= known
                )
            if has_paths:
                touched = _touched(snapshot, task, "publish" in settings.require or bool(index))
                touched |= {entry.partition(" ")[2] for entry in in_git} if index else set()
                if not task:
                    touched |= {listed.path for review in latest.values() for listed in review.listed}
                    touched = touched or None  # with nothing to go by, every lane is needed
    return _standing(verdicts, settings.lanes, changed, task, paths, touched)


def _touched(snapshot: Snapshot, task: Task | None, whole_tree: bool) -> set[str]:
    touched = set(snapshot.staged())
    if task:
        touched |= {*snapshot.differences(task.start.tree), *task.start.left}
        touched.update(snapshot.differences(task.start.head, snapshot.head))
    return touched | set(snapshot.differences(snapshot.head) if whole_tree or not task else ())


def _standing(
    verdicts: list[Verdict],
    required: list[str],
    changed: dict[str, bool],
    task: Task | None,
    paths: PathRules,
    touched: set[str] | None = None,
) -> Standing:
    settings, lanes = paths.policy.review, []
    for name in dict.fromkeys([*required, *changed]):
        own = [verdict for verdict in verdicts if verdict.review.lane == name]
        lane = settings.of(name)
        state = lane_state(
            own,
            changed=changed.get(name, False),
            noted_after=task.notes[-1].after_verdict if task and task.notes else 0,
            max_rounds=settings.max_rounds if task and not lane.advisory else None,
        )
        if own and own[-1].effective in APPROVALS and not _counts(own[-1], settings.independent, lane.browser):
            state = State.UNREVIEWED
        needed = touched is None or lane.covers(touched) or state in (State.REVISE, State.WAITING)
        lanes.append(Lane(name, state, own[-1] if own else None, changed.get(name, False), needed, lane.advisory))
    findings = [it._replace(blocks=False) if settings.of(it.lane).advisory else it for it in open_findings(verdicts)]
    return Standing(lanes, findings)


def _counts(verdict: Verdict, independent: bool, browser: bool) -> bool:
    review = verdict.review
    saw_nothing = review.kind == "code" and review.ledger <= 0 and not review.listed
    saw_no_page = browser and review.kind == "code" and verdict.by != "owner" and not verdict.screenshots
    return not (saw_nothing or saw_no_page or (independent and verdict.self_review))


def describe_findings(findings: list[Finding]) -> str:
    """What must be fixed, and what is advice."""
    parts = []
    for heading, blocking in (("Must be fixed:", True), ("Advice, which does not block:", False)):
        if group := [finding for finding in findings if finding.blocks == blocking]:
            parts += [heading, *map(_describe, group)]
    return "\n".join(parts)


def _describe(finding: Finding) -> str:
    where = f" at {one_line(finding.path)}{f':{finding.line}' if finding.line else ''}" if finding.path else ""
    heading = f"- {finding.id} [{finding.lane}, {finding.severity or 'no severity'}] {one_line(finding.title)}{where}"
    return "\n".join([heading, *(f"    {line}" for line in finding.body.splitlines())])
