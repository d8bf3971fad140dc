"""undo: putting back what a call changed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial

from pinfold.git.ref_lock import RefLock
from pinfold.git.repository import Git
from pinfold.guard import workflows
from pinfold.guard.actions import Revert
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change, ChangeSet, Entry, Origin, changed_files, is_any_git_data
from pinfold.guard.commit import commit
from pinfold.guard.decision import ApprovalKey, Asking, Code, Effect, Refusal
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result, listing
from pinfold.guard.root import twins
from pinfold.guard.worktree import Worktree
from pinfold.sandbox.in_place.observed import OBSERVED
from pinfold.store.change_sets import RESTORE
from pinfold.store.receipts import Receipt
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.workspace import Workspace

_UNDOS = ("undo", "undo_range")
_NEVER_THE_LAST = (*_UNDOS, RESTORE, OBSERVED)


class UndoArguments(Arguments):
    receipt: int | None = Field(default=None, ge=1, lt=2**63, description="Default: your last change not yet undone.")


class Undo(BuiltinTool[UndoArguments]):
    name = "undo"
    title = "Undo a change"
    schema = UndoArguments
    effect = Effect.EDIT
    audience = Audience.EDITORS
    destructive = True

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def prepare(self, call: Call, given: UndoArguments) -> Step:
        workspace = self._workspace
        number = given.receipt or _last_change(call)
        receipt = workspace.receipts.get(number)
        if receipt is None:
            raise Refusal(Code.NOT_FOUND, f"there is no receipt `{number}`", hint="leave it out for your last change")
        if receipt.get("role") == "owner" and not call.caller.is_owner:
            reason = f"receipt {number} is the owner's or Pinfold's own"
            raise Refusal(Code.PROTECTED_PATH, reason, hint=f"the owner can run `pinfold undo {number}`")
        if by := workspace.change_sets.undone_by(number):
            raise Refusal(Code.CONFLICT, f"receipt {number} is already undone", hint=f"undo receipt {by} to redo it")
        changes = workspace.change_sets.of_receipt(number)
        if not changes:
            reason = f"receipt {number} changed nothing that can be undone, or is too old"
            raise Refusal(Code.NOT_FOUND, reason, hint="ignored scratch and network effects are never undone")
        return Step(Revert(paths_to_decide(call, receipt, changes)), lambda: self._undo(call, receipt, changes))

    def _undo(self, call: Call, receipt: Receipt, changes: Sequence[Change]) -> Result:
        workspace, number = self._workspace, receipt["receipt"]
        origin = Origin.REDO if receipt["tool"] in _UNDOS else Origin.UNDO
        with closing(RefLock(workspace.git, partial(unless_cancelled, call))) as refs, ExitStack() as locks:
            if any(is_any_git_data(change.path) for change in changes):
                refs.share()
            locks.enter_context(workspace.lock())
            back = inverse_of(workspace, changes)
            commit(call, ChangeSet(origin, back, reverts=number))
            workspace.change_sets.mark_undone(number, call.receipt)
        changed = changed_files(back)
        text = f"undid receipt {number}: put back {listing(changed) or 'folders and git data'}"
        note = "Scratch and network effects are not undone, except as listed."
        ran = receipt["tool"] in ("run_shell", "run_plan")
        return Result(text, {"changed": changed}).with_lines(note if ran else None)


def inverse_of(workspace: Workspace, changes: Sequence[Change]) -> list[Change]:
    """From the tree as it is now to where it was before `changes`. Refuses if that would lose a later change."""
    root, renamed = workspace.root, twins(change.path for change in changes)
    inverse = [Change(it.path, root.entry(it.path, exact=it.path in renamed), it.before) for it in changes]
    pairs = zip(changes, inverse, strict=True)
    differing = [change.path for change, back in pairs if not _as_left(workspace, change, back.before)]
    parents = {change.path.rpartition("/")[0] for change in inverse if change.after} - {it.path for it in inverse}
    differing += sorted(parent for parent in parents if not os.path.isdir(root.location(parent)))
    if differing:
        hint = "undo the later changes first, or edit by hand"
        raise Refusal(Code.CONFLICT, f"{listing(differing)} changed since", hint=hint)
    if lost := [change.path for change in inverse if not _is_kept(workspace, change.after)]:
        reason = f"the earlier content of {listing(lost)} is no longer kept, or its copy is damaged"
        raise Refusal(Code.NOT_FOUND, reason, rule="limits.undo_bytes and limits.undo_days")
    return inverse


def unless_cancelled(call: Call) -> None:
    if call.caller.cancelled.is_set():
        raise Refusal(Code.CONFLICT, "the call was cancelled while it waited for a push to end")


def standing_changes(worktree: Worktree) -> Iterator[Receipt]:
    """The calls that an undo without a number may mean, newest first. Repeating it walks back, past the undos."""
    before = worktree.receipts.last() + 1
    while numbers := worktree.change_sets.not_undone(before):
        receipts = filter(None, map(worktree.receipts.get, numbers))
        yield from (receipt for receipt in receipts if receipt.get("tool") not in _NEVER_THE_LAST)
        before = numbers[-1]


def _last_change(call: Call) -> int:
    """A connection undoes its own changes, and the owner anyone's."""
    for receipt in standing_changes(call.worktree):
        number: int = receipt["receipt"]
        mine = call.caller.is_owner or receipt.get("connection") == call.principal.id
        if mine and call.worktree.change_sets.of_receipt(number):
            if receipt.get("unattributed") and not call.caller.is_owner:
                changed = listing(receipt.get("changed") or ["git's data"])
                reason = f"{changed} changed while your last command ran, and may be someone else's work"
                raise Refusal(Code.CONFLICT, reason, hint=f"if all of it is yours, undo receipt {number} by name")
            return number
    raise Refusal(Code.NOT_FOUND, "there is no change left to undo", hint="name an earlier one by its receipt")


def paths_to_decide(call: Call, receipt: Receipt, changes: Sequence[Change]) -> tuple[str, ...]:
    """Git's data goes back to a state that it had. The owner may also take back what only the owner let through."""
    if call.caller.is_owner and receipt.get("role") == "owner":
        return ()
    approved = set(map(ApprovalKey.parse, receipt.get("approved", []))) if call.caller.is_owner else set()
    changes = [change for change in changes if not call.principal.policy_file.is_put_back_by(change.inverse())]
    paths = [path for path in changed_files(changes) if ApprovalKey(Asking.PATH, path) not in approved]
    brought = workflows.may_arrive(call.paths, paths) if call.caller.is_owner else set()
    return tuple(path for path in paths if path not in brought)


def _as_left(workspace: Workspace, change: Change, now: Entry | None) -> bool:
    # Any `git status`, an editor's too, rewrites the index without changing what it holds.
    is_index = is_any_git_data(change.path) and change.path.endswith("/index")
    if change.raced and not is_index:  # someone else's edit lies between two steps of a plan
        return False
    if now == change.after:
        return True
    if Change(change.path, now, change.after).only_directories:
        return now is not None or change.before is None
    if not (is_index and now and change.after and workspace.blobs.has(change.after.digest)):
        return False
    member = f"/{change.path}".partition("/.git/")[0]
    git = Git(workspace.root.path + member) if member else workspace.git
    return index_entries(git, now) == index_entries(git, change.after)


def index_entries(git: Git, index: Entry) -> bytes:
    return git.run("ls-files", "--stage", "-v", "-z", env={"GIT_INDEX_FILE": str(index.source)})


def _is_kept(workspace: Workspace, entry: Entry | None) -> bool:
    return not (entry and entry.digest) or workspace.blobs.has(entry.digest)
