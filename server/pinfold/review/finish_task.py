"""finish_task: `done` is a fact that the server checks."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from pinfold import data
from pinfold.guard.actions import Batch, Bookkeeping
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import changed_files
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.gate import decide
from pinfold.guard.globs import Scope
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result, join_lines, listing, one_line
from pinfold.review.briefs import also_changed, is_accepted
from pinfold.review.context import ReviewContext
from pinfold.review.standing import code_standing
from pinfold.review.start_task import Said, secret_stamps
from pinfold.review.task import Check, Task
from pinfold.review.todos import still_open
from pinfold.store.approvals import ItemKind
from pinfold.store.receipts import Receipt
from pinfold.tools.ask_owner import leave
from pinfold.tools.shell.run_shell import RunShell, ShellArguments
from pinfold.tools.tool import Arguments, BuiltinTool

_RECEIPTS_RECALLED = 200
_ERRORS_RECORDED = 5
_CHECK_OUTPUT_SHOWN = 12_000


class Unmet(NamedTuple):
    """One reason why a task is not done."""

    kind: Literal["target", "scope", "max_files", "review", "check", "conflict"]
    reason: str


class FinishArguments(Arguments):
    status: Literal["done", "blocked", "failed"]
    summary: Said = Field(description="For `blocked`, the question for the owner.")
    lesson: str = Field(default="", max_length=2000, description="What later tasks should know.")
    follow_ups: list[Said] = Field(default=[], max_length=20, description="Goals to propose to the owner.")


class FinishTask(BuiltinTool[FinishArguments]):
    name = "finish_task"
    title = "Finish the task"
    schema = FinishArguments
    audience = Audience.IMPLEMENTERS
    destructive = open_world = True  # it runs the task's checks

    def __init__(self, context: ReviewContext, shell: RunShell) -> None:
        self._context, self._shell = context, shell

    def prepare(self, call: Call, given: FinishArguments) -> Step:
        context, task = self._context, self._context.require_task()
        leaving = partial(_leave_behind, context, call, given, task.id)
        if given.status != "done":
            return Step(Bookkeeping(), lambda: leaving(_give_up(context, call, given, task)))
        call.implied = {"checks": task.checks}
        steps = [self._shell.prepare(call, ShellArguments(command=check), is_check=True) for check in task.checks]
        # A check that the policy now denies is one more thing missing, not the end of the call.
        checks = [_unless_denied(call, step) for step in steps]
        return Step(
            Batch(tuple(step.action for step in checks)), lambda: leaving(_verify(context, call, given, task, checks))
        )


def _leave_behind(context: ReviewContext, call: Call, given: FinishArguments, number: int, result: Result) -> Result:
    """Also when the task is not done yet: an agent that lacks only a review may get no other turn."""
    with call.worktree.database.transaction():
        task = context.tasks.get(number)
        if task and given.lesson.strip():
            context.tasks.save(task._replace(lesson=call.mask(given.lesson.strip())))
    result, proposed = result.with_lines(still_open(task) if task else None), []
    for goal in dict.fromkeys(given.follow_ups):
        try:
            proposed.append(leave(call, ItemKind.FOLLOW_UP, goal))
        except Refusal as full:
            result = result.with_lines(f"a follow-up was not kept: {full.reason}")
    said = f"these follow-ups wait for the owner: {listing(proposed)}" if proposed else None
    return result.with_lines(said).with_facts(follow_ups=proposed or None)


def _unless_denied(call: Call, step: Step) -> Step:
    decision = decide(call, step.action)
    return Step(Bookkeeping(), lambda: Result.of_refusal(decision)) if decision.answer == "deny" else step


def _give_up(context: ReviewContext, call: Call, given: FinishArguments, task: Task) -> Result:
    errors = [_error(receipt) for receipt in _recent_receipts(call, task) if _went_wrong(receipt)][-_ERRORS_RECORDED:]
    try:
        changed = _changed(context, call, task)
    except (Refusal, OSError):  # giving up must always work
        changed = []
    _save(context, call, task, state=given.status, summary=given.summary, errors=tuple(errors), changed=tuple(changed))
    return (
        Result(f"task {task.id} is {given.status}")
        .with_facts(task=task.id, task_changed=changed)
        .with_lines(
            "The owner answers with `pinfold task note`. Stop here and pass on your question."
            if given.status == "blocked"
            else None,
            "The owner's scope holds until they clear the task." if task.by_owner else None,
        )
    )


def _verify(context: ReviewContext, call: Call, given: FinishArguments, task: Task, steps: list[Step]) -> Result:
    sets = call.worktree.change_sets
    before_checks = sets.latest().id
    results = [step.act() for step in steps]
    ran = tuple(
        Check(command, None if result.is_error else result.facts["exit_code"])
        for command, result in zip(task.checks, results, strict=True)
    )
    failed = [(check, result) for check, result in zip(ran, results, strict=True) if check.exit_code != 0]
    with call.worktree.lock():
        changed = _changed(context, call, task)
        unmet = list(_missing(context, call, task, changed))
        unmet += (Unmet("check", f"the check `{check.command}` did not pass") for check, _ in failed)
        if context.require_task().checks != task.checks:
            unmet.append(Unmet("conflict", "the task's checks changed meanwhile"))
        others = (number for number in sets.receipts_since(before_checks) if number != call.receipt)
        if ran and (edited := {path for number in others for path in changed_files(sets.of_receipt(number))}):
            unmet.append(Unmet("conflict", f"other calls changed {listing(sorted(edited))} while the checks ran"))
        errors = tuple(condition.reason for condition in unmet)
        ending: dict[str, Any] = {"state": "done", "summary": given.summary, "verified_at": sets.latest().id}
        if errors:
            ending = {"state": "open"} if task.state == "done" else {}
        _save(context, call, task, ran=ran, changed=tuple(changed), errors=errors, **ending)
    checks = [{"command": check.command, "exit_code": check.exit_code} for check in ran]
    if errors:
        reason = f"task {task.id} is not done:\n" + "\n".join(f"- {error}" for error in errors)
        refusal = Refusal(Code.TASK_INCOMPLETE, reason, hint=data.prompt("task_incomplete"))
        share = _CHECK_OUTPUT_SHOWN // max(len(failed), 1)
        outputs = [f"end of the output of `{check.command}`:\n{result.text[-share:]}" for check, result in failed]
        result = Result.of_refusal(refusal.decision()).with_lines(*outputs)
        result = result.with_facts(unmet=[{"kind": kind, "reason": call.mask(reason)} for kind, reason in unmet])
    else:
        verified = f"checks passed: {listing(list(task.checks))}" if ran else _unverified(call, task)
        result = Result(join_lines(f"task {task.id} is done; it changed {listing(changed) or 'nothing'}", verified))
    return result.with_facts(task=task.id, task_changed=changed, checks=checks)


def _changed(context: ReviewContext, call: Call, task: Task) -> list[str]:
    """What differs from the start, by any route; and, of the files that git ignores, what Pinfold changed."""
    with context.snapshot(call.paths) as snapshot:
        paths = snapshot.changed_since(task.start.tree)
    paths.update(also_changed(call, task, paths))
    now, then = secret_stamps(context, call), task.start.secrets
    paths.update(path for path in now.keys() | then.keys() if now.get(path) != then.get(path))
    return sorted(path for path in paths if not is_accepted(context, call, task, path))


def _missing(context: ReviewContext, call: Call, task: Task, changed: list[str]) -> Iterator[Unmet]:
    for target in task.targets:
        if not any(map(Scope([target]).match, changed)):
            yield Unmet("target", f"the target `{target}` has not changed")
    paths = call.principal.rules()
    if outside := [path for path in changed if not paths.decide_write(path).allowed]:
        yield Unmet("scope", f"these changed, and are outside the scope: {listing(outside)}")
    if task.max_files is not None and len(changed) > task.max_files:
        yield Unmet("max_files", f"{len(changed)} files changed, more than the task's {task.max_files}")
    if ("finish" in paths.policy.review.require or task.needs_review) and not (
        standing := code_standing(context, paths)
    ).approved:
        yield Unmet("review", f"the code is not approved ({standing.summary()})")


def _save(context: ReviewContext, call: Call, task: Task, **fields: Any) -> None:
    if "summary" in fields:
        fields["summary"] = call.mask(fields["summary"])
    with call.worktree.database.transaction():
        if (now := context.require_task()).id != task.id:
            raise Refusal(Code.CONFLICT, f"task {task.id} was replaced meanwhile")
        context.tasks.save(now._replace(**fields))


def _unverified(call: Call, task: Task) -> str:
    commands = [receipt for receipt in _recent_receipts(call, task) if receipt.get("tool") == "run_shell"][-3:]
    failed = [_error(receipt) for receipt in commands if _went_wrong(receipt)]
    last = f"Of the last commands, these failed: {'; '.join(failed)}" if failed else "The last commands succeeded."
    return f"Nothing was verified: the task has no checks. {last if commands else 'No command was run.'}"


def _recent_receipts(call: Call, task: Task) -> list[Receipt]:
    return list(
        call.worktree.receipts.between(max(task.start.receipt, call.receipt - _RECEIPTS_RECALLED), call.receipt - 1)
    )


def _went_wrong(receipt: Receipt) -> bool:
    return receipt["outcome"] in ("refused", "failed") or bool(receipt.get("exit_code"))


def _error(receipt: Receipt) -> str:
    what = receipt.get("arguments", {}).get("command") or receipt.get("tool")
    how = receipt.get("reason") or f"exit status {receipt.get('exit_code')}"
    return one_line(f"`{str(what)[:200]}`: {how[:300]}")
