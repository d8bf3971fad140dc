"""undo_range: the owner takes back a range of receipts as one change set, so all of it or nothing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial

from pinfold.git.ref_lock import RefLock
from pinfold.git.repository import Git
from pinfold.guard.actions import Revert
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change, ChangeSet, Entry, Origin, changed_files, is_any_git_data
from pinfold.guard.commit import commit
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result, listing
from pinfold.store.receipts import Mark
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.tools.undo import index_entries, inverse_of, paths_to_decide, unless_cancelled
from pinfold.workspace import Workspace

# What git knows of a remote stays true, and an editor's own fetches keep changing it.
_ABOUT_REMOTES = re.compile(r"(^|/)\.git/((worktrees/[^/]+/)?FETCH_HEAD$|(logs/)?refs/remotes(/|$))")


class RangeArguments(Arguments):
    first: int = Field(ge=1, lt=2**63)
    last: int = Field(ge=0, lt=2**63)


class UndoRange(BuiltinTool[RangeArguments]):
    name = "undo_range"
    schema = RangeArguments
    effect = Effect.EDIT
    audience = Audience.OWNER

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def prepare(self, call: Call, given: RangeArguments) -> Step:
        workspace, first, last = self._workspace, given.first, given.last
        if forgotten := last_forgotten(workspace, first, last):
            reason = f"the changes of receipts up to {forgotten} are no longer kept"
            raise Refusal(Code.NOT_FOUND, reason, rule="limits.undo_days", hint=f"use --since {forgotten + 1}")
        changes = [it for it in workspace.change_sets.between(first, last) if not _ABOUT_REMOTES.search(it.path)]
        if not changes:
            hint = "ignored scratch and network effects are never undone"
            raise Refusal(Code.NOT_FOUND, "there is no change left to undo in that range", hint=hint)
        return Step(Revert(_closed_paths(call, given, changes)), lambda: self._undo(call, given, changes))

    def _undo(self, call: Call, given: RangeArguments, changes: Sequence[Change]) -> Result:
        workspace, first, last = self._workspace, given.first, given.last
        with closing(RefLock(workspace.git, partial(unless_cancelled, call))) as refs, ExitStack() as locks:
            if any(is_any_git_data(change.path) for change in changes):
                refs.share()
            locks.enter_context(workspace.lock())
            _require_nobody_staged(workspace, given, changes)
            # Most of what commands do to scratch is not recorded, and must not keep the rest from being put back.
            scratch = (change for change in changes if call.paths.is_scratch(change.path))
            left = {it.path for it in scratch if workspace.root.entry(it.path) != it.after or it.raced}
            _require_nobody_edited(workspace, given, {it.path for it in changes if it.raced} - left)
            back = inverse_of(workspace, [change for change in changes if change.path not in left])
            commit(call, ChangeSet(Origin.UNDO, back, reverts=first, reverts_up_to=last))
            workspace.change_sets.mark_range_undone(first, last, call.receipt)
        changed = changed_files(back)
        text = f"undid receipts {first} to {last}: put back {listing(changed) or 'folders and git data'}"
        return Result(text, {"changed": changed}).with_lines(
            f"scratch that has changed since stays as it is: {listing(sorted(left))}" if left else None,
            f"Scratch and network effects are not undone, except as listed. `pinfold undo {call.receipt}` redoes it.",
        )


def last_forgotten(workspace: Workspace, first: int, last: int) -> int:
    """The last receipt of the range whose changes have been pruned, or 0."""
    older = workspace.receipts.outcomes(Mark.CHANGED, first, min(last, workspace.change_sets.oldest_receipt() - 1))
    return int(next(older, {"receipt": 0})["receipt"])


def _closed_paths(call: Call, given: RangeArguments, changes: Sequence[Change]) -> tuple[str, ...]:
    """The paths that may not be written, and that an undo of their own receipt would not excuse either."""
    closed = {path for path in changed_files(changes) if not call.paths.decide_write(path).allowed}
    by_receipt = defaultdict(list)
    for number, change in call.worktree.change_sets.steps(given.first, given.last, closed) if closed else ():
        by_receipt[number].append(change)
    each = (paths_to_decide(call, call.worktree.receipts.get(number) or {}, own) for number, own in by_receipt.items())
    return tuple(dict.fromkeys(path for paths in each for path in paths))


def _require_nobody_edited(workspace: Workspace, given: RangeArguments, raced: set[str]) -> None:
    """`inverse_of` would refuse too, but can't say from where on the range can be taken back."""
    files = {path for path in raced if not is_any_git_data(path)}
    reached: dict[str, Entry | None] = {}
    gaps: dict[str, int] = {}
    for number, change in workspace.change_sets.steps(given.first, given.last, files) if files else ():
        if reached.get(change.path, change.before) != change.before:
            gaps[change.path] = number
        reached[change.path] = change.after
    if gaps:
        number = max(gaps.values())
        reason = f"someone else changed {listing(sorted(gaps))} before receipt {number}, and that would be lost"
        raise Refusal(Code.CONFLICT, reason, hint=f"use --since {number}")


def _require_nobody_staged(workspace: Workspace, given: RangeArguments, changes: Sequence[Change]) -> None:
    """Any `git status` rewrites the index between two calls. Somebody's `git add` there would be lost."""
    indexes = {it.path for it in changes if it.raced and is_any_git_data(it.path) and it.path.endswith("/index")}
    reached: dict[str, Entry | None] = {}
    for number, change in workspace.change_sets.steps(given.first, given.last, indexes) if indexes else ():
        left, found = reached.get(change.path, change.before), change.before
        reached[change.path] = change.after
        member = f"/{change.path}".partition("/.git/")[0]
        git = Git(workspace.root.path + member) if member else workspace.git
        if left != found and not (left and found and index_entries(git, left) == index_entries(git, found)):
            reason = f"someone else staged changes before receipt {number}, and they would be lost"
            raise Refusal(Code.CONFLICT, reason, hint=f"use --since {number}")
