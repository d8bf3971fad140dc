"""The commit. Every change to the repo is kept here or not at all, whether an edit, a command or an undo made it.

    classify -> races -> the features' checks -> save the old contents -> journal -> write

A tool takes the worktree's lock and hands over a `ChangeSet`. It chooses no check: all of them get every change set,
and each says for itself which origins it has no business with.

1. `judge.classify` sorts new content by path: kept, dropped (scratch that may not be kept), or a violation. One
   violation refuses the whole set. An undo brings no new content, so it must match what the journal recorded.
2. A path that someone else changed while a command ran is a conflict, and their version stays. So is one
   that a running command has changed in place.
3. `ChangeChecks.before_commit` runs in order: secrets, git, then the task's and the reviews' gates.
4. The journal saves what is replaced, takes git's own locks, and swaps each file in only if nobody else has touched
   it. A directory that comes or goes whole is one rename. A crash is rolled back whole.

A set that is refused only for its paths may be kept aside for the owner: see `holding`.

A push or an upload can't be rolled back. So before a program gets the network, `check_egress` runs steps 1 to 3 on
what its command has changed so far, and then the checks on what the program is about to send.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from pinfold.guard import holding, workflows
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.changes import Change, ChangeSet, Origin, changed_files
from pinfold.guard.decision import ApprovalKey, Asking, Code, Decision, Refusal
from pinfold.guard.faults import violation, write_fault
from pinfold.guard.judge import Judgement, Rescue, classify, worth_saving
from pinfold.guard.paths import PathRules, beyond_scratch
from pinfold.guard.result import listing
from pinfold.guard.scratch import rescue
from pinfold.guard.writing import write_changes
from pinfold.store.write_logs import claimed


class NeedsApproval(Refusal):
    """A violation that the owner can approve: git brought changes to paths that may not be written."""

    def __init__(self, denial: Decision, paths: list[str], rules: PathRules) -> None:
        # A long list is cut, and what is protected must not be approved unseen.
        paths = sorted(paths, key=lambda path: not rules.protect_rule(path))
        reason = f"git brings changes to paths that you may not write: {listing(paths, most=200)}"
        super().__init__(denial.code or Code.OUTSIDE_SCOPE, reason, rule=denial.rule)
        self.asks = frozenset(ApprovalKey(Asking.PATH, path) for path in paths)


def judge(call: Call, change_set: ChangeSet) -> Judgement:
    """Steps 1 to 3: raise what `commit` would, and write nothing to the repo. Call under the lock."""
    try:
        judgement = check(call, change_set)
    except NeedsApproval:
        raise
    except Refusal as refusal:
        raise holding.held(call, change_set, refusal, check) from None
    if call.proposal:
        raise call.proposal.refusal()
    return judgement


def commit(call: Call, change_set: ChangeSet) -> Judgement:
    """Keep the change set under the call's receipt, or raise a Refusal with nothing written. Call under the lock."""
    judgement = judge(call, change_set)
    if change_set.origin is Origin.COMMAND:
        judgement = replace(judgement, rescue=rescue(judgement, call.paths))
    journal, limits = call.worktree.journal, call.policy.limits
    call.principal.policy_file.before_commit(judgement.saved)
    if change_set.in_place:
        journal.record(call.receipt, judgement.saved, limits, judgement.rescue.changes)
    elif judgement.kept:
        journal.apply(
            call.receipt,
            judgement.kept,
            judgement.saved,
            limits,
            move=change_set.origin is Origin.COMMAND,
            allow_without_undo=change_set.origin.goes_back,
            rescued=judgement.rescue.changes,
        )
    if made := [it.id for it in judgement.commits if not it.stash]:
        call.recorded.setdefault("commits", []).extend(made)
    _note_as_seen(call.principal.seen, [*judgement.saved, *judgement.rescue.changes])
    if arrived := judgement.accepted.intersection(judgement.arrived):
        call.checks.tasks.note_accepted(arrived)
    return judgement


def put_back(call: Call, refused: ChangeSet) -> None:
    """Take back what `commit` refused of a client's own tool. A file that has changed again since stays, and raises."""
    steps = [change.inverse() for change in refused.changes]
    write_changes(call.worktree.root, steps, guarded={step.path for step in steps})


def check_egress(call: Call, so_far: ChangeSet, egress: Egress) -> None:
    """Raise a Refusal unless the program may start."""
    judgement = check(call, so_far)
    for each in call.checks.on_changes().before_egress:
        each(call, judgement, egress)


def check(call: Call, change_set: ChangeSet) -> Judgement:
    """Steps 1 to 3, which change nothing."""
    judgement = _classify(call, change_set)
    if denial := judgement.violation:
        offered = judgement.from_other_commits
        raise NeedsApproval(denial, offered, call.paths) if offered else denial.refusal()
    if raced := [change.path for change in judgement.saved if change.raced]:
        reason = f"someone else changed {listing(raced)} while the command ran, and their version stays"
        raise Refusal(Code.CONFLICT, reason, hint="run the command again")
    # Building on what a command has written in place would keep that, whatever its own judgement turns out to be.
    if not change_set.in_place and (held := claimed(call.worktree.directories, (it.path for it in judgement.saved))):
        reason = f"a command that is still running has changed {listing(held)}"
        raise Refusal(Code.CONFLICT, reason, hint="wait for it to end, or stop it")
    for each in call.checks.on_changes().before_commit:
        each(call, judgement)
    return judgement


def _classify(call: Call, change_set: ChangeSet) -> Judgement:
    changes, denial, inspect_git = change_set.changes, None, call.checks.on_changes().inspect_git
    match change_set.origin:
        case Origin.EDIT:
            return classify(change_set, call.paths, call.ceiling, frozenset(), inspect_git)
        case Origin.COMMAND:
            accepted = frozenset(key.subject for key in call.approved if key.asking is Asking.PATH)
            judgement = classify(change_set, call.paths, call.ceiling, accepted, inspect_git)
            if change_set.only_observed:
                return judgement
            if unasked := workflows.may_arrive(call.paths, judgement.from_other_commits):
                return classify(change_set, call.paths, call.ceiling, accepted | unasked, inspect_git)
            return judgement
        case Origin.UNDO | Origin.REDO:
            _require_recorded(call, change_set)
            # The gate has told the owner's paths from the agent's. The agent's must all be its to write.
            others = (change for change in changes if not call.principal.policy_file.is_put_back_by(change))
            written = () if call.caller.is_owner else beyond_scratch(changed_files(others), call.paths)
            denial = violation(filter(None, (write_fault(call.paths, path) for path in written)))
        case Origin.ROLLBACK:
            _require_recorded(call, change_set)
        case _:
            assert_never(change_set.origin)
    saved = worth_saving(changes, call.paths)
    work = set(beyond_scratch((change.path for change in saved), call.paths))
    scratch = Rescue([change for change in saved if change.path not in work])
    return Judgement(
        change_set, list(changes), [it for it in saved if it.path in work], violation=denial, rescue=scratch
    )


def _require_recorded(call: Call, change_set: ChangeSet) -> None:
    """Going back skips the checks on new content, so it may bring nothing but what was there."""
    sets, first, last = call.worktree.change_sets, change_set.reverts, change_set.reverts_up_to
    earlier = {change.path: change.before for change in (sets.between(first, last) if last else sets.of_receipt(first))}
    if new := [it.path for it in change_set.changes if it.path not in earlier or earlier[it.path] != it.after]:
        raise Refusal(Code.CONFLICT, f"receipt {change_set.reverts} has no such earlier state of {listing(new)}")


def _note_as_seen(seen: dict[str, str], changes: Sequence[Change]) -> None:
    """A connection's own change to a file that it has read does not make its view stale."""
    for change in changes:
        if change.before and seen.get(change.path) == change.before.digest:
            del seen[change.path]
            if change.after:
                seen[change.path] = change.after.digest
