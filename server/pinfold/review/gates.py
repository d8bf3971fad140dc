"""The guard's checks for tasks and reviews: what must be approved before an edit, a commit or publishing."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from pinfold.guard.actions import Action, Exec, Forward, Write
from pinfold.guard.call import Call
from pinfold.guard.changes import Change, Commit, Origin, Version, changed_files, is_any_git_data
from pinfold.guard.decision import Code, Decision, Effect, Refusal, allow
from pinfold.guard.result import listing
from pinfold.review.context import ReviewContext
from pinfold.review.snapshots import version
from pinfold.review.standing import code_standing, plan_standing, verdicts_of
from pinfold.review.verdicts import open_findings

if TYPE_CHECKING:
    from pinfold.guard.judge import Judgement


def decide_call(context: ReviewContext, call: Call, action: Action) -> Decision:
    """Refuse before the start what a later check would refuse after the work."""
    if isinstance(action, Write):
        _require_approved_plan(context, call)
    elif _publishes(action):
        require_approved_code(context, call)
    return allow(Effect.OBSERVE)


def require_approved_plan(context: ReviewContext, call: Call, judgement: "Judgement") -> None:
    moves_between_branches = call.caller.is_owner and call.tool == "run_shell"  # `pinfold run --queue`
    if _is_agents_work(call, judgement) and not moves_between_branches and changed_files(judgement.saved):
        _require_approved_plan(context, call)


def require_approved_commits(context: ReviewContext, call: Call, judgement: "Judgement") -> None:
    if "commit" not in call.policy.review.require or not _is_agents_work(call, judgement):
        return
    if judgement.change_set.origin is Origin.REDO and any(is_any_git_data(change.path) for change in judgement.kept):
        reason = "this would redo a change to git's data, which may be a commit that is no longer approved"
        raise held(reason, "run the git command again")
    if paths := unapproved(context, call, judgement.commits):
        hint = "have the changes approved through start_review and submit_verdict, then commit them unchanged"
        raise held(f"the commit holds content that is not approved: {listing(paths)}", hint)


def limit_file_count(context: ReviewContext, call: Call, judgement: "Judgement") -> None:
    task = context.tasks.active()
    if task is None or task.max_files is None or not _is_agents_work(call, judgement):
        return
    changes = [change for change in judgement.saved if change.path not in judgement.accepted]
    so_far = {change.path: change for change in call.worktree.change_sets.since(task.start.change_set)}
    net = so_far | {change.path: replace(change, before=so_far.get(change.path, change).before) for change in changes}
    counted = {path for path, change in net.items() if counts(change) and path not in task.brought}
    if len(counted) > task.max_files and any(path not in so_far or not counts(so_far[path]) for path in counted):
        reason = f"the task may change {task.max_files} files, and this would make {len(counted)}"
        earlier = listing(sorted(path for path, change in so_far.items() if counts(change)))
        hint = f"changed so far: {earlier or 'none'}"
        raise Refusal(Code.OUTSIDE_SCOPE, reason, rule="the task's `max_files`", hint=hint)


def _publishes(action: Action) -> bool:
    if isinstance(action, Forward):
        return action.level >= Effect.PUBLISH
    return isinstance(action, Exec) and action.rating.effect >= Effect.PUBLISH


def _is_agents_work(call: Call, judgement: "Judgement") -> bool:
    """An agent's undo counts: returning to an earlier state is no way round a gate that would stop making it now."""
    origin = judgement.change_set.origin
    if origin in (Origin.UNDO, Origin.REDO):
        return not call.caller.is_owner
    return origin is not Origin.ROLLBACK


def _require_approved_plan(context: ReviewContext, call: Call) -> None:
    if "edit" in call.policy.review.require and not (standing := plan_standing(context, call.paths)).approved:
        hint = 'give start_task a plan, and have it approved through start_review(kind="plan")'
        raise held(f"edits wait for an approved plan ({standing.summary()})", hint)


def require_approved_code(context: ReviewContext, call: Call) -> None:
    if "publish" in call.policy.review.require and not (standing := code_standing(context, call.paths)).approved:
        hint = "have the code approved through start_review and submit_verdict"
        raise held(f"publishing waits for approved code ({standing.summary()})", hint)


def unapproved(context: ReviewContext, call: Call, commits: Iterable[Commit]) -> list[str]:
    settings, reviews = call.policy.review, context.reviews
    entries = [entry for commit in commits if not commit.stash for entry in commit.entries]
    findings = open_findings(verdicts_of(context, "code")) if entries else []
    if any(finding.blocks and not settings.of(finding.lane).advisory for finding in findings):
        return sorted({entry.path for entry in entries})
    changed = [entry.path for entry in entries]
    lanes = [lane for lane in settings.lanes if not settings.of(lane).advisory and settings.of(lane).covers(changed)]
    unapproved = {
        entry.path
        for entry in entries
        for lane in lanes
        if settings.of(lane).covers([entry.path])
        and not reviews.approves(
            lane, entry.path, _version(entry.before), _version(entry.after), independently=settings.independent
        )
    }
    return sorted(unapproved)


def _version(recorded: Version | None) -> str:
    return version(recorded.mode, recorded.blob) if recorded else ""


def counts(change: Change) -> bool:
    return change.before != change.after and not (change.only_directories or is_any_git_data(change.path))


def held(reason: str, hint: str) -> Refusal:
    return Refusal(Code.REVIEW_REQUIRED, reason, rule="review.require", hint=hint)
