"""The owner's part of a run: opening the task, clearing it, and putting the tree back."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass

import anyio

from pinfold.connection import Connection
from pinfold.data import prompt
from pinfold.fronts.cli.options import OWNER, open_connection
from pinfold.fronts.cli.run_report import Report, follow_receipts, progress
from pinfold.fronts.install.server import Server
from pinfold.guard.decision import Refusal
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.result import fenced, join_lines
from pinfold.owner import inbox
from pinfold.review.describe import describe_reviews, describe_task
from pinfold.review.start_task import recent_lessons
from pinfold.review.task import Start
from pinfold.review.todos import still_open
from pinfold.runner.agent import Agent
from pinfold.runner.flow import Outcome, Setup, carry_out
from pinfold.runner.keys import Keys
from pinfold.runner.limits import Limits

_LONGEST_SUMMARY = 15_000


@dataclass(frozen=True)
class Request:
    instruction: str
    target: tuple[str, ...]
    check: tuple[str, ...]
    review: bool
    undo_on_failure: bool
    agent: str | None
    endpoint: str | None
    model: str | None
    review_model: str | None
    fallback_model: str | None
    key_env: str | None
    protocol: str
    limits: Limits
    root: str
    choice: PolicyChoice
    sandbox: str
    lock: int | None = None
    """A descriptor that an agent CLI inherits."""

    @property
    def key_name(self) -> str:
        return self.key_env or "OPENAI_API_KEY"


def run_task(request: Request) -> tuple[Report, int]:
    """The result, and the exit status."""
    connection = open_connection(request.root, request.choice)
    arguments = {
        "goal": request.instruction,
        "write": list(request.choice.flags.write) or None,
        "targets": list(request.target),
        "checks": list(request.check),
        "review": request.review or bool(request.review_model),
    }
    with noting_signals() as interrupted:
        started = connection.gate.call("task_start", arguments, OWNER)
        if started.is_error:
            return Report(summary=started.text), 1 if started.facts["code"] in ("conflict", "io_error") else 2
        report = run_started_task(request, connection, started.facts["receipt"], interrupted)
    return report, int(not report.ok)


def run_started_task(request: Request, connection: Connection, first: int, interrupted: threading.Event) -> Report:
    """Carry out the task that receipt `first` started, and clear it."""
    gate, keys = connection.gate, Keys.in_environment(request.key_name)
    (task,) = connection.review.tasks.recent(1)
    try:
        progress("run", f"task {task.id} started")
        if not (task.targets or task.checks):
            progress("run", "with no --target and no --check, only the write scope is verified")
        report = _report(connection, anyio.run(_drive, request, connection, keys, interrupted), task.id, keys)
    finally:
        if _is_active(connection, task.id) and (ended := gate.call("task_clear", {}, OWNER)).is_error:
            progress("run", f"the task is still active, until `pinfold task clear`: {ended.text}")
    # After clearing, since the agent may have narrowed the task's scope.
    if request.undo_on_failure and not report.ok:
        _undo(connection, task.start, report)
    report.receipts = list(range(first, connection.workspace.receipts.last() + 1))
    report.requests = _left_waiting(connection, first, keys)
    return report


def _background(connection: Connection) -> str:
    """What the implementer should know beside its task. The gate reads the file, so it is masked and bounded."""
    guide = None
    if os.path.lexists(connection.workspace.root.location("AGENTS.md")):
        read = connection.gate.call("read_file", {"path": "AGENTS.md"}, OWNER)
        guide = None if read.is_error else prompt("runner/agents_file", text=fenced(read.text))
    task = connection.review.require_task()
    notes = [prompt("owner_note", note=note.text) for note in task.notes]
    plan = task.plan and f"The plan:\n{fenced(task.plan)}"
    return "\n\n".join(filter(None, [plan, *notes, still_open(task), guide, recent_lessons(connection.review)]))


def _left_waiting(connection: Connection, first: int, keys: Keys) -> list[dict[str, str]]:
    receipts = connection.workspace.receipts
    made = receipts.between(first, receipts.last())
    asked = {name for receipt in made for name in (receipt.get("approval"), *receipt.get("follow_ups", ()))}
    items = [item for item in inbox.waiting(connection.workspace.root.path) if item.id in asked]
    return [{"id": item.id, "kind": item.kind, "title": keys.masked(item.title)} for item in items]


async def _drive(request: Request, connection: Connection, keys: Keys, interrupted: threading.Event) -> Outcome:
    def say(who: str, line: str) -> None:
        progress(who, keys.masked(line))

    background = _background(connection)
    async with AsyncExitStack() as resources:
        agent: Agent
        if request.endpoint:
            os.environ.pop("OPENAI_LOG", None)  # the library's own log would go round the masking
            from pinfold.runner.endpoint import Endpoint  # slow to import
            from pinfold.runner.model_agent import ModelAgent

            key = os.environ.get(request.key_name, "").strip()
            endpoint = Endpoint(request.endpoint, key, request.key_name, request.limits)
            resources.push_async_callback(endpoint.close)
            agent = ModelAgent(endpoint, request.protocol, request.limits)
        else:
            from pinfold.runner.program_agent import ProgramAgent

            agent = ProgramAgent(str(request.agent), keys, request.lock)
            watching = await resources.enter_async_context(anyio.create_task_group())
            resources.callback(watching.cancel_scope.cancel)
            watching.start_soon(follow_receipts, connection.workspace.receipts, say)
        fallback = [request.fallback_model] if request.fallback_model else []
        setup = Setup(
            agent,
            _server(request, keys),
            models=[request.model, *fallback],
            review_models=[request.review_model or request.model, *fallback],
            limits=request.limits,
            say=say,
            background=background,
        )
        return await carry_out(setup, interrupted)


def _server(request: Request, keys: Keys) -> Server:
    narrowing = request.choice.flags
    flags = [
        ("root", request.root),
        ("sandbox", request.sandbox),
        ("policy", request.choice.base),
        ("max-effect", None if narrowing.max_effect is None else narrowing.max_effect.name),
        *(("write", glob) for glob in narrowing.write),
        *(("allow", match) for match in narrowing.allow),
    ]
    server = Server.installed(*(f"--{name}={value}" for name, value in flags if value is not None))
    return server._replace(argv=keys.withheld_from(server.argv))


def _report(connection: Connection, outcome: Outcome, task_id: int, keys: Keys) -> Report:
    gate, task = connection.gate, describe_task(connection.review)
    hit = f"a limit was hit: {outcome.limit}" if outcome.limit else None
    summary = join_lines(hit, outcome.error) if outcome.error is not None else join_lines(task["summary"], hit)
    limit = outcome.limit.limit if outcome.limit else None
    report = Report(outcome.error is None, keys.masked(summary)[:_LONGEST_SUMMARY], limit=limit)
    report.usage, report.agent_failed = outcome.usage, outcome.agent_failed
    if not _is_active(connection, task_id):
        return report
    if task["state"] == "blocked":
        report.question = keys.masked(task["summary"])
    if not report.ok:  # this records the ending, and finds what has changed
        ending = {"status": "blocked" if report.question else "failed", "summary": report.question or report.summary}
        gate.call("finish_task", ending, OWNER)
    task = describe_task(connection.review)
    report.changed, report.checks = task["changed"], task["ran"]
    report.todos = task["todos"]
    if connection.review.reviews.verdicts(task_id):
        with suppress(Refusal):
            reviews = describe_reviews(connection.review, connection.rules())
            report.verdict = reviews["verdict"] or reviews["plan"]["verdict"]
            report.findings = reviews["plan"]["findings"] + reviews["findings"]
            report.screenshots = [path for lane in reviews["lanes"] for path in lane["screenshots"]]
    return report


def _undo(connection: Connection, start: Start, report: Report) -> None:
    """Newest first. The agent's own undos are undone like any change, so each step finds what it left."""
    gate, put_back, stuck = connection.gate, set[str](), set[str]()
    for number in reversed(connection.workspace.change_sets.receipts_since(start.change_set)):
        changes = connection.workspace.change_sets.of_receipt(number)
        if not changes or (connection.workspace.receipts.get(number) or {}).get("role") == "owner":
            continue
        result = gate.call("undo", {"receipt": number}, OWNER)
        put_back.update(result.facts.get("changed", []))
        if result.is_error:
            stuck.update(change.path for change in changes)
            report.summary += f"\nreceipt {number} could not be undone: {result.text.splitlines()[0]}"
    report.undone = [path for path in report.changed if path in put_back - stuck]
    report.changed = [path for path in report.changed if path not in report.undone]


def _is_active(connection: Connection, task_id: int) -> bool:
    return bool((task := connection.review.tasks.active()) and task.id == task_id)


@contextmanager
def noting_signals() -> Iterator[threading.Event]:
    """A signal only asks the run to stop, so that a second Ctrl-C can't cut the clearing up short."""
    interrupted = threading.Event()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # `nohup` still works
    before = {number: signal.signal(number, lambda *_: interrupted.set()) for number in heeded}
    try:
        yield interrupted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
