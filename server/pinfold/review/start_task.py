"""start_task, and the owner's tools that start, annotate and clear a task."""

import os
import re
from dataclasses import replace
from functools import partial
from typing import Annotated

from pinfold import data
from pinfold.guard.actions import Bookkeeping
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.gate import decide
from pinfold.guard.models import Field, Validator
from pinfold.guard.policy.schema import Pattern
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result, fenced, join_lines, listing, one_line
from pinfold.review.context import ReviewContext
from pinfold.review.snapshots import Difference
from pinfold.review.task import Note, Start, Task, is_shut_out
from pinfold.review.todos import still_open
from pinfold.tools.shell.reports import Reports
from pinfold.tools.shell.run_shell import RunShell, ShellArguments
from pinfold.tools.tool import Arguments, BuiltinTool


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Said = Annotated[str, Field(max_length=20_000), Validator("after", _not_blank)]
LongText = Annotated[str, Field(max_length=100_000)]


class TaskArguments(Arguments):
    goal: Said
    plan: LongText = ""
    write: list[Pattern] | None = Field(default=None, max_length=1000, description="Globs that may be written.")
    targets: list[Pattern] = Field(default=[], max_length=1000, description="Globs that must each change.")
    checks: list[Said] = Field(default=[], max_length=50, description="Commands that must exit 0.")
    max_files: int | None = Field(default=None, ge=0)


_RECENT_TASKS = 3
_RECENT_LESSONS = 5


class StartTask(BuiltinTool[TaskArguments]):
    name = "start_task"
    title = "Start a task"
    schema = TaskArguments
    audience = Audience.IMPLEMENTERS

    def __init__(self, context: ReviewContext, shell: RunShell, reports: Reports) -> None:
        self._context, self._shell, self._reports = context, shell, reports

    def prepare(self, call: Call, given: TaskArguments) -> Step:
        # Taken as anchored at the root, an absolute path would narrow the task to nothing.
        relative = partial(re.compile(rf"^(!?){re.escape(call.worktree.root.path)}(?:/+|$)").sub, r"\1/")
        write = given.write and list(map(relative, given.write))
        given = given.model_copy(update={"write": write, "targets": list(map(relative, given.targets))})
        _check_targets(given, None)
        for check in given.checks:
            decision = decide(call, self._shell.prepare(call, ShellArguments(command=check)).action)
            if decision.answer == "deny":
                raise replace(decision, reason=f"the check `{check}` could never run: {decision.reason}").refusal()
        return Step(Bookkeeping(), lambda: _start(self._context, self._reports, call, given))


class OwnersTaskArguments(TaskArguments):
    review: bool = False


class StartOwnersTask(StartTask):
    name = "task_start"
    schema = OwnersTaskArguments
    audience = Audience.OWNER


class NoteArguments(Arguments):
    text: Said


class NoteTask(BuiltinTool[NoteArguments]):
    name = "task_note"
    schema = NoteArguments
    audience = Audience.OWNER

    def __init__(self, context: ReviewContext) -> None:
        self._context = context

    def prepare(self, call: Call, given: NoteArguments) -> Step:
        context = self._context

        def act() -> Result:
            with call.worktree.database.transaction():
                task = context.require_task()
                notes = (*task.notes, Note(given.text, context.reviews.last_verdict_id()))
                context.tasks.save(task._replace(notes=notes, state="open"))
            return Result("noted; the agent's next result carries it")

        return Step(Bookkeeping(), act)


class ClearTask(BuiltinTool[Arguments]):
    name = "task_clear"
    schema = Arguments
    audience = Audience.OWNER

    def __init__(self, context: ReviewContext) -> None:
        self._context = context

    def prepare(self, call: Call, given: Arguments) -> Step:
        def act() -> Result:
            with call.worktree.database.transaction():
                if not (task := self._context.tasks.active()):
                    return Result("no task is active")
                self._context.tasks.save(task._replace(cleared=True))
            return Result(f"cleared task {task.id}")

        return Step(Bookkeeping(), act)


def secret_stamps(context: ReviewContext, call: Call) -> dict[str, str]:
    stamps = {}
    for path in context.workspace.context.secret_files.every(call.paths):
        if os.path.lexists(location := call.worktree.root.location(path)):
            status = os.lstat(location)
            stamps[path] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps


def _start(context: ReviewContext, reports: Reports, call: Call, given: TaskArguments) -> Result:
    with call.worktree.lock():
        active, history = context.tasks.active(), context.tasks.recent(_RECENT_TASKS)
        if active and _may_add_to(call, active, given):
            with call.worktree.database.transaction():
                task = context.require_task()
                task = task if task.by_owner else _loosened(call, task, given)
                _check_targets(given, task)
                context.tasks.save(task := _narrowed(call, task, given))
        elif active and (active.by_owner or active.state != "blocked"):
            own = "call finish_task first, or give the same goal with a new `plan`, `write` or `max_files`"
            hint = "the owner ends it with `pinfold task clear`" if call.caller.is_owner else own
            raise Refusal(
                Code.CONFLICT, f"task {active.id} is still active: `{one_line(active.goal)[:200]}`", hint=hint
            )
        else:
            goal = call.mask(given.goal)
            task = _narrowed(
                call, Task(context.tasks.last_id() + 1, call.caller.is_owner, goal, _here(context, call)), given
            )
            with call.worktree.database.transaction():
                if active:
                    context.tasks.save(active._replace(cleared=True))
                context.tasks.save(task)
    text = join_lines(
        f"task {task.id} {'goes on' if active and active.id == task.id else 'started'}",
        f"The owner's goal binds:\n{fenced(task.contract)}" if task.by_owner and not call.caller.is_owner else None,
        call.principal.rules().scope_hint()
        + (f", in at most {task.max_files} files" if task.max_files is not None else ""),
        f"to be done, these must change: {listing(list(task.targets))}" if task.targets else None,
        f"to be done, these must exit 0: {listing(list(task.checks))}" if task.checks else None,
        *(_recalled(earlier) for earlier in history if earlier.id != task.id),
        still_open(task),
        recent_lessons(context),
    )
    return reports.paged(call, text).with_facts(task=task.id)


def _may_add_to(call: Call, active: Task, given: TaskArguments) -> bool:
    """The agent may plan and narrow under the owner's task, and revise the plan and the limits of its own."""
    has_news = bool(given.plan) or given.write is not None or given.max_files is not None
    revises = call.mask(given.goal) == active.goal and has_news
    return not call.caller.is_owner and (active.by_owner or revises)


def _check_targets(given: TaskArguments, active: Task | None) -> None:
    """This slip would leave the task with no way to be done."""
    scopes = [*(active.scopes if active else ()), *([] if given.write is None else [given.write])]
    if shut_out := [it for it in (*(active.targets if active else ()), *given.targets) if is_shut_out(it, scopes)]:
        reason = f"the task's write scope would not hold these targets: {listing(shut_out)}"
        raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="give a write scope that covers every target")


def _loosened(call: Call, task: Task, given: TaskArguments) -> Task:
    """The agent's own task, without the limits that `given` replaces."""
    widenings = list(task.widenings)
    if given.write is not None:
        if not all(_certainly_within(given.write, scope) for scope in task.scopes):
            widenings.append(call.mask(f"The agent changed its write scope to: {', '.join(given.write)}"))
        task = task._replace(scopes=())
    if given.max_files is not None and task.max_files is not None and given.max_files > task.max_files:
        widenings.append(f"The agent raised its limit to {given.max_files} files.")
        task = task._replace(max_files=None)
    return task._replace(widenings=tuple(widenings))


def _certainly_within(new: list[str], old: tuple[str, ...]) -> bool:
    has_exceptions = any(pattern.startswith("!") for pattern in old)
    return tuple(new) == old or (not has_exceptions and all(it in old or it.startswith("!") for it in new))


def _narrowed(call: Call, task: Task, given: TaskArguments) -> Task:
    limits = [limit for limit in (task.max_files, given.max_files) if limit is not None]
    plan = call.mask(given.plan)
    return task._replace(
        owner_plan=plan if call.caller.is_owner else task.owner_plan,
        agent_plan=task.agent_plan if call.caller.is_owner else plan or task.agent_plan,
        scopes=tuple(dict.fromkeys([*task.scopes, *([] if given.write is None else [tuple(given.write)])])),
        targets=tuple(dict.fromkeys([*task.targets, *given.targets])),
        checks=(*(check for check in dict.fromkeys(given.checks) if check not in task.checks), *task.checks),
        max_files=min(limits, default=None),
        needs_review=task.needs_review or (isinstance(given, OwnersTaskArguments) and given.review),
    )


def _here(context: ReviewContext, call: Call) -> Start:
    if not (left := _left_unreviewed(context, call)):
        context.forget_task_start()
    with context.snapshot(call.paths) as snapshot:
        snapshot.keep()
        return Start(
            snapshot.tree,
            snapshot.head,
            secret_stamps(context, call),
            call.worktree.change_sets.latest().id,
            call.receipt,
            left,
        )


def _left_unreviewed(context: ReviewContext, call: Call) -> dict[str, Difference]:
    """The last task's work that is still here and not approved. Committed work counts if the task was not done."""
    last, settings = next(iter(context.tasks.recent(1)), None), call.policy.review
    if last is None:
        return {}
    own = {*last.changed, *(change.path for change in call.worktree.change_sets.since(last.start.change_set))}
    if not (own or last.start.left):
        return {}
    try:
        with context.snapshot(call.paths) as snapshot:
            since, uncommitted = snapshot.differences(last.start.tree), snapshot.differences(snapshot.head)
    except Refusal:  # its start is no longer in the repo
        return {}
    left = {path: versions for path, versions in since.items() if path in own and path not in last.brought}
    left |= {path: (before, since.get(path, ("", then))[1]) for path, (before, then) in last.start.left.items()}
    unfinished = () if last.state == "done" else own if last.state == "open" else last.changed
    lanes = [lane for lane in settings.lanes if not settings.of(lane).advisory and settings.of(lane).covers(left)]
    return {
        path: (before, now)
        for path, (before, now) in left.items()
        if before != now
        and (path in uncommitted or path in unfinished)
        and not all(context.reviews.approves(it, path, before, now, independently=settings.independent) for it in lanes)
    }


def recent_lessons(context: ReviewContext) -> str | None:
    lessons = [f"task {task.id}: {task.lesson}" for task in context.tasks.with_lessons(_RECENT_LESSONS)]
    return data.prompt("lessons", lessons=fenced("\n".join(lessons))) if lessons else None


def _recalled(task: Task) -> str:
    passed = [check.command for check in task.ran if check.exit_code == 0]
    details = join_lines(
        f"goal: {task.goal[:300]}",
        task.summary and f"summary: {task.summary[:500]}",
        *(f"failed on: {error}" for error in task.errors),
        f"checks that passed: {listing(passed)}" if passed else None,
    )
    return f"Earlier, task {task.id} ended as {'cleared' if task.state == 'open' else task.state}:\n{fenced(details)}"
