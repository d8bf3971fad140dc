"""What an approval of a push covers: its commits, and all that decides where they go."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from pinfold.git.checks.members import member_of, member_view
from pinfold.git.checks.pushes import pushed_view
from pinfold.git.commits import walk
from pinfold.git.outgoing import UnknownPush, pushed_tips, tips_of
from pinfold.git.refs import read_refs
from pinfold.git.repository import Git
from pinfold.git.view import GitView, view_of
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.invocation import Invocation, Trait
from pinfold.guard.judge import Judgement
from pinfold.guard.policy.layers import Members
from pinfold.tools.shell.terms import Program, is_known
from pinfold.workspace import Workspace


def refuse_other_commits(call: Call, so_far: Judgement, egress: Egress) -> None:
    """Just before an approved push starts. Commits that the approved command itself has made are part of it."""
    if call.approved_commits is None or Trait.PUSHES not in egress.ruling.traits:
        return
    view = pushed_view(call, so_far, egress)
    own = {commit.id for commit in so_far.commits} if call.approved_programs is None else set()
    known = call.approved_commits | own
    if new := [commit[:10] for commit in _new_to_remotes(view, pushed_tips(view, egress)) if commit not in known]:
        reason = f"the push would send {', '.join(new[:5])}, which it would not have sent when the owner was asked"
        raise Refusal(Code.CONFLICT, reason, hint="push in a command of its own, so that the owner is asked again")


def pushed(
    workspace: Workspace, members: Members | None, programs: Sequence[Program]
) -> tuple[frozenset[str] | None, frozenset[str]]:
    root, by_repo = workspace.root.path, defaultdict(list)
    for push in (push for _, ruling in programs for push in ruling.pushes):
        by_repo[member_of(push, root, members)].append(push)
    others = {trait for _, ruling in programs if not ruling.pushes for trait in ruling.traits}
    commits, state = set[str](), set[str]()
    for member, pushes in by_repo.items():
        if view := _view_now(workspace, member):
            new, deciding = _pushed_from(workspace, view, pushes, others)
            commits.update(new)
            state.update(f"{member}:{it}" if member else it for it in deciding)
    return frozenset(commits) if by_repo else None, frozenset(state)


def _pushed_from(
    workspace: Workspace, view: GitView, pushes: Sequence[Invocation], others: set[Trait]
) -> tuple[list[str], set[str]]:
    refs = read_refs(view, view.before)
    local = refs.tips("refs/heads/") | refs.tips("refs/tags/") | set(filter(None, [refs.resolve("HEAD")]))
    try:
        tips = {tip for push in pushes for tip in tips_of(view, push)} if all(map(is_known, pushes)) else local
    except UnknownPush:
        tips = local
    state = set()
    if Trait.WRITES_GIT in others:  # it may first switch, merge or commit
        tips, state = tips | local, {_uncommitted(workspace, view.git)}
    if state or any(map(_goes_by_the_branch, pushes)):
        state.add(refs.values.get("HEAD", ""))
        state.add(_digest_of_settings(view, rf"branch\.{re.escape(_branch(view))}\.(remote|merge)"))
    state.add(_digest_of_settings(view, r"remote\..+\.(url|pushurl|push|mirror)"))
    return _new_to_remotes(view, tips), state | tips


def _digest_of_settings(view: GitView, keys: str) -> str:
    """The same commits to another place are another push, and the agent may add a remote or set an upstream."""
    return hashlib.sha256(repr([it for it in view.git.settings() if re.fullmatch(keys, it[0])]).encode()).hexdigest()


def unusual_upstream(workspace: Workspace, members: Members | None, programs: Sequence[Program]) -> str:
    """A bare `git push` doesn't say where it goes, and the agent may have chosen that."""
    pushes = [push for _, ruling in programs for push in ruling.pushes]
    repos = dict.fromkeys(member_of(push, workspace.root.path, members) for push in pushes if _goes_by_the_branch(push))
    return "".join(_upstream_note(view) for member in repos if (view := _view_now(workspace, member)))


def _view_now(workspace: Workspace, member: str | None) -> GitView | None:
    if member:
        return member_view(workspace.root.path, member, [], in_place=False)
    return view_of(workspace.git, [], in_place=False)


def _upstream_note(view: GitView) -> str:
    branch, settings = _branch(view), dict(view.git.settings())
    remote = settings.get(f"branch.{branch}.remote", "origin")
    return "" if remote == "origin" else f" (the branch's remote is {settings.get(f'remote.{remote}.url', remote)})"


def _branch(view: GitView) -> str:
    return read_refs(view, view.before).values.get("HEAD", "").partition("refs/heads/")[2]


def _new_to_remotes(view: GitView, tips: set[str]) -> list[str]:
    return list(walk(view, tips, read_refs(view, view.before).tips("refs/remotes/")))


def _goes_by_the_branch(push: Invocation) -> bool:
    """Then the same commits on another branch are another push."""
    words = [word for word in push.argv if isinstance(word, str) and not word.startswith("-")]
    refspecs = words[words.index("push") + 2 :] if "push" in words else []
    return not refspecs or bool({"HEAD", "@"} & set(refspecs)) or "-o" in push.argv or "--push-option" in push.argv


def _uncommitted(workspace: Workspace, git: Git) -> str:
    """A digest of all that a commit could record now."""
    prefix = f"{git.root}/".removeprefix(f"{workspace.root.path}/")
    names = git.run("ls-files", "-z", "--modified", "--others", "--exclude-standard").split(b"\0")
    entries = [(name, workspace.root.entry(prefix + os.fsdecode(name).rstrip("/"))) for name in names if name]
    files = [(name, entry and (entry.mode, entry.digest, entry.target)) for name, entry in entries]
    return hashlib.sha256(git.run("ls-files", "-z", "--stage") + repr(files).encode()).hexdigest()
