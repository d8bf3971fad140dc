"""What goes into a call's receipt."""

import math
import re
from dataclasses import replace
from typing import Any

from pinfold.guard.call import Call, Caller, Principal
from pinfold.guard.decision import Decision, Effect, Refusal
from pinfold.guard.result import Result
from pinfold.guard.worktree import Worktree
from pinfold.store.receipts import Receipt

_LONGEST_TEXT = 2_000
_LONGEST_COMMAND = 20_000
_LONGEST_CAUSE = 20_000
_MOST_ITEMS = 100
_DEEPEST = 4
_PLAIN_NAME = re.compile(r"[a-z]{1,11}(_[a-z]{1,8}){0,2}")


def intent(principal: Principal, caller: Caller, call: Call | None, tool: str, decision: Decision) -> Receipt:
    fields: Receipt = {
        "client": caller.client[:100],
        "connection": principal.id,
        "role": "owner" if caller.is_owner else principal.role,
        # Without a policy there is no knowing what to mask, so the agent's text is not kept.
        "tool": _name(tool, call),
        "arguments": _bounded(call.arguments, call, _DEEPEST) if call else {},
        "decision": decision.answer,
        "rule": _bounded(decision.rule, call, 0) if call else "",
        "effect": decision.effect.name,
        "policy": call.policy.digest if call else None,
    }
    if call and call.approved:
        fields["approved"] = [_bounded(key, call, 0) for key in sorted(map(str, call.approved))]
    return fields


def finish(worktree: Worktree, receipt: int, call: Call | None, effect: Effect, result: Result) -> Result:
    """Store the outcome, unless the call goes on as a job, and complete the result."""
    result = replace(result, facts={"outcome": "ok", "effect": effect.name, **result.facts, "receipt": receipt})
    if call:
        call.checks.tasks.note_result(result)
        result = _masked_failure(call, result)
        for watch in call.checks.after_call:
            watch(call, result)
    if result.pending:
        return result
    outcome = {key: value for key, value in result.facts.items() if key not in ("receipt", "next")}
    outcome |= call.recorded if call else {}
    if result.outcome == "running":  # a look at a job that runs has itself ended
        outcome["outcome"] = "ok"
    if cause := result.cause:
        outcome["reason"] = cause.reason.partition("\n")[0][:_LONGEST_TEXT]
        outcome |= {"rule": cause.rule} if cause.rule else {}
    try:
        worktree.receipts.finish(receipt, outcome)
    except Refusal as refusal:
        return result.with_lines(f"note: the outcome is missing from receipt {receipt}: {refusal.reason}")
    return result


def _masked_failure(call: Call, result: Result) -> Result:
    """A refusal quotes what it refuses, which may be a credential."""
    if not (cause := result.cause):
        return result
    reason, rule, hint = (_shortened(call.mask(text)) for text in (cause.reason, cause.rule, cause.hint))
    return replace(result, cause=cause._replace(reason=reason, rule=rule, hint=hint), body=call.mask(result.body))


def _shortened(text: str) -> str:
    """Only a quoted argument makes a cause this long, and what is wrong with it is said at one of the ends."""
    return text if len(text) <= _LONGEST_CAUSE else f"{text[:200]}… ({len(text):,} characters) …{text[-200:]}"


def _name(name: str, call: Call | None) -> str:
    """The agent names tools and arguments too. The real names are short words, which no credential is."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return str(_bounded(name, call, 0, 100)) if call else "…"


def _bounded(value: Any, call: Call, depth: int, longest: int = _LONGEST_TEXT) -> Any:
    if isinstance(value, str):
        # Mask past the cut, or the start of a credential that lies across it would stay.
        masked = call.mask(value[: longest + _LONGEST_TEXT])
        return masked if len(value) <= longest else f"{masked[:longest]}… ({len(value):,} characters)"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if not isinstance(value, dict | list):
        return value
    if depth == 0:
        return "…"
    if isinstance(value, list):
        return [_bounded(item, call, depth - 1) for item in value[:_MOST_ITEMS]]
    return {
        _name(key, call): _bounded(item, call, depth - 1, _LONGEST_COMMAND if key == "command" else _LONGEST_TEXT)
        for key, item in list(value.items())[:_MOST_ITEMS]
    }
