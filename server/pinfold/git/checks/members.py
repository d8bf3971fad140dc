"""Git's part where the root is a folder of repos: each one's data is judged as if it were the root."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from pinfold.git.checks.hooks_and_config import hook_and_include_faults
from pinfold.git.repository import Git
from pinfold.git.view import GitView, view_of
from pinfold.guard.changes import Change, ChangeSet, Commit, Recorded, is_git_data
from pinfold.guard.decision import Code, Effect
from pinfold.guard.faults import Fault
from pinfold.guard.invocation import Invocation
from pinfold.guard.judge import GitFindings, Judgement, Sorted
from pinfold.guard.paths import PathRules, is_beneath
from pinfold.guard.policy.layers import Members, Policy

Inspect = Callable[[Git, ChangeSet, PathRules, Effect, frozenset[str], Callable[[str], bool]], GitFindings]


@dataclass(frozen=True)
class MemberRecords:
    """What a command recorded in one member. Its paths start from the root."""

    view: GitView
    staged: list[Recorded]
    commits: list[Commit]


def members_in(judgement: Judgement) -> tuple[MemberRecords, ...]:
    return judgement.view if isinstance(judgement.view, tuple) else ()


def member_of(program: Invocation, root: str, members: Members | None) -> str | None:
    """The one that a git works in, by its directory and its `-C` options."""
    words, directory = list(program.argv[1:]), program.cwd
    while directory and words and str(option := words.pop(0)).startswith("-"):
        value = words.pop(0) if option in ("-C", "-c") and words else ""
        if option == "-C":
            directory = os.path.join(directory, value) if isinstance(value, str) else None
    if members and directory and is_beneath(directory := os.path.realpath(directory), root):
        return members.member_at(directory[len(root) + 1 :])
    return None


def member_view(root: str, member: str, changes: Iterable[Change], *, in_place: bool) -> GitView | None:
    prefix = f"{member}/"
    inside = [replace(it, path=it.path.removeprefix(prefix)) for it in changes if it.path.startswith(prefix)]
    return view_of(_git_at(f"{root}/{member}"), inside, in_place=in_place)


def changed_views(git: Git, members: Members | None, changes: Sequence[Change], *, in_place: bool) -> list[GitView]:
    """The root's repo, or else the members in which something has changed."""
    if git.directories or not members:
        views = [view_of(git, list(changes), in_place=in_place)]
    else:
        views = [member_view(git.root, member, changes, in_place=in_place) for member in _by_member(members, changes)]
    return [view for view in views if view]


def repos_of(git: Git, members: Members | None) -> Iterator[Git]:
    """The root's repo, or else its members, which takes a walk."""
    if not members:
        yield git
        return
    for directory, names, _ in os.walk(git.root):
        if members.member_at(directory[len(git.root) + 1 :]):
            names.clear()
            yield _git_at(directory)


def from_root(commit: Commit, prefix: str) -> Commit:
    return commit._replace(entries=tuple(entry._replace(path=prefix + entry.path) for entry in commit.entries))


def inspect_members(
    root: str,
    outside: GitFindings,
    change_set: ChangeSet,
    paths: PathRules,
    ceiling: Effect,
    accepted: frozenset[str],
    inspect: Inspect,
) -> GitFindings:
    """`outside` holds the findings for a root that is no repo, in which all that is under a `.git` is protected."""
    if not (members := paths.policy.members):
        return outside
    total = outside
    for member, changes in _by_member(members, outside.files).items():
        git, prefix = _git_at(f"{root}/{member}"), f"{member}/"
        if not any(is_git_data(change.path) for change in changes):
            hooks = hook_and_include_faults(git, changes, [])
            total = _joined(total, GitFindings([], hooks, git.ignored), prefix)
            continue
        if not git.directories or not paths.decide_write(member, directory=True).allowed:
            continue
        policy = members.policy_of(member, paths.policy)
        part = replace(change_set, changes=changes)
        found = _inspect_one(git, member, part, policy, paths, ceiling, accepted, inspect)
        files = [change for change in total.files if not change.path.startswith(f"{prefix}.git/")]
        total = _joined(replace(total, files=files), found, prefix)
    return total


def _inspect_one(
    git: Git,
    member: str,
    change_set: ChangeSet,
    policy: Policy,
    outer: PathRules,
    ceiling: Effect,
    accepted: frozenset[str],
    inspect: Inspect,
) -> GitFindings:
    def may_be_agents(path: str) -> bool:
        # The member's policy doesn't bind edits, so a file that only it protects need not be as the owner left it.
        return outer.decide_write(f"{member}/{path}").allowed

    rules = PathRules(policy, lambda path: path in git.head_paths())
    accepted = frozenset(path.removeprefix(f"{member}/") for path in accepted if path.startswith(f"{member}/"))
    found = inspect(git, change_set, rules, min(ceiling, policy.ask_up_to), accepted, may_be_agents)
    return replace(found, recorded_faults=[*found.recorded_faults, *_review_faults(found, rules, member)])


@lru_cache(maxsize=64)
def _git_at(directory: str) -> Git:
    return Git(directory)


def _by_member(members: Members, changes: Iterable[Change]) -> dict[str, list[Change]]:
    """With paths from the member's top. A repo that the command made, moved or removed is none."""
    found: dict[str, list[Change]] = defaultdict(list)
    member_at = cache(members.member_at)
    for change in changes:
        if member := member_at(change.path.rpartition("/")[0]):
            found[member].append(replace(change, path=change.path.removeprefix(f"{member}/")))
    return {member: inside for member, inside in found.items() if all(change.path != ".git" for change in inside)}


def _review_faults(found: GitFindings, rules: PathRules, member: str) -> Iterator[Fault]:
    """Reviews belong to a server's own root, so no review here can meet the member's gate."""
    if {"commit", "edit"} & set(rules.policy.review.require) and any(not commit.stash for commit in found.commits):
        hint = f"leave the commit to the owner, or to a server with `{member}` as its root"
        rule = f"review.require in {member}/.pinfold.toml"
        yield Fault(".git", Code.REVIEW_REQUIRED, "takes only reviewed commits", rule, hint)


def _joined(total: GitFindings, found: GitFindings, prefix: str) -> GitFindings:
    def names(paths: Iterable[str]) -> list[str]:
        return [prefix + path for path in paths]

    def faults(some: Iterable[Fault]) -> list[Fault]:
        return [fault._replace(path=prefix + fault.path) for fault in some]

    def entries(some: Iterable[Recorded]) -> list[Recorded]:
        return [entry._replace(path=prefix + entry.path) for entry in some]

    def ignored(paths: list[str]) -> set[str]:
        inside = [path.removeprefix(prefix) for path in paths if path.startswith(prefix) and path != prefix]
        return total.ignored([path for path in paths if not path.startswith(prefix)]).union(
            names(found.ignored(inside))
        )

    staged = entries(found.staged)
    commits = [from_root(commit, prefix) for commit in found.commits]
    records = (MemberRecords(found.view, staged, commits),) if isinstance(found.view, GitView) else ()
    return replace(
        total,
        ignored=ignored,
        forbidden={**total.forbidden, **{fault.path: fault for fault in faults(found.forbidden.values())}},
        data=Sorted(
            total.data.kept + [replace(change, path=prefix + change.path) for change in found.data.kept],
            total.data.dropped + names(found.data.dropped),
            total.data.faults + faults(found.data.faults),
            total.data.dropped_hooks + names(found.data.dropped_hooks),
        ),
        recorded_faults=[*total.recorded_faults, *faults(found.recorded_faults)],
        from_other_commits=total.from_other_commits.union(names(found.from_other_commits)),
        arrived=total.arrived.union(names(found.arrived)),
        staged=total.staged + staged,
        commits=total.commits + commits,
        view=(*(total.view if isinstance(total.view, tuple) else ()), *records),
    )
