"""A commit is judged when a branch or tag first reaches it. A push can send one that none ever did."""

import os
import re
from dataclasses import replace

from pinfold.git.checks.hooks_and_config import bare_repo_faults, hook_and_include_faults
from pinfold.git.checks.inspection import view_in
from pinfold.git.checks.members import member_of, member_view
from pinfold.git.checks.record_rules import as_changes, record_faults
from pinfold.git.commits import describe, overruled, walk
from pinfold.git.outgoing import UnknownPush, pushed_tips
from pinfold.git.refs import read_refs
from pinfold.git.view import GitView
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.changes import Commit
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.faults import violation
from pinfold.guard.invocation import Invocation, Trait
from pinfold.guard.judge import Judgement

_NOTE = re.compile(r"(\.\./)*([0-9a-f]{2}/)*[0-9a-f]{30,64}")


def view_for(call: Call, judgement: Judgement, program: Invocation) -> GitView | None:
    """The root's repo, or in a folder of repos the one that this git works in."""
    root, so_far = call.worktree.root.path, judgement.change_set
    if member := member_of(program, root, call.policy.members):
        return member_view(root, member, so_far.changes, in_place=so_far.in_place)
    return view_in(judgement)


def pushed_view(call: Call, judgement: Judgement, egress: Egress) -> GitView:
    """`pushed_tips` makes sure that every push of the program is from this repo."""
    if not (egress.ruling.pushes and (view := view_for(call, judgement, egress.ruling.pushes[0]))):
        raise UnknownPush("it is no push of this repo")
    return view


def unjudged_commits(judgement: Judgement, egress: Egress) -> list[Commit]:
    """What a push of the root's repo would send from a stash, a reflog or no ref at all."""
    view = view_in(judgement)
    return _on_no_branch(view, egress) if view and Trait.PUSHES in egress.ruling.traits else []


def _on_no_branch(view: GitView, egress: Egress) -> list[Commit]:
    """Notes on commits are no files of the repo."""
    tips = pushed_tips(view, egress)
    before, after = read_refs(view, view.before), read_refs(view, view.after)
    # The command's own changes to the refs have just passed the checks.
    commits = describe(view, walk(view, tips, {*before.tips(), *before.fetched, *after.tips(), *after.fetched}))
    return [it._replace(entries=tuple(e for e in it.entries if not _NOTE.fullmatch(e.path))) for it in commits]


def refuse_unjudged_paths(call: Call, judgement: Judgement, egress: Egress) -> None:
    if Trait.PUSHES in egress.ruling.traits and not view_in(judgement):
        _refuse_in_member(call, pushed_view(call, judgement, egress), egress)
    if not (commits := unjudged_commits(judgement, egress)) or not (view := view_in(judgement)):
        return
    recorded = [entry for commit in commits for entry in commit.entries]
    recorded += [entry for commit in commits if len(commit.parents) > 1 for entry in overruled(view, commit)]
    changes = as_changes(recorded)
    forbidden = bare_repo_faults(changes, lambda path: os.path.lexists(os.path.join(view.git.root, path)))
    forbidden |= hook_and_include_faults(view.git, changes, [])
    if denial := violation(record_faults(call.paths, recorded, forbidden, frozenset())):
        reason = f"the push would send a commit that is on no branch, in which {denial.reason}"
        raise replace(denial, reason=reason, hint="commit what you may write on a branch, and push that").refusal()


def _refuse_in_member(call: Call, view: GitView, egress: Egress) -> None:
    """Reviews, and the judging of commits that are on no branch, belong to a server's own root."""
    member, members = os.path.relpath(view.git.root, call.worktree.root.path), call.policy.members
    hint = f"leave the push to the owner, or to a server with `{member}` as its root"
    if members and "publish" in members.policy_of(member, call.policy).review.require:
        rule = f"review.require in {member}/.pinfold.toml"
        raise Refusal(Code.REVIEW_REQUIRED, f"`{member}` publishes only reviewed work", rule=rule, hint=hint)
    if unjudged := [commit.id for commit in _on_no_branch(view, egress) if commit.entries]:
        reason = f"the push would send {unjudged[0][:10]}, which is on no branch of `{member}`"
        hint = f"make a branch of it with `git branch NAME {unjudged[-1][:10]}`, and push that"
        raise Refusal(Code.COMMAND_NOT_ALLOWED, reason, rule="a push is judged before it is sent", hint=hint)
