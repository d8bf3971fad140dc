"""The gate. Every call passes it, whichever front it came through.

    authorize                                              act           complete
    policy -> tool -> action -> decide -> approval -> intent | the tool | outcome -> result

1. The policy is read anew, so an edit to it holds from the next call.
2. The tool validates the arguments, and names what it means to do as an `Action`. It decides nothing.
3. `decide` holds the action against the policy, then against the features' checks: allow, ask or deny.
4. An "ask" becomes "allow" only by spending a person's approval. Without one, a request is queued.
5. The intent is stored in a receipt. If it can't be stored, the call doesn't run.
6. The tool acts. What only shows now, such as a program that a script computes, passes `admit`. What it changes in
   the repo passes `commit`. Neither can ask a person: a call gets no more than it was given before its start.
   A call that is denied only for a path may act as a proposal, of which `commit` keeps nothing: see `holding`.
7. The outcome is stored, and the result goes back.

`authorize` and `complete` are apart so that the act in between can be somebody else's. `check` stops after step 3.
Any exception on the way, a bug included, ends as a refusal.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, assert_never

from pinfold import data
from pinfold.guard import approvals, holding, recording
from pinfold.guard.actions import Action, Batch, Bookkeeping, Connect, Exec, Forward, Outside, Plan, Read, Revert, Write
from pinfold.guard.call import Call, Caller, Checks, Principal, Step
from pinfold.guard.decision import Code, Decision, Effect, Refusal, allow, deny, refusal_for, strictest
from pinfold.guard.paths import beyond_scratch
from pinfold.guard.reach import decide_connect
from pinfold.guard.registry import Registry
from pinfold.guard.result import Result
from pinfold.guard.worktree import Worktree


class Ticket(NamedTuple):
    """A call that has been decided, and whose intent is stored."""

    receipt: int
    decision: Decision
    call: Call | None
    """None if there was no policy to decide under."""
    step: Step | None
    """None if the call named no valid action."""

    def act(self) -> Result:
        """Carry the call out if it is allowed. Otherwise refuse, with a question if a person can allow it."""
        try:
            if self.call and self.step:
                return self.step.act() if self.decision.allowed else approvals.refuse(self.call, self.decision)
        except Exception as error:
            return Result.of_error(error)
        return Result.of_refusal(self.decision)


class Gate:
    def __init__(self, worktree: Worktree, principal: Principal, tools: Registry, checks: Checks) -> None:
        self._worktree, self._principal, self._tools, self._checks = worktree, principal, tools, checks

    def with_tools(self, tools: Registry) -> "Gate":
        """The same gate for tools that aren't the connection's, such as a client's own."""
        return Gate(self._worktree, self._principal, tools, self._checks)

    def continue_as(self, principal: str) -> None:
        """For a front that is a new process at each call: its standing approvals are those kept under this id."""
        self._principal.id = principal

    def call(self, tool: str, arguments: dict[str, Any], caller: Caller) -> Result:
        try:
            ticket = self.authorize(tool, arguments, caller)
        except Exception as error:
            return Result.of_error(error)
        return self.carry_out(ticket)

    def carry_out(self, ticket: Ticket) -> Result:
        """After `MustWait`, it can be called again with the same ticket."""
        return self.complete(ticket, self._propose(ticket) or ticket.act())

    def check(self, tool: str, arguments: dict[str, Any]) -> Decision:
        """The live decision, with nothing done or recorded."""
        return self._decide(tool, arguments, Caller("check"))[2]

    def authorize(self, tool: str, arguments: dict[str, Any], caller: Caller) -> Ticket:
        """Raises if the intent can't be stored."""
        call, step, decision = self._decide(tool, arguments, caller)
        if call:
            decision = approvals.consider(call, decision, bool(step and step.may_bring_changes))
        receipt = self._worktree.receipts.begin(recording.intent(self._principal, caller, call, tool, decision))
        caller.began = (receipt, decision.effect)
        if call:
            call.receipt, call.ceiling = receipt, max(call.policy.max_effect, decision.effect)
        return Ticket(receipt, decision, call, step)

    def resume(self, receipt: int, tool: str, effect: Effect, caller: Caller) -> Ticket:
        """The ticket of a call that was allowed at `effect`, perhaps in another process, under the rules of now."""
        self._checks.secrets.begin_call()
        rules = self._principal.rules()
        call = Call(self._worktree, self._principal, self._checks, caller, rules, tool, {}, receipt, ceiling=effect)
        return Ticket(receipt, allow(effect), call, None)

    def complete(self, ticket: Ticket, result: Result) -> Result:
        call = ticket.call
        result = recording.finish(self._worktree, ticket.receipt, call, ticket.decision.effect, result)
        # A question for a person may never reach the model, so the owner's notes wait for the next result.
        if call and not (call.caller.is_owner or call.caller.for_agent or call.caller.is_detached or result.question):
            return self.with_notes(result)
        return result

    def with_notes(self, result: Result) -> Result:
        """The result with what the owner has said since the last one. For a result that the model is sure to get."""
        with suppress(Refusal):
            notes = [*self._checks.tasks.unread_notes(), *approvals.unread_messages(self._worktree, self._principal)]
            return result.with_lines(*(data.prompt("owner_note", note=note) for note in notes))
        return result

    def _propose(self, ticket: Ticket) -> Result | None:
        """What became of a denied call as a proposal, if it could be one."""
        if not (ticket.call and holding.may_hold(ticket.call, ticket.decision.code)):
            return None
        call = replace(ticket.call, proposal=ticket.decision, ceiling=min(ticket.call.policy.max_effect, Effect.EDIT))
        step, decision = self._prepare(call)
        if not (step and decision.allowed and holding.may_propose(step.action)):
            is_for_its_paths = decision.answer != "deny" and call.policy.max_effect >= Effect.EDIT
            return (
                Result.of_refusal(holding.with_way_to_hold(ticket.decision, call.paths)) if is_for_its_paths else None
            )
        result = Ticket(ticket.receipt, decision, call, step).act()
        return result if result.is_error else None

    def _decide(
        self, tool: str, arguments: dict[str, Any], caller: Caller
    ) -> tuple[Call | None, Step | None, Decision]:
        try:
            self._checks.secrets.begin_call()
            call = Call(self._worktree, self._principal, self._checks, caller, self._principal.rules(), tool, arguments)
        except Exception as error:
            return None, None, refusal_for(error).decision(self._tools.least_effect(tool))
        step, decision = self._prepare(call)
        # Only to give a hint: would the repo's own policy let this through, if the owner trusted it?
        if not decision.allowed and (if_trusted := call.policy.if_trusted):
            lifted = self._prepare(replace(call, paths=replace(call.paths, policy=if_trusted)))[1]
            if lifted.allowed or (lifted.answer, decision.answer) == ("ask", "deny"):
                decision = approvals.with_trust_hint(decision, self._worktree)
        return call, step, decision

    def _prepare(self, call: Call) -> tuple[Step | None, Decision]:
        try:
            tool = self._tools.find(call)
            call.headline = tool.headline
            step = tool.prepare(call, tool.parse(call.arguments))
            return step, decide(call, step.action)
        except Exception as error:
            return None, refusal_for(error).decision(self._tools.least_effect(call.tool))


def decide(call: Call, action: Action) -> Decision:
    """The policy's decision, made stricter by the features' checks. A check may also raise a Refusal."""
    decision = _by_policy(call, action)
    if decision.answer == "deny":
        return decision
    return strictest([decision, *(check(call, action) for check in call.checks.before_call)])


def decide_step(call: Call, action: Action) -> Decision:
    """As `decide`, for a step of a plan, which must be one that can be put back."""
    decision = decide(call, action)
    if decision.answer != "deny" and decision.effect > Effect.EDIT:
        return _beyond_a_plan(decision.effect).decision(decision.effect)
    return decision


def admit(call: Call, decision: Decision) -> None:
    """Raise unless a running call may do a thing that has just been decided on."""
    if decision.answer == "deny":
        raise decision.refusal()
    if not decision.asks <= call.approved:
        hint = "this showed only while the command ran; write that part out in full, so that the owner can be asked"
        raise Refusal(Code.APPROVAL_REQUIRED, decision.reason, rule=decision.rule, hint=hint)
    if call.in_plan and decision.effect > Effect.EDIT:
        raise _beyond_a_plan(decision.effect)


def _by_policy(call: Call, action: Action) -> Decision:
    paths = call.paths_to_decide
    match action:
        case Read(path, is_directory):
            return _unless_secret(call, path, paths.decide_read(path, directory=is_directory))
        case Write(path, given, tool):
            may_write = _unless_secret(call, path, paths.decide_write(path or "."))
            decision = strictest([may_write, call.policy.decide_effect(Effect.EDIT, tool)])
            if decision.answer != "deny":
                call.worktree.root.require_file_name(given, path)
            return decision
        case Outside(_, writes, tool):
            return call.policy.decide_effect(Effect.COMPUTE if writes else Effect.OBSERVE, tool)
        case Exec(_, rating):
            return rating
        case Connect():
            return decide_connect(call.policy, action)
        case Forward(tool, level):
            return call.policy.decide_effect(level, tool)
        case Revert(written):
            may_write_each = map(paths.decide_write, beyond_scratch(written, paths))
            return strictest([call.policy.decide_effect(Effect.EDIT, "undo"), *may_write_each])
        case Bookkeeping():
            return allow(Effect.OBSERVE)
        case Batch(actions):
            return strictest(decide(call, part) for part in actions)
        case Plan(steps):
            return strictest(_decide_numbered(call, number, step) for number, step in enumerate(steps, 1))
        case _:
            assert_never(action)


def _unless_secret(call: Call, path: str, decision: Decision) -> Decision:
    """A secret's hard links are the secret too, and so is the target of a symlink with a secret's name."""
    if decision.allowed and call.checks.secrets.is_secret_file(path, call.paths):
        hint = "work without its content, or ask the owner for what you need"
        return deny(Effect.OBSERVE, Code.SECRET_PATH, f"`{path}` is a secret under another name", "paths.secrets", hint)
    return decision


def _decide_numbered(call: Call, number: int, step: Action | Refusal) -> Decision:
    try:
        decision = step.decision() if isinstance(step, Refusal) else decide_step(call, step)
    except Refusal as refusal:
        decision = refusal.decision()
    return decision if decision.allowed else replace(decision, reason=f"step {number}: {decision.reason}")


def _beyond_a_plan(effect: Effect) -> Refusal:
    reason = f"a step at {effect.label} can't be put back"
    return Refusal(Code.EFFECT_TOO_HIGH, reason, rule="a plan stops at E2", hint="run it by itself, with run_shell")
