"""Worktrees in the sandbox's temp directory. Git keeps their HEAD and index in the repo, under `worktrees/NAME/`."""

import os
from pathlib import Path

from pinfold.git.repository import Git
from pinfold.guard.paths import is_beneath
from pinfold.guard.root import names_in, read_pointer
from pinfold.launcher.removal import remove_tree


def is_throwaway(git: Git, gitdir: str) -> bool:
    """`gitdir` is where a worktree's `.git` file is said to be. A tier with mounts shows the temp directory as /tmp."""
    if not git.temp or os.path.normpath(gitdir) != gitdir:
        return False
    return is_beneath(gitdir, git.temp) or (is_beneath(gitdir, "/tmp") and not os.path.lexists(gitdir))


def forget_throwaways(git: Git) -> None:
    """Before the temp directory goes. An entry left behind would keep the owner from checking out its branch."""
    if not (git.directories and git.temp):
        return
    entries = git.directories[1] / "worktrees"
    for name in names_in(str(entries)):
        gitdir = read_pointer(Path(entries, name, "gitdir"))
        is_ours = is_beneath(gitdir, git.temp) or os.path.lexists(git.temp + gitdir.removeprefix("/tmp"))
        if is_ours and is_throwaway(git, gitdir):
            remove_tree(str(entries / name))
