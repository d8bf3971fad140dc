"""The end of a write log: what may not be kept is rolled back, under a receipt that the owner can undo."""

import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

from pinfold.git.checks.objects import remove_forged_objects
from pinfold.git.repository import Git
from pinfold.guard.changes import Change, changed_files
from pinfold.guard.decision import Refusal
from pinfold.guard.policy.schema import Limits
from pinfold.guard.result import join_lines, listing
from pinfold.guard.worktree import Worktree
from pinfold.logs import logger
from pinfold.sandbox.in_place.observed import OBSERVED, apply_apart, record_apart
from pinfold.sandbox.landlock.ledger import git_of
from pinfold.sandbox.landlock.rollback import Rollback
from pinfold.store.change_sets import RESTORE
from pinfold.store.write_logs import EARLIER, State, WriteLog, is_any_git_object, is_file, logs_in, split_repo

Correction = Callable[[Change], Change | None]
"""What must change in a file that is left, before it may stay."""


class TakenBack(NamedTuple):
    notes: str
    """For the model."""
    is_whole: bool
    """Nothing of the command's may have stayed."""


def take_back(
    worktree: Worktree, git: Git, log: WriteLog, keep: Container[str], correct: Correction, *, killed: bool = False
) -> TakenBack:
    """Call under the worktree's lock. The log stays if its receipt can't be stored."""
    outcome, header = Rollback(worktree.root, git, log, killed=killed).run(keep), log.header
    _remove_forged(worktree, git, log, keep)
    limits = Limits(undo_bytes=header.undo_bytes, undo_days=header.undo_days)
    about: dict[str, object] = {"after": header.receipt} | ({"killed": True} if killed else {})
    notes = [f"could not be restored: {listing(sorted(set(outcome.failed)))}" if outcome.failed else None]
    if outcome.damaged:
        about |= {"damaged": outcome.damaged}
        notes.append(f"not restored, since the saved copy is damaged: {listing(outcome.damaged)}")
    is_whole = not (outcome.failed or outcome.damaged or any(it.before != it.after for it in outcome.left))
    restored = f"restored {listing([change.path for change in outcome.restored])}"
    try:
        earlier = list(outcome.stuck)
        for change in outcome.left:
            try:
                if correction := correct(change):
                    number = apply_apart(worktree, RESTORE, about, header.policy, correction, limits)
                    change = replace(change, after=worktree.root.entry(change.path))
                    notes.append(f"took a credential or an import out of `{change.path}` (receipt {number})")
            except (OSError, Refusal) as error:
                notes.append(f"may hold a credential or an import: `{change.path}` ({error})")
            if change.before != change.after:
                earlier.append(change)
        if earlier:
            number = record_apart(worktree, OBSERVED, about | {"unjudged": True}, header.policy, earlier, limits)
            left = f"left as they now are, with any writes of the command in them: {listing(changed_files(earlier))}"
            notes.append(f"{left} (undoing receipt {number} returns their earlier content)")
        if outcome.restored or killed:
            number = record_apart(worktree, RESTORE, about, header.policy, outcome.restored, limits)
            notes.append(f"{restored} (receipt {number})")
    except (OSError, Refusal) as error:
        logger().warning("a rollback has no receipt yet: %s", error)
        notes.append(f"{restored}, and its receipt follows once the state folder has room")
    else:
        # Deleted later, each would change a restored file's ctime, and the next command would take that for a save.
        for saved in outcome.linked:
            with suppress(OSError):
                os.unlink(saved)
        log.remove(worktree.discard)
    return TakenBack(join_lines(*notes), is_whole)


def take_back_killed(worktree: Worktree, git: Git, correct: Correction) -> None:
    """Call under the worktree's lock. A command whose changes had been committed is finished instead."""
    for directory in logs_in(worktree.directories):
        if log := WriteLog.open(directory):
            with closing(log):
                if log.take(fcntl.LOCK_SH):  # the worktree's lock keeps other servers from doing the same
                    log.catch_up()
                    log.drop_damaged_copies()
                    if log.header.background:
                        _correct_jobs_files(worktree, log, correct)
                        record_earlier(worktree, log, but=_committed(worktree, log))
                        log.remove(worktree.discard)
                    else:
                        take_back(worktree, git, log, _committed(worktree, log), correct, killed=True)


def _correct_jobs_files(worktree: Worktree, log: WriteLog, correct: Correction) -> None:
    """A killed job's files stay, though the commit never saw them."""
    header = log.header
    limits, about = Limits(undo_bytes=header.undo_bytes, undo_days=header.undo_days), {"after": header.receipt}
    for path, step in log.steps.items():
        is_saved = not is_file(step.before) or os.path.exists(log.saved(step))
        if is_saved and is_file(step.left) and not (step.is_void or step.scratch or EARLIER in path):
            with suppress(OSError, Refusal):
                if not step.made(State.of(os.lstat(worktree.root.location(path)))):
                    continue
                before = step.before and step.before.entry(log.saved(step), digested=True)
                if correction := correct(Change(path, before, worktree.root.entry(path))):
                    apply_apart(worktree, RESTORE, about | {"killed": True}, header.policy, correction, limits)


def record_earlier(worktree: Worktree, log: WriteLog, but: Container[str]) -> str | None:
    """Let the owner get back each version that a background job overwrote, but for those that have a receipt."""
    header, rounds = log.header, list[dict[str, Change]]()
    for name, step in sorted(log.steps.items(), key=lambda item: item[1].number):
        if name in but or step.is_void or not (step.before and os.path.exists(log.saved(step))):
            continue
        path = name.partition(EARLIER)[0]
        change = Change(path, step.before.entry(log.saved(step), digested=True), worktree.root.entry(path))
        if change.before != change.after:
            if all(path in each for each in rounds):  # a receipt holds one version of a path
                rounds.append({})
            next(each for each in rounds if path not in each)[path] = change
    limits, about = Limits(undo_bytes=header.undo_bytes, undo_days=header.undo_days), {"during": header.receipt}
    numbers = [str(record_apart(worktree, OBSERVED, about, header.policy, [*it.values()], limits)) for it in rounds]
    if not rounds:
        return None
    return f"earlier versions of {listing(sorted(rounds[0]))} are kept for the owner (receipt {listing(numbers)})"


def _remove_forged(worktree: Worktree, git: Git, log: WriteLog, keep: Container[str]) -> None:
    by_repo = defaultdict(list)
    for path, step in log.steps.items():
        is_new = is_any_git_object(path) and is_file(step.left) and not (step.scratch or path in keep)
        if is_new and (entry := worktree.root.entry(path, digest=False)):
            prefix, name = split_repo(path)
            by_repo[prefix].append(Change(name, None, entry))
    for prefix, objects in by_repo.items():
        remove_forged_objects(git_of(git, prefix), objects)


def _committed(worktree: Worktree, log: WriteLog) -> set[str]:
    sets, header = worktree.change_sets, log.header
    if header.receipt not in sets.receipts_since(header.change_set):
        return set()
    kept = {change.path for change in sets.of_receipt(header.receipt)}
    return kept | {path for path, step in log.steps.items() if step.scratch or path.endswith("/index")}
