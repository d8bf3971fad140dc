"""Git's part in judging a change set: its own data, what that records, and the working files that git would obey."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from pinfold.git.checks.data import GitJudge
from pinfold.git.checks.from_other_commits import has_unfinished_merge, paths_from_other_commits
from pinfold.git.checks.hooks_and_config import bare_repo_faults, hook_and_include_faults
from pinfold.git.checks.members import inspect_members, members_in
from pinfold.git.checks.owners_edits import OwnersEdits
from pinfold.git.checks.record_rules import as_changes, record_faults
from pinfold.git.repository import Git
from pinfold.git.view import GitView, view_of
from pinfold.guard.call import Call
from pinfold.guard.changes import Change, ChangeSet, Origin, Recorded, is_git_data
from pinfold.guard.decision import Effect
from pinfold.guard.faults import Fault, violation
from pinfold.guard.invocation import Trait
from pinfold.guard.judge import GitFindings, Judgement
from pinfold.guard.paths import PathRules


def inspect_git(
    git: Git, change_set: ChangeSet, paths: PathRules, ceiling: Effect, accepted: frozenset[str]
) -> GitFindings:
    found = _inspect(git, change_set, paths, ceiling, accepted, lambda path: False)
    if git.directories:
        return found
    return inspect_members(git.root, found, change_set, paths, ceiling, accepted, _inspect)


def _inspect(
    git: Git,
    change_set: ChangeSet,
    paths: PathRules,
    ceiling: Effect,
    accepted: frozenset[str],
    may_be_agents: Callable[[str], bool],
) -> GitFindings:
    changes = list(change_set.changes)
    if not (view := view_of(git, changes, in_place=change_set.in_place)):
        return GitFindings(changes, _bare_repo_faults(git, changes), git.ignored)
    files = [change for change in changes if not is_git_data(change.path)]
    if len(files) == len(changes):
        faults = _bare_repo_faults(git, files) | hook_and_include_faults(git, files, [])
        return GitFindings(files, faults, git.ignored, view=view)
    data = GitJudge(view, ceiling, change_set.traits)
    data.run()
    is_tampered = bool(data.sorted.faults)
    recorded = list(_recorded(data, paths))
    from_other_commits, blended = _from_other_commits(data, recorded, files) if recorded else (set(), set())
    excused = accepted & from_other_commits

    # If .git was tampered with, the violation stands, and git is not run on it again.
    def forbidden(changes: list[Change]) -> dict[str, Fault]:
        found = _bare_repo_faults(git, changes)
        return found if is_tampered else found | hook_and_include_faults(git, changes, data.former_hooks)

    def ignored(paths: list[str]) -> set[str]:
        return set() if is_tampered else git.ignored(paths)

    recorded_faults = list(record_faults(paths, recorded, forbidden(as_changes(recorded)), excused))
    if recorded_faults and not is_tampered:
        others = {*from_other_commits, *(fault.path for fault in recorded_faults if may_be_agents(fault.path))}
        recorded_faults = _without_owners_edits(data, paths, recorded_faults, recorded, others)
    checked_out = {entry.path for entry in (*data.staged, *data.history.moves.get("HEAD", ()))}
    return GitFindings(
        files,
        forbidden(files),
        ignored,
        data.sorted,
        recorded_faults=recorded_faults,
        from_other_commits=frozenset(from_other_commits),
        arrived=frozenset((from_other_commits - blended | excused) & checked_out),
        staged=data.staged,
        commits=data.history.commits,
        view=view,
    )


def refuse_bare_repo_by_undo(git: Git, call: Call, judgement: Judgement) -> None:
    """Files that were harmless apart can make a repository once an undo puts the missing one back."""
    change_set = judgement.change_set
    if change_set.origin in (Origin.UNDO, Origin.REDO) and not call.caller.is_owner:
        files = [change for change in judgement.kept if not is_git_data(change.path)]
        if denial := violation(_bare_repo_faults(git, files).values()):
            raise replace(denial, hint=f"the owner can run `pinfold undo {change_set.reverts}`").refusal()


def view_in(judgement: Judgement) -> GitView | None:
    """None outside a repository."""
    return judgement.view if isinstance(judgement.view, GitView) else None


def indexes_in(judgement: Judgement, root: str) -> dict[str, Git]:
    """The repos that were inspected, by the path of the index."""
    views = [view] if (view := view_in(judgement)) else [member.view for member in members_in(judgement)]
    return {f"{it.git.root}/.git/{it.own}index".removeprefix(f"{root}/"): it.git for it in views}


def _bare_repo_faults(git: Git, changes: list[Change]) -> dict[str, Fault]:
    return bare_repo_faults(changes, lambda path: os.path.lexists(os.path.join(git.root, path)))


def _recorded(data: GitJudge, paths: PathRules) -> Iterator[Recorded]:
    """All that is judged by path, like files."""
    yield from data.staged
    for entries in data.history.moves.values():
        yield from entries
    yield from data.history.overruled
    for commit in data.history.commits:
        # `git stash -u` takes untracked caches along.
        yield from (entry for entry in commit.entries if not (commit.stash and paths.is_scratch(entry.path)))


def _without_owners_edits(
    data: GitJudge, paths: PathRules, faults: list[Fault], recorded: list[Recorded], others: set[str]
) -> list[Fault]:
    history = data.history
    committed = [entry for commit in history.commits for entry in commit.entries]
    moved = [*(entry for entries in history.moves.values() for entry in entries), *history.overruled]
    edits = OwnersEdits(data.view, paths, data.staged, committed, moved)
    # The agent may have written the parts of a bare repository one by one.
    others = {*_bare_repo_faults(data.view.git, as_changes(recorded)), *others}
    return [fault for fault in faults if not fault.excusable or fault.path in others or not edits.explain(fault.path)]


def _from_other_commits(data: GitJudge, recorded: list[Recorded], files: list[Change]) -> tuple[set[str], set[str]]:
    brings = data.traits & {Trait.BRINGS_CHANGES, Trait.FETCHES} or has_unfinished_merge(data.view)
    if not brings or data.sorted.faults:
        return set(), set()
    return paths_from_other_commits(data.view, data.history, data.staged, recorded, files)
