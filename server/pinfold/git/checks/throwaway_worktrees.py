"""Judging what a command did to the records of worktrees in the sandbox's temp directory."""

import re
from collections.abc import Iterator

from pinfold.git.checks.index import only_refreshed
from pinfold.git.commits import peel
from pinfold.git.throwaways import is_throwaway
from pinfold.git.view import GitView, git_fault
from pinfold.guard.faults import Fault

_HEAD = re.compile(r"(?:([0-9a-f]{40}|[0-9a-f]{64})|ref: refs/heads/(?!.*\.\.)[^\0- ]+)\n")


def changed_throwaways(view: GitView) -> tuple[str, ...]:
    """The prefixes of those that a command made, used or removed. The owner's worktree never turns into one."""
    changed = {found[0] for name in view.changes if (found := re.match(r"worktrees/[^/]+/", f"{name}/"))}
    return tuple(prefix for prefix in sorted(changed - {view.own}) if _was_and_is_throwaway(view, prefix))


def _was_and_is_throwaway(view: GitView, prefix: str) -> bool:
    states = [files for files in (view.before, view.after) if files.names(prefix.rstrip("/"))]
    return all(is_throwaway(view.git, files.text(f"{prefix}gitdir").removesuffix("\n")) for files in states)


def throwaway_faults(view: GitView, prefix: str) -> Iterator[Fault]:
    """The owner's `git gc` and `git fetch` read every worktree's HEAD and index, and fail on a broken one.

    Paths are not judged here: a commit of such a worktree is new once a branch or tag reaches it.
    """
    if not view.after.names(prefix.rstrip("/")):
        return
    if f"{prefix}index" in view.changes:
        only_refreshed(view, f"{prefix}index")  # raises if it is malformed
    head = _HEAD.fullmatch(view.after.text(f"{prefix}HEAD"))
    if not head or (head[1] and not peel(view, [head[1]])):
        yield git_fault(f"{prefix}HEAD", "is not in a form that git writes")
    if view.after.text(f"{prefix}commondir") != "../..\n":
        yield git_fault(f"{prefix}commondir", "is not in a form that git writes")
