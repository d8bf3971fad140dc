"""run_shell, read_job, write_job and stop_job: starting a command, waiting for it, and reporting on it."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from pinfold.commands.facts import Facts
from pinfold.guard import recording
from pinfold.guard.actions import Bookkeeping, Exec
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import Code, Decision, Effect, Refusal, allow
from pinfold.guard.gate import decide
from pinfold.guard.holding import may_hold, may_propose, with_way_to_hold
from pinfold.guard.invocation import Invocation, Trait
from pinfold.guard.models import Field
from pinfold.guard.result import Result
from pinfold.sandbox.cell import CellSpec
from pinfold.tools.shell.facts import MachineFacts
from pinfold.tools.shell.jobs import Job, Jobs, LongText, Stop, StopReason, cancelled
from pinfold.tools.shell.reports import Reports
from pinfold.tools.shell.terminal import Terminal, require_no_grant
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.workspace import Workspace

if TYPE_CHECKING:
    from pinfold.shell.syntax import Script
    from pinfold.tools.shell.running import RunningCommand

_BACKGROUND_START_S = 1.0
_BACKGROUND_READ_S = 5.0
_PROMPT_QUIET_S, _LINE_QUIET_S = 0.15, 1.0
_POLL_S = 0.05
_PROGRESS_EVERY_S = 1.0
_HIDDEN_FROM_JOBS = (
    "note: this command worked on a copy, so background jobs saw its changes only once it had ended. "
    "Ask a server for them in a call of its own"
)


class ShellArguments(Arguments):
    command: str = Field(pattern=r"\S")
    cwd: str = Field(default="", description="A folder in the repo. Default: the root.")
    timeout_s: float | None = Field(default=None, gt=0, description="At most the policy's limit, which is the default.")
    background: bool = Field(default=False, description="For servers and watchers. Can't change tracked files.")
    interactive: bool = Field(default=False, description="Start it on a terminal, for write_job.")


class RunShell(BuiltinTool[ShellArguments]):
    name = "run_shell"
    title = "Run a command"
    schema = ShellArguments
    headline = "command"
    destructive = open_world = True

    def __init__(self, workspace: Workspace, jobs: Jobs, reports: Reports) -> None:
        self._workspace, self._jobs, self._reports = workspace, jobs, reports

    def prepare(self, call: Call, given: ShellArguments, *, is_check: bool = False) -> Step:
        """A task's check runs to its end, with a fresh home."""
        from pinfold.tools.shell.networking import may_be_proxied, with_connects
        from pinfold.tools.shell.terms import CommandTerms
        from pinfold.tools.shell.undoable import check_with_undo  # slow to import, and most verbs run no command

        workspace, root = self._workspace, self._workspace.root
        cwd = root.location(root.resolve(given.cwd)).rstrip("/") if given.cwd else root.path
        shares_loopback = workspace.tier in ("namespaces", "landlock") and self._jobs.has_background_job()
        facts = MachineFacts(workspace.context, call.paths_to_decide, workspace.tier, shares_loopback)
        checked, facts = check_with_undo(workspace, given.command, cwd, facts)
        call.terms = CommandTerms(workspace, call, given.command, cwd, facts, earlier=call.terms)
        if given.interactive and checked.script and checked.decision.answer != "deny":
            _require_no_grants(checked.script, cwd, facts)
        brings_changes = Trait.BRINGS_CHANGES in checked.traits

        def act() -> Result:
            from pinfold.tools.shell.oversight import CallOversight
            from pinfold.tools.shell.running import RunningCommand

            if not os.path.isdir(cwd):
                reason = f"the folder `{given.cwd}` does not exist"
                raise Refusal(Code.NOT_FOUND, reason, hint="leave out `cwd` for the root")
            oversight = CallOversight(workspace, call)
            # Git, the network and a proposal keep their overlay, which can discard everything.
            needs_overlay = Trait.WRITES_GIT in checked.traits or checked.decision.effect >= Effect.FETCH
            spec = CellSpec(
                call.paths,
                read_only=checked.read_only,
                ceiling=call.ceiling,
                writes_git=Trait.WRITES_GIT in checked.traits,
                brings_changes=brings_changes,
                background=given.background,
                fresh_home=is_check or call.policy.role == "reviewer",
                beside_job=shares_loopback and not (needs_overlay or call.proposal),
                relies_on_undo=facts.paths.policy.approvals.undoable == "run",
                proposal=call.proposal and with_way_to_hold(call.proposal, call.paths),
                oversight=oversight,
            )
            # A proposal must leave no trace, which takes a Linux tier and a command that ends.
            lasts = spec.background or given.interactive or spec.writes_git
            if spec.proposal and (lasts or workspace.sandbox().tier not in ("namespaces", "landlock")):
                raise spec.proposal.refusal()
            limit = call.policy.limits.timeout_s
            timeout_s = given.timeout_s if given.background else min(given.timeout_s or limit, limit)
            terminal = Terminal() if given.interactive else None
            command = RunningCommand(workspace, self._jobs, call, checked, facts, cwd, spec, timeout_s, terminal)
            if spec.background:
                self._jobs.news.append(lambda: oversight.news(command.id))
            to_the_end = is_check or call.in_plan or bool(call.proposal)
            result = self._run(call, command, checked.decision.effect, to_the_end=to_the_end)
            if result.facts.get("sandbox") == "landlock" and not (lasts or call.proposal or is_check):
                result = self._as_proposal(call, given, result)
            on_a_copy = result.facts.get("sandbox") == "namespaces" and not oversight.is_live
            was_hidden = shares_loopback and on_a_copy and result.facts.get("changed")
            return result.with_lines(_HIDDEN_FROM_JOBS if was_hidden else None)

        action = with_connects(workspace, call, Exec(given.command, checked.decision), checked, cwd, facts)
        # An approval of a host that was met while running is spent even if nothing else asks.
        return Step(action, act, may_bring_changes=brings_changes or may_be_proxied(call, checked))

    def _as_proposal(self, call: Call, given: ShellArguments, refused: Result) -> Result:
        """A closed path that showed only while the command ran, as a patch's does: try it once more, on drafts."""
        cause = refused.cause
        if not (cause and may_hold(call, cause.code)) or refused.facts.get("exit_code") is not None:
            return refused
        denial = Decision("deny", Effect.EDIT, cause.code, cause.reason, cause.rule, cause.hint)
        again = replace(call, proposal=denial, ceiling=min(call.policy.max_effect, Effect.EDIT), recorded={})
        step = self.prepare(again, given)
        if not (decide(again, step.action).allowed and may_propose(step.action)):
            return refused
        result = step.act()
        if result.facts.get("code") != cause.code:
            return refused
        return replace(refused, cause=result.cause).with_facts(approval=result.facts.get("approval"))

    def _run(self, call: Call, command: "RunningCommand", effect: Effect, *, to_the_end: bool) -> Result:
        self._jobs.add(command, call.policy)
        command.start()
        wait_s = _BACKGROUND_START_S if command.background else call.policy.limits.wait_s
        if command.terminal:
            _wait_for_prompt(call, command, 0)
        else:
            _wait(call, command, math.inf if to_the_end else wait_s)
        if call.caller.cancelled.is_set():
            command.stop(cancelled())
            command.done.wait()

        def record(ending: Result) -> None:
            ending = ending.with_facts(stopped=command.stop_reason is StopReason.REQUESTED or None)
            recording.finish(call.worktree, call.receipt, call, effect, ending)

        if command.detach(record):
            return replace(self._reports.so_far(call, command, 0), pending=True)
        result = self._reports.final(call, command, 0)
        if "job" not in result.facts:
            self._jobs.release(command)
        return result


class JobArguments(Arguments):
    job: int


class ReadJobArguments(JobArguments):
    offset: int | None = Field(default=None, ge=0, description="In bytes. Default: where the last read ended.")


class ReadJob(BuiltinTool[ReadJobArguments]):
    name = "read_job"
    title = "Read a job's output"
    schema = ReadJobArguments
    read_only = True

    def __init__(self, jobs: Jobs, reports: Reports) -> None:
        self._jobs, self._reports = jobs, reports

    def prepare(self, call: Call, given: ReadJobArguments) -> Step:
        job = self._jobs.get(given.job)
        return Step(Bookkeeping(), lambda: self._read(call, job, given.offset))

    def _read(self, call: Call, job: Job, offset: int | None) -> Result:
        reports, wait_s = self._reports, call.policy.limits.wait_s
        if isinstance(job, LongText):
            return reports.page(call, job, job.read_up_to if offset is None else offset)
        if offset is not None and (job.done.is_set() or offset < job.output.size):
            return reports.page(call, job, offset)
        start = job.read_up_to if offset is None else min(offset, job.output.size)
        if job.terminal:
            _wait_for_prompt(call, job, start)
        elif job.background:
            _wait(call, job, min(wait_s, _BACKGROUND_READ_S), lambda: job.output.size > start)
        else:
            _wait(call, job, wait_s)
        return reports.final(call, job, start) if job.done.is_set() else reports.so_far(call, job, start)


class WriteJobArguments(JobArguments):
    input: str = ""
    close: bool = False


class WriteJob(BuiltinTool[WriteJobArguments]):
    name = "write_job"
    title = "Type into a job"
    schema = WriteJobArguments
    destructive = True

    def __init__(self, jobs: Jobs, reports: Reports) -> None:
        self._jobs, self._reports = jobs, reports

    def prepare(self, call: Call, given: WriteJobArguments) -> Step:
        job = self._jobs.get(given.job)
        if not (terminal := job.terminal):
            hint = "start the command with `interactive: true`"
            raise Refusal(Code.INVALID_ARGUMENTS, f"job {job.id} takes no input", hint=hint)
        # The job was rated as a whole when it started, and its receipt has its level and its changes.
        return Step(Exec(given.input, allow(Effect.OBSERVE)), lambda: self._write(call, job, terminal, given))

    def _write(self, call: Call, job: Job, terminal: Terminal, given: WriteJobArguments) -> Result:
        reports, start, answered_from = self._reports, job.read_up_to, job.output.size
        if job.done.is_set():
            return reports.final(call, job, start).with_lines("note: the job had ended, so it did not get this input")
        terminal.send(given.input, close=given.close)
        if given.close:
            _wait(call, job, min(call.policy.limits.wait_s, _BACKGROUND_READ_S))
        else:
            _wait_for_prompt(call, job, answered_from)
        return reports.final(call, job, start) if job.done.is_set() else reports.so_far(call, job, start)


class StopJob(BuiltinTool[JobArguments]):
    name = "stop_job"
    title = "Stop a job"
    schema = JobArguments
    destructive = idempotent = True

    def __init__(self, jobs: Jobs, reports: Reports) -> None:
        self._jobs, self._reports = jobs, reports

    def prepare(self, call: Call, given: JobArguments) -> Step:
        job = self._jobs.get(given.job)
        return Step(Bookkeeping(), lambda: self._stop(call, job))

    def _stop(self, call: Call, job: Job) -> Result:
        job.stop(Stop(Refusal(Code.TIMED_OUT, "the job was stopped"), StopReason.REQUESTED))
        job.done.wait()
        if job.stop_reason is StopReason.REQUESTED:
            return self._reports.stopped(call, job)
        return self._reports.final(call, job, job.read_up_to)


def _require_no_grants(script: "Script", cwd: str, facts: Facts) -> None:
    """Refuse now what the host would refuse later, so that nobody is asked in vain."""
    from pinfold.shell.analyze.analyzer import analyze
    from pinfold.shell.analyze.check import rule_on

    for part in analyze(script, cwd, facts.variables):
        if isinstance(part, Invocation):
            require_no_grant(str(part.argv[0]), rule_on(part, facts))


def _wait_for_prompt(call: Call, job: Job, start: int) -> None:
    """Until output past `start` has paused. An unfinished line is likely a prompt, so it needs less of a pause."""
    size, since = start, time.monotonic()

    def has_paused() -> bool:
        nonlocal size, since
        if job.output.size != size:
            size, since = job.output.size, time.monotonic()
        if size == start:
            return False
        return time.monotonic() - since > (
            _LINE_QUIET_S if job.output.read(size - 1, size) == b"\n" else _PROMPT_QUIET_S
        )

    _wait(call, job, min(call.policy.limits.wait_s, _BACKGROUND_READ_S), has_paused)


def _wait(call: Call, job: Job, seconds: float, enough: Callable[[], bool] = lambda: False) -> None:
    start = reported = time.monotonic()
    while not (enough() or job.done.wait(_POLL_S) or call.caller.cancelled.is_set()):
        if (now := time.monotonic()) - start >= seconds or (seconds < math.inf and now >= call.caller.waits_until):
            return
        if now - reported >= _PROGRESS_EVERY_S:
            reported = now
            call.caller.progress(f"running, with {job.output.size:,} bytes of output")
