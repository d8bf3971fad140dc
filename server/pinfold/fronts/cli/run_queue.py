"""`pinfold run --queue`. Each step is noted before it is taken, so the next run can clear up after a killed one."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import click

from pinfold.connection import Connection, connect
from pinfold.fronts.cli.options import OWNER, open_connection
from pinfold.fronts.cli.run_report import Report, progress, show
from pinfold.fronts.cli.run_task import Request, noting_signals, run_started_task
from pinfold.fronts.cli.terminal import say, say_json
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.result import one_line
from pinfold.owner.branches import Branches
from pinfold.owner.queue import Entry, Queue
from pinfold.review.task import Note

# So many tasks in a row whose endpoint or agent CLI fails show that the fault is not theirs.
_FAILURES_THAT_STOP = 2


def show_queue_run(request: Request, as_json: bool) -> int:
    """The exit status."""
    states = []
    for entry, report in _run_queue(request):
        states.append(entry.state)
        if as_json:
            say_json(entry.as_data() | asdict(report))
        else:
            say(f"\ntask {entry.id} is {entry.state}, on {one_line(entry.where)}", "cyan")
            show(report, as_json=False)
    progress("queue", f"{states.count('done')} of {len(states)} tasks are done" if states else "no task is queued")
    return int(any(state != "done" for state in states))


def _run_queue(request: Request) -> Iterator[tuple[Entry, Report]]:
    """Each task that was tried, when it has been put away."""
    connection = open_connection(request.root, request.choice)
    # The flags narrow the agent, not the moves between branches.
    plain = connect(request.root, PolicyChoice(request.choice.base), request.sandbox)
    branches = Branches(click.get_current_context().with_resource(plain))
    queue = Queue(connection.workspace.database)
    with _only_run(connection) as lock, noting_signals() as interrupted:
        for left in queue.entries():
            if left.came_from:
                progress("queue", f"clears up after task {left.id}, whose run ended early")
                _put_away(connection, queue, branches, left, after_a_kill=True)
        start, failures, put_off = "", 0, set[int]()
        while failures < _FAILURES_THAT_STOP and not interrupted.is_set():
            entry = next((it for it in queue.entries() if it.state == "queued" and it.id not in put_off), None)
            if entry is None:
                return
            if task := connection.review.tasks.active():
                raise Refusal(Code.CONFLICT, f"task {task.id} is still active", hint="`pinfold task clear` ends it")
            if not start:  # what the owner saves later stays in the worktree, and needn't end the night
                start = branches.commit()
                branches.require_clean()
            place = {"branch": entry.branch or branches.new_name(entry), "base": branches.base_of(entry) or start}
            place["came_from"] = branches.current()
            entry = queue.update(entry.id, state="running", started=time.time(), receipt=0, **place)
            progress("queue", f"task {entry.id} runs on `{entry.branch}`")
            try:
                if first := _start(connection, queue, branches, entry, request):
                    report = run_started_task(replace(request, lock=lock), connection, first, interrupted)
                else:
                    report = Report(summary=queue.get(entry.id).summary)
                is_put_off = not report.ok and (interrupted.is_set() or report.agent_failed)
                _record(connection, queue, entry, report, is_put_off)
            finally:
                entry = _put_away(connection, queue, branches, queue.get(entry.id))
            yield entry, report
            failures = failures + 1 if is_put_off else 0
            put_off.update([entry.id] if is_put_off else [])


def _start(connection: Connection, queue: Queue, branches: Branches, entry: Entry, request: Request) -> int | None:
    """The receipt of the start. It is made at the base, so that the work of earlier attempts counts as the task's."""
    tasks = connection.review.tasks
    if branches.commit() != entry.base:
        try:
            branches.switch(entry.base)
        except Refusal as refusal:  # such as a policy that has changed since
            queue.update(
                entry.id, summary=f"{refusal.reason}\nRebase its branch, then `pinfold task retry {entry.id}`."
            )
            return None
    arguments = entry.arguments | {
        "checks": [*entry.arguments.get("checks", ()), *request.check],
        "review": bool(entry.arguments.get("review") or request.review or request.review_model),
    }
    started = connection.gate.call("task_start", arguments, OWNER)
    if started.is_error or not (task := tasks.active()):
        queue.update(entry.id, summary=started.text)
        return None
    if earlier := tasks.get(entry.task):
        task = task._replace(todos=earlier.todos, agent_plan=earlier.agent_plan, notes=earlier.notes)
    answers = [Note(text, 0) for text in entry.answers if all(note.text != text for note in task.notes)]
    # What other tasks left is on their branches.
    tasks.save(task._replace(notes=(*task.notes, *answers), start=task.start._replace(left={})))
    queue.update(entry.id, task=task.id, receipt=task.start.receipt)
    try:
        branches.enter(entry)
    except Refusal as refusal:
        if branches.current() != entry.branch:
            queue.update(entry.id, receipt=0)
        if not branches.exists(entry.branch):  # then no other task would get one
            raise
        queue.update(entry.id, summary=f"{refusal.reason}\nPut that right, then `pinfold task retry {entry.id}`.")
        return None
    return task.start.receipt


def _record(connection: Connection, queue: Queue, entry: Entry, report: Report, is_put_off: bool) -> None:
    if report.question and not any(it["kind"] == "question" for it in report.requests):
        question = f"Queued task {entry.id} asks: {report.question}"[:20_000]
        if asked := connection.gate.call("ask_owner", {"question": question}, OWNER).facts.get("approval"):
            report.requests.append({"id": asked, "kind": "question", "title": report.question})
    questions = tuple(it["id"] for it in report.requests if it["kind"] == "question")
    waits = questions or report.question
    queue.update(
        entry.id,
        state="done" if report.ok else "queued" if is_put_off else "waiting" if waits else "failed",
        questions=questions,
        requests=tuple(dict.fromkeys([*entry.requests, *(it["id"] for it in report.requests)])),
        summary=report.summary,
        usage=report.usage,
        verdict=report.verdict,
        screenshots=tuple(report.screenshots),
    )


def _put_away(
    connection: Connection, queue: Queue, branches: Branches, entry: Entry, *, after_a_kill: bool = False
) -> Entry:
    task = connection.review.tasks.active()
    if task and task.by_owner and (task.id == entry.task or task.goal == entry.goal):
        connection.gate.call("task_clear", {}, OWNER)
    # After a kill, the owner may have gone on to work elsewhere.
    if not after_a_kill or branches.is_where_it_left(entry):
        if entry.receipt:
            if branches.has_strayed(entry):
                entry = queue.update(entry.id, branch=branches.new_name(entry))
            edits = dict.fromkeys([*entry.owners_edits, *branches.owners_edits(entry)])
            queue.update(entry.id, owners_edits=tuple(edits), displaced=entry.displaced | branches.displaced(entry))
            branches.gather(entry)
            branches.put_away(entry)
            branches.leave(entry)
        else:
            branches.switch(entry.came_from)
    elif branches.current() == entry.base:
        branches.switch(entry.came_from)
    with connection.workspace.database.transaction():
        now = queue.get(entry.id).state
        stashed = bool(branches.stash_of(entry))
        return queue.update(entry.id, came_from="", stashed=stashed, state="queued" if now == "running" else now)


@contextmanager
def _only_run(connection: Connection) -> Iterator[int]:
    """An agent CLI inherits the lock, since it outlives a killed run."""
    lock = os.open(connection.workspace.directories.directory("queue") / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            reason = "another `pinfold run --queue` is at work here, or the agent of a killed one still is"
            raise Refusal(Code.CONFLICT, reason, hint="wait for it, or end it") from None
        yield lock
    finally:
        os.close(lock)
