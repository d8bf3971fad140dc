"""run_plan: several steps, all or nothing."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pinfold.guard.actions import Action, Plan, Read
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change, ChangeSet, Origin, changed_files
from pinfold.guard.commit import commit
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.gate import decide_step
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience, Tool
from pinfold.guard.result import Cause, Result, join_lines, listing
from pinfold.tools import images
from pinfold.tools.shell.jobs import cancelled
from pinfold.tools.shell.run_shell import ShellArguments
from pinfold.tools.text.paging import PAGE_BYTES, has_more_lines
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.tools.undo import inverse_of
from pinfold.workspace import Workspace

_ROOM_FOR_A_HEADING = 100
_MOST_BLOCK_CHARS = images.MOST_BYTES * 4 // 3  # one image of the largest size, in base64


class PlanArguments(Arguments):
    steps: list[dict[str, Any]] = Field(min_length=1, max_length=50)


class RunPlan(BuiltinTool[PlanArguments]):
    name = "run_plan"
    title = "Run steps, all or nothing"
    schema = PlanArguments
    audience = Audience.EDITORS
    destructive = True

    def __init__(self, workspace: Workspace, step_tools: Iterable[Tool[Any]]) -> None:
        self._workspace, self._tools = workspace, {tool.name: tool for tool in step_tools}

    def input_schema(self) -> dict[str, Any]:
        properties: dict[str, Any] = {"tool": {"type": "string", "enum": list(self._tools)}}
        for tool in self._tools.values():
            properties |= {name: {"type": part["type"]} for name, part in tool.input_schema()["properties"].items()}
        del properties["background"], properties["interactive"]
        step = {"type": "object", "properties": properties, "required": ["tool"]}
        return {"type": "object", "properties": {"steps": {"type": "array", "items": step}}, "required": ["steps"]}

    def prepare(self, call: Call, given: PlanArguments) -> Step:
        actions: list[Action | Refusal] = []
        brings = False
        for written in given.steps:
            try:
                step = self._prepare_step(call, written)
            except Refusal as refusal:
                actions.append(refusal)
            else:
                actions.append(step.action)
                brings |= step.may_bring_changes
        run = self._propose if call.proposal else self._run
        return Step(Plan(tuple(actions)), lambda: run(call, given.steps), brings)

    def _prepare_step(self, call: Call, written: dict[str, Any]) -> Step:
        name = str(written.get("tool"))
        if not (tool := self._tools.get(name)):
            hint = f"give each step a `tool`, one of {', '.join(self._tools)}"
            raise Refusal(Code.INVALID_ARGUMENTS, f"`tool` can't be `{name}`", hint=hint)
        given = tool.parse({key: value for key, value in written.items() if key != "tool"})
        if isinstance(given, ShellArguments) and (given.background or given.interactive):
            reason = f"`{'background' if given.background else 'interactive'}` is not for plans"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="start the job with run_shell")
        return tool.prepare(call, given)

    def _propose(self, call: Call, steps: list[dict[str, Any]]) -> Result:
        """Work file steps out in memory, so that `commit` can hold them as one change."""
        drafts: dict[str, Change] = {}
        principal = copy.copy(call.principal)
        principal.seen = dict(principal.seen)
        for number, written in enumerate(steps, 1):
            try:
                drafting = replace(call, principal=principal, drafts=drafts)
                step = self._prepare_step(drafting, written)
                if not (decision := decide_step(drafting, step.action)).allowed:
                    raise decision.refusal()
                if not isinstance(step.action, Read):
                    step.act()
            except Refusal as refusal:
                return _failure(f"step {number} ({written['tool']})", Result.of_error(refusal)).with_facts(step=number)
            # Its own edit doesn't make a later step's view stale.
            principal.seen = {path: digest for path, digest in principal.seen.items() if path not in drafts}
        with self._workspace.lock():
            changes = [drafts[path] for path in sorted(drafts) if drafts[path].before != drafts[path].after]
            commit(call, ChangeSet(Origin.EDIT, changes))
        raise AssertionError("`commit` keeps no proposal")

    def _run(self, call: Call, steps: list[dict[str, Any]]) -> Result:
        texts: list[tuple[str, str]] = []
        blocks: list[dict[str, Any]] = []
        observed: set[str] = set()
        for number, written in enumerate(steps, 1):
            before = self._workspace.change_sets.latest().id
            title, result = f"step {number} ({written['tool']})", self._run_step(call, written)
            if result.facts.get("unattributed"):
                observed |= {change.path for change in self._workspace.change_sets.since(before)}
            if result.is_error or result.facts.get("exit_code"):
                return self._roll_back(call, _failure(title, result).with_facts(step=number), observed)
            if sum(len(block.get("data", "")) for block in (*blocks, *result.blocks)) > _MOST_BLOCK_CHARS:
                result = replace(result, blocks=()).with_lines("[no room for the image; run this step alone]")
            blocks += result.blocks
            texts.append((f"{title}:", result.text))
        # The steps share one page.
        page = min(call.policy.limits.output_chars, PAGE_BYTES)
        share = max(page // len(steps) - _ROOM_FOR_A_HEADING, _ROOM_FOR_A_HEADING)
        fits = sum(len(f"{title}\n{text}\n".encode(errors="replace")) for title, text in texts) <= page
        if not fits:
            texts = [(title, _shortened(text, share)) for title, text in texts]
        if (lines := call.caller.page_lines) and has_more_lines(_joined(texts), lines):
            texts = [(title, _fewer_lines(text, max(lines // len(steps) - 2, 1))) for title, text in texts]
        kept = self._workspace.change_sets.of_receipt(call.receipt)
        result = Result(_joined(texts), blocks=tuple(blocks)).with_facts(unattributed=bool(observed) or None)
        return result.with_facts(changed=changed_files(kept), effect=Effect.EDIT.name if kept else None)

    def _run_step(self, call: Call, written: dict[str, Any]) -> Result:
        try:
            if call.caller.cancelled.is_set():
                raise cancelled().refusal
            # An earlier step can change what this one means, say by making its path a symlink. So decide again.
            now = replace(call, paths=call.principal.rules(), in_plan=True)
            step = self._prepare_step(now, written)
            decision = decide_step(now, step.action)
            if decision.answer == "deny" or not decision.asks <= call.approved:
                raise decision.refusal()
            return step.act()
        except Exception as error:
            return Result.of_error(error)

    def _roll_back(self, call: Call, failure: Result, observed: set[str]) -> Result:
        """`observed` holds what changed while a command ran, in a tier that can't tell whose work that is."""
        workspace = self._workspace
        with workspace.lock():
            # What commands do to scratch is not recorded, and must not keep the rest from being put back.
            changes = [
                change
                for change in workspace.change_sets.of_receipt(call.receipt)
                if change.path not in observed
                and (not call.paths.is_scratch(change.path) or workspace.root.entry(change.path) == change.after)
            ]
            try:
                commit(call, ChangeSet(Origin.ROLLBACK, inverse_of(workspace, changes), reverts=call.receipt))
            except Refusal as refusal:
                note = f"The plan's changes could NOT be put back: {refusal.reason}."
                stuck = replace(failure, question=None).with_lines(note)
                return stuck.with_facts(code=str(Code.CONFLICT), changed=changed_files(changes))
        left = f"left in place, since it changed while a command ran: {listing(sorted(observed))}" if observed else None
        return failure.with_lines("The plan's changes were put back, and no later step ran.", left)


def _failure(title: str, result: Result) -> Result:
    cause = Cause(None, f"{title} exited non-zero:")
    if result.cause:
        cause = result.cause._replace(reason=f"{title}: {result.cause.reason}")
    failure = replace(Result.of_cause(cause), body=result.body, question=result.question)
    return failure.with_facts(**{key: result.facts.get(key) for key in ("exit_code", "sandbox", "approval")})


def _joined(texts: list[tuple[str, str]]) -> str:
    return join_lines(*(join_lines(title, text) for title, text in texts))


def _fewer_lines(text: str, most: int) -> str:
    lines = text.removesuffix("\n").split("\n")
    if len(lines) <= most + 1:
        return text
    head, tail = lines[: most // 2], lines[most // 2 - most :]
    return "\n".join([*head, f"[{len(lines) - most:,} lines cut; run this step alone for all]", *tail])


def _shortened(text: str, most: int) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) <= most:
        return text
    head, tail = (part.decode(errors="ignore") for part in (encoded[: most // 2], encoded[-most // 2 :]))
    return f"{head}\n[{len(encoded) - most:,} bytes cut; run this step alone for all]\n{tail}"
