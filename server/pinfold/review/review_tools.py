"""start_review, submit_verdict and review_status."""

import os
import time
from contextlib import suppress
from typing import Annotated, Literal

from pinfold.guard.actions import Bookkeeping
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.models import Field, Validator
from pinfold.guard.policy.layers import Policy
from pinfold.guard.policy.schema import Lane, Severity
from pinfold.guard.result import Result, fenced, join_lines, listing
from pinfold.review import briefs
from pinfold.review.context import ReviewContext
from pinfold.review.standing import (
    Standing,
    code_standing,
    current_ledger,
    describe_findings,
    plan_content,
    plan_standing,
    verdicts_of,
)
from pinfold.review.start_task import LongText
from pinfold.review.verdicts import (
    APPROVALS,
    Content,
    Event,
    Finding,
    Review,
    ReviewKind,
    State,
    Verdict,
    VerdictName,
    blocks,
    effective_verdict,
    open_findings,
    step,
)
from pinfold.tools.shell.jobs import Job
from pinfold.tools.shell.reports import Reports
from pinfold.tools.tool import Arguments, BuiltinTool, Given


class ReviewArguments(Arguments):
    kind: ReviewKind = "code"
    lane: Lane | None = Field(default=None, description="Default: the kind.")
    base: str | None = Field(
        default=None, max_length=500, pattern=r"^[^\x00]*$", description="A git revision, when there is no task."
    )
    contract: LongText = Field(default="", description="What the work must do, when there is no task.")


class NewFinding(Arguments):
    title: str = Field(min_length=1, max_length=300)
    body: str = Field(max_length=10_000)
    severity: Severity | None = Field(default=None, description="A finding without one blocks.")
    path: str | None = Field(default=None, max_length=4096)
    line: int | None = Field(default=None, ge=1, lt=2**31)
    resolution: Literal["open", "resolved-in-review"] = "open"


class VerdictArguments(Arguments):
    review: int = Field(ge=1, lt=2**63)
    verdict: Annotated[VerdictName, Validator("before", lambda name: name.upper() if isinstance(name, str) else name)]
    notes: str = Field(default="", max_length=20_000)
    findings: list[NewFinding] = Field(default=[], max_length=50)
    supersedes: list[str] = Field(default=[], max_length=1000, description="Ids of earlier findings that are settled.")


class _ReviewTool(BuiltinTool[Given]):
    def __init__(self, context: ReviewContext, reports: Reports) -> None:
        self._context, self._reports = context, reports


class StartReview(_ReviewTool[ReviewArguments]):
    name = "start_review"
    title = "Start a review"
    schema = ReviewArguments

    def prepare(self, call: Call, given: ReviewArguments) -> Step:
        context, reports = self._context, self._reports
        settings, task = call.policy.review, context.tasks.active()
        given, asked = _taken_up(context, call, given)
        lane, lanes = given.lane or given.kind, dict.fromkeys([given.kind, *settings.lanes])
        contract = task.contract if task else asked.contract if asked else given.contract
        if lane not in lanes:
            raise Refusal(Code.INVALID_ARGUMENTS, f"`lane` can't be `{lane}`", hint=f"the lanes are {', '.join(lanes)}")
        if settings.require and not contract.strip():
            hint = "say in `contract` what the work must do, or use start_task"
            raise Refusal(Code.INVALID_ARGUMENTS, "`contract` is missing or blank", rule="review.require", hint=hint)

        if settings.of(lane).browser and given.kind == "code" and not call.caller.is_owner:
            context.screenshots.require_browser(call, lane)

        def act() -> Result:
            review = Review(0, current_ledger(context), given.kind, lane, plan_content(contract), started=time.time())
            review = review._replace(
                contract="" if task else call.mask(contract), by_reviewer=call.policy.role == "reviewer"
            )
            _require_not_waiting(context, call, review)
            if given.kind == "plan":
                focus = "" if call.caller.is_owner else briefs.lane_prompt(context, call, review, task)
                review = context.reviews.add(review)
                result = reports.paged(call, briefs.brief(context, call, review, contract, task, focus=focus))
            else:
                with context.snapshot(call.paths) as snapshot:
                    anchor = task.start.tree if task else snapshot.head
                    base = snapshot.fork_point(given.base) if given.base and not task else anchor
                    base = asked.base if asked and not (task or given.base) else base
                    review = review._replace(content=Content(anchor, {}), base=base)
                    focus = "" if call.caller.is_owner else briefs.lane_prompt(context, call, review, task)
                    # Unlocked, an edit could land between what the brief shows and what the review records.
                    with call.worktree.lock():
                        review = review._replace(change_set=call.worktree.change_sets.latest().id)
                        review = context.reviews.add(briefs.covering(context, call, review, snapshot, task))
                    files, diff = briefs.code_changes(context, call, review, snapshot, task)
                result = reports.paged(
                    call, briefs.brief(context, call, review, contract, task, focus=focus, files=fenced(files)), diff
                )
            context.in_review = True
            ignored = task and not call.caller.is_owner and (given.base or given.contract.strip())
            note = (
                "note: the task fixes the base and the contract, so those arguments were not used" if ignored else None
            )
            return result.with_lines(note).with_facts(review=review.id)

        return Step(Bookkeeping(), act)


class SubmitVerdict(_ReviewTool[VerdictArguments]):
    name = "submit_verdict"
    title = "Submit a verdict"
    schema = VerdictArguments

    def prepare(self, call: Call, given: VerdictArguments) -> Step:
        context, reports = self._context, self._reports
        review = context.reviews.get(given.review)
        if review is None:
            raise Refusal(Code.NOT_FOUND, f"there is no review `{given.review}`", hint="start_review gives its id")
        if given.verdict == "CLOSE_NO_OP" and review.kind != "plan":
            raise Refusal(
                Code.INVALID_ARGUMENTS, "`verdict` CLOSE_NO_OP is for plan reviews only", hint="approve or revise"
            )
        if given.verdict == "CLOSE_NO_OP" and not given.notes.strip():
            raise Refusal(Code.INVALID_ARGUMENTS, "`notes` is missing", hint="give the reason why no work is needed")
        return Step(Bookkeeping(), lambda: _submit(context, reports, call, given, review))


class ReviewStatus(_ReviewTool[Arguments]):
    name = "review_status"
    title = "Show the review's state"
    schema = Arguments
    read_only = idempotent = True

    def prepare(self, call: Call, given: Arguments) -> Step:
        context, reports = self._context, self._reports

        def act() -> Result:
            code, plan = code_standing(context, call.paths), plan_standing(context, call.paths)
            waiting = _waiting(context, code) if call.policy.role == "reviewer" else []
            text = join_lines(
                "approved: the code as it stands is approved" if code.approved else "the code is not approved",
                *(lane.line() for lane in code.lanes),
                *(f"plan review, lane {lane.line()}" for lane in plan.lanes),
                *(
                    f"notes of {lane.name}:\n{fenced(lane.latest.notes)}"
                    for lane in plan.lanes + code.lanes
                    if lane.latest and lane.latest.notes
                ),
                describe_findings(plan.findings + code.findings),
                *(f'waits for a reviewer: start_review(kind="{kind}", lane="{lane}")' for kind, lane in waiting),
            )
            latest = code.latest or plan.latest
            return reports.paged(call, text).with_facts(
                approved=code.approved,
                plan_approved=plan.approved if plan.lanes else None,
                stale=any(lane.changed for lane in code.lanes) or None,
                waiting=[{"kind": kind, "lane": lane} for kind, lane in waiting] or None,
                verdict=code.verdict or plan.verdict,
                review=latest and latest.review.id,
                open_findings=[finding.id for finding in plan.findings + code.findings],
            )

        return Step(Bookkeeping(), act)


def _waiting(context: ReviewContext, code: Standing) -> list[tuple[str, str]]:
    """The kind and lane of each review that was started and not answered, and of the lanes that are still needed."""
    found: list[tuple[str, str]] = [(it.kind, it.lane) for it in context.reviews.waiting(current_ledger(context))]
    is_asked = any(kind == "code" for kind, _ in found) or _partly_reviewed(context, code)
    if is_asked or (context.tasks.active() and not found):
        due = (it for it in code.lanes if it.needed and (it.changed or it.state is State.UNREVIEWED))
        found += [("code", lane.name) for lane in due]
    return list(dict.fromkeys(found))


def _partly_reviewed(context: ReviewContext, code: Standing) -> Review | None:
    """Without a task, the latest review of this very content. Its contract and base hold for the other lanes."""
    reviews = [lane.latest.review for lane in code.lanes if lane.latest and not lane.changed]
    own = [it for it in reviews if it.contract and it.ledger == current_ledger(context)]
    return max(own, key=lambda review: review.id, default=None)


def _taken_up(context: ReviewContext, call: Call, given: ReviewArguments) -> tuple[ReviewArguments, Review | None]:
    """For a reviewer that brings no contract: the waiting review that it means, and its arguments filled in."""
    if call.policy.role != "reviewer" or given.contract.strip():
        return given, None
    waiting = context.reviews.waiting(current_ledger(context))
    waiting = [it for it in waiting if it.kind == given.kind or not given.model_fields_set & {"kind", "lane"}]
    asked = min(waiting, key=lambda it: (it.lane != given.lane, it.by_reviewer, it.kind != "code"), default=None)
    if not asked and given.kind == "code" and not context.tasks.active():
        return given, _partly_reviewed(context, code_standing(context, call.paths))
    if asked and not (given.lane or asked.by_reviewer):
        given = given.model_copy(update={"kind": asked.kind, "lane": asked.lane})
    return given, asked if asked and asked.kind == given.kind else None


def watch_for_a_browser(context: ReviewContext, policy: Policy, job: Job) -> None:
    """For each command as it starts. The review may have been started on another server, as `pinfold run` does."""
    if lanes := {name for name, lane in policy.review.lane.items() if lane.browser}:
        with suppress(Refusal):
            waiting = {review.lane for review in context.reviews.waiting(current_ledger(context))}
            context.screenshots.watch(job, in_review=policy.role == "reviewer" or bool(waiting & lanes))


def _with_screenshots(context: ReviewContext, call: Call, verdict: Verdict) -> Verdict:
    review = verdict.review
    if review.kind != "code" or call.caller.is_owner or not call.policy.review.of(review.lane).browser:
        return verdict
    edited = _last_edit(context, call, review)
    shots = context.screenshots.keep(call, review.started, edited)
    if shots or verdict.effective not in APPROVALS:
        return verdict._replace(screenshots=shots)
    if verdict.submitted == "REVISE":
        return verdict._replace(effective="REVISE")
    reason = (
        f"an approval in lane `{review.lane}` needs a screenshot that you took with Chromium and read, "
        "since the review began and a file was last written"
    )
    hint = "save one in `$TMPDIR` with a command, and open it with read_file; if the browser won't run, submit REVISE"
    if old := context.screenshots.jobs_from_before(edited):
        hint = f"job {', '.join(map(str, old))} may serve old code, so end it with stop_job and start anew; then {hint}"
    raise Refusal(Code.REVIEW_REQUIRED, reason, rule=f"review.lane.{review.lane}.browser", hint=hint)


def _last_edit(context: ReviewContext, call: Call, review: Review) -> float:
    """A page that was photographed before an edit is not the one under review, even if the edit was taken back."""
    sets, times = call.worktree.change_sets, [0.0]
    if {it.path for it in sets.since(review.change_set)} & {*context.workspace.git.head_paths(), *review.content.files}:
        times.append(sets.latest().time)
    for listed in review.listed:  # an editor leaves no change set
        with suppress(OSError):
            status = os.lstat(call.worktree.root.location(listed.path))
            times.append(min(status.st_mtime, status.st_ctime))
    return max(times)


def _submit(context: ReviewContext, reports: Reports, call: Call, given: VerdictArguments, review: Review) -> Result:
    with call.worktree.lock():
        _require_not_waiting(context, call, review)
        verdict = _verdict(context, call, given, _still_current(context, call, review))
        verdict = _with_screenshots(context, call, verdict)
        needs_a_reviewer = verdict.effective != "REVISE" or verdict.supersedes
        if call.policy.review.independent and verdict.self_review and needs_a_reviewer:
            reason = (
                "only a reviewer that made no part of the change may approve, supersede a finding or close the work"
            )
            hint = "that takes a server with `--role reviewer`, or the owner's `pinfold review submit`"
            raise Refusal(Code.REVIEW_REQUIRED, reason, rule="review.independent", hint=hint)
        with call.worktree.database.transaction():
            context.reviews.record(verdict)
            context.in_review = False
            closes = verdict.effective == "CLOSE_NO_OP" and not call.policy.review.of(review.lane).advisory
            if closes and (task := context.tasks.active()):
                context.tasks.save(task._replace(state="closed", summary=verdict.notes))
    standing = plan_standing(context, call.paths) if review.kind == "plan" else code_standing(context, call.paths)
    text = join_lines(
        f"recorded {verdict.effective} for review {review.id}"
        + (f" (submitted as {verdict.submitted})" if verdict.submitted != verdict.effective else "")
        + (", as a self-review" if verdict.self_review else ""),
        standing.summary() if standing.lanes else None,
        describe_findings(standing.findings),
    )
    findings = [finding.id for finding in verdict.findings]
    return reports.paged(call, text).with_facts(
        review=review.id, submitted=verdict.submitted, verdict=verdict.effective, findings=findings
    )


def _verdict(context: ReviewContext, call: Call, given: VerdictArguments, review: Review) -> Verdict:
    # Between tasks, review_status may still show the last one's findings.
    verdicts = [
        verdict for ledger in {review.ledger, abs(review.ledger)} for verdict in context.reviews.verdicts(ledger)
    ]
    known = {finding.id for verdict in verdicts if verdict.review.kind == review.kind for finding in verdict.findings}
    if unknown := [name for name in given.supersedes if name not in known]:
        reason = f"`supersedes` names no known finding of a {review.kind} review: {listing(unknown)}"
        raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="review_status lists the open findings with their ids")
    number, threshold = context.reviews.last_verdict_id() + 1, call.policy.review.threshold(review.lane, review.kind)
    mask = call.mask
    findings = tuple(
        Finding(
            f"F{number}.{position}",
            review.lane,
            mask(new.title),
            mask(new.body),
            path=new.path and mask(new.path),
            **new.model_dump(exclude={"title", "body", "path"}),
            blocks=blocks(new.severity, new.resolution, threshold),
        )
        for position, new in enumerate(given.findings, 1)
    )
    earlier = open_findings(verdicts_of(context, review.kind))
    still_open = [finding for finding in earlier if finding.lane == review.lane and finding.id not in given.supersedes]
    return Verdict(
        number,
        review,
        submitted=given.verdict,
        effective=effective_verdict(given.verdict, findings, still_open),
        by="owner" if call.caller.is_owner else "implementer" if context.is_author else call.policy.role,
        notes=mask(given.notes),
        findings=findings,
        supersedes=tuple(given.supersedes),
    )


def _still_current(context: ReviewContext, call: Call, review: Review) -> Review:
    """The review, if its content still stands; with the reviewer's own inline fixes taken in."""
    task = context.tasks.active()
    stale = Refusal(Code.STALE, f"the content has changed since review {review.id} began", hint="start a new review")
    if review.ledger != current_ledger(context):
        raise stale
    if review.kind == "plan":
        if task and review.content != plan_content(task.contract):
            raise stale
        return review
    with context.snapshot(call.paths) as snapshot:
        now = briefs.covering(context, call, review, snapshot, task)
    old, new = review.content.files, now.content.files
    differing = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
    if not differing:
        return review
    if call.policy.review.inline_fixes and all(_fixed_here(call, review, path) for path in differing):
        listed = {listed.path for listed in review.listed} | differing
        return now._replace(listed=tuple(item for item in now.listed if item.path in listed), staged=review.staged)
    raise stale


def _fixed_here(call: Call, review: Review, path: str) -> bool:
    """Whether this connection alone has changed the file since the brief."""
    steps = [
        (call.worktree.receipts.get(receipt) or {}, change)
        for receipt in call.worktree.change_sets.receipts_since(review.change_set)
        for change in call.worktree.change_sets.of_receipt(receipt)
        if change.path == path
    ]
    if not steps or any(receipt.get("connection") != call.principal.id for receipt, _ in steps):
        return False
    changes = [change for _, change in steps]
    first = changes[0].before
    from_reviewed = path not in review.content.files or review.content.files[path][1:] == (
        first.digest if first else ""
    )
    ends = [change.before for change in changes[1:]] + [call.worktree.root.entry(path)]
    return from_reviewed and [change.after for change in changes] == ends


def _require_not_waiting(context: ReviewContext, call: Call, review: Review) -> None:
    if call.caller.is_owner or not context.tasks.active():
        return
    standing = plan_standing if review.kind == "plan" else code_standing
    for lane in standing(context, call.paths).lanes:
        if step(lane.state, Event.APPROVE) is None:
            hint = "finish the task as `blocked`, with your question; the owner answers with `pinfold task note`"
            reason = f"the rounds of lane `{lane.name}` have run out, and the task waits for the owner"
            raise Refusal(Code.REVIEW_REQUIRED, reason, rule="review.max_rounds", hint=hint)
