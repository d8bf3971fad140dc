"""Held changes: what is refused only for a protected or out-of-scope path is kept aside, for the owner to apply.

"Only" is tested, not assumed: the change must pass every check once those two rules are lifted. So secrets, policy
files, git's data and hooks, the level and the review gates still refuse it. Nothing here writes to the repo.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from pinfold import data
from pinfold.guard import approvals
from pinfold.guard.actions import Action, Batch, Exec, Plan, Read, Write
from pinfold.guard.call import Call
from pinfold.guard.changes import ChangeSet, changed_files, is_git_data
from pinfold.guard.decision import Code, Decision, Effect, Refusal
from pinfold.guard.paths import PathRules, lifted
from pinfold.guard.result import listing
from pinfold.store.approvals import ItemKind, Request
from pinfold.store.held import HeldChanges

if TYPE_CHECKING:
    from pinfold.guard.judge import Judgement


def may_hold(call: Call, code: Code | None) -> bool:
    return holds(call.paths, code) and not (call.in_plan or call.caller.is_owner)


def holds(paths: PathRules, code: Code | None) -> bool:
    return code in (Code.PROTECTED_PATH, Code.OUTSIDE_SCOPE) and paths.policy.approvals.hold_changes


def with_way_to_hold(denial: Decision, paths: PathRules) -> Decision:
    """For a change that can't be held as it was made, but would pass with its paths open."""
    return replace(denial, hint=data.prompt("how_to_hold")) if holds(paths, denial.code) else denial


def may_propose(action: Action) -> bool:
    """Whether a refused action can be worked out, to be held, with no effect on the repo or the network."""
    match action:
        case Write():
            return True
        case Exec(_, rating):
            return rating.effect <= Effect.EDIT
        case Batch(actions):
            return all(isinstance(part, Write | Read) for part in actions)
        case Plan(steps):  # a command would not see what the steps before it have proposed
            return all(isinstance(it, Read) or (isinstance(it, Write | Batch) and may_propose(it)) for it in steps)
        case _:
            return False


def held(
    call: Call, change_set: ChangeSet, refusal: Refusal, check: Callable[[Call, ChangeSet], "Judgement"]
) -> Refusal:
    """The refusal, with the id of its change set if that could be held. Call under the lock."""
    if not holds(call.paths, refusal.code) or call.caller.is_owner or change_set.origin.goes_back:
        return refusal
    try:
        changes = check(replace(call, paths=lifted(call.paths)), change_set).saved
        if not (files := changed_files(changes)) or any(is_git_data(change.path) for change in changes):
            return refusal
        if call.in_plan or change_set.in_place:  # it may be only a part of what was meant
            return with_way_to_hold(refusal.decision(), call.paths).refusal()
        store = HeldChanges(call.worktree.directories)
        size = store.keep_only({it.call for it in call.worktree.approvals.entries()})
        size += sum(entry.size for change in changes for entry in (change.before, change.after) if entry)
        if size > (limit := call.policy.limits.undo_bytes):
            raise Refusal(Code.TOO_LARGE, f"held changes may take {limit:,} bytes in all (limits.undo_bytes)")
        request = Request(
            what=call.mask(approvals.describe(call) if call.headline else call.tool),
            effect=Effect.EDIT.label,
            reason=call.mask(refusal.reason),
            asks=[],
            may_stand=False,
            client=call.caller.client[:100],
            kind=ItemKind.CHANGE,
            part=call.mask(f"a change to {listing(files, most=5)}"),
            role=call.policy.role,
        )
        approval = approvals.queue(call, store.save(changes), request, {})
    except Refusal as other:
        if other.code is not refusal.code:
            refusal.hint = f"{refusal.hint}\nit was not kept for the owner, because {other.reason}".strip()
        return refusal
    command = approvals.owner_command(call.worktree, "approve", approval)
    hint = data.prompt("held", id=approval, command=command)
    return Refusal(refusal.code, refusal.reason, rule=refusal.rule, hint=hint, approval=approval)
