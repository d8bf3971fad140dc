"""The guard's checks for reviews, just before a program gets the network."""

from pinfold.git.checks.inspection import view_in
from pinfold.git.checks.pushes import unjudged_commits
from pinfold.git.outgoing import UnknownPush, pushed_tips, unpublished
from pinfold.guard.actions import Egress
from pinfold.guard.call import Call
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Trait
from pinfold.guard.judge import Judgement
from pinfold.guard.result import listing
from pinfold.review.context import ReviewContext
from pinfold.review.gates import counts, held, require_approved_code, unapproved


def require_approved_egress(context: ReviewContext, call: Call, so_far: Judgement, egress: Egress) -> None:
    """Just before a program that publishes starts, with what its command has changed until then."""
    if "publish" not in call.policy.review.require or egress.ruling.decision.effect < Effect.PUBLISH:
        return
    require_approved_code(context, call)
    if edited := [change.path for change in so_far.saved if counts(change)]:
        raise held(f"the command changed {listing(edited)} after the review", "publish in a command of its own")
    if Trait.PUSHES not in egress.ruling.traits:
        return
    view = view_in(so_far)
    try:
        tips = pushed_tips(view, egress)
    except UnknownPush as unknown:
        raise held(unknown.reason, unknown.hint) from None
    if view and (paths := unapproved(context, call, unpublished(view, tips))):
        hint = "review from the remote's branch with `base`, and squash away any commit that holds an earlier version"
        raise held(f"the push would carry content that is not approved: {listing(paths)}", hint)


def require_approved_pushed_commits(context: ReviewContext, call: Call, so_far: Judgement, egress: Egress) -> None:
    """A stash or a dangling commit has not passed the gate on commits."""
    if "commit" in call.policy.review.require and (
        paths := unapproved(context, call, unjudged_commits(so_far, egress))
    ):
        hint = "have the changes approved, commit them on a branch, and push that"
        raise held(f"the push would carry content that is not approved: {listing(paths)}", hint)
