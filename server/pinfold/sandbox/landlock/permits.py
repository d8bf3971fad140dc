"""What one program may do to each path of the live repo, and which of its changes are logged."""

import os
import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pinfold.git.repository import Git
from pinfold.git.throwaways import is_throwaway
from pinfold.git.view import LOOSE_OBJECT, view_of
from pinfold.guard.changes import is_any_git_data, is_git_object
from pinfold.guard.decision import Code, Effect
from pinfold.guard.faults import symlink_fault
from pinfold.guard.paths import ScratchTops, is_beneath
from pinfold.guard.policy.schema import POLICY_NAME
from pinfold.guard.root import read_pointer
from pinfold.sandbox.cell import CellSpec
from pinfold.sandbox.context import SandboxContext
from pinfold.sandbox.in_place.reach import CHANGEABLE, INSTALLED, Reach, Standing
from pinfold.sandbox.in_place.tree import directories_above
from pinfold.sandbox.landlock.ledger import Ledger, git_of
from pinfold.sandbox.landlock.places import Place
from pinfold.secrets.import_syntax import is_instruction_file
from pinfold.store.write_logs import split_repo

_FINISHED = re.compile(
    rf"\.git/({LOOSE_OBJECT.pattern}|objects/(pack(/pack-[0-9a-f]+\.(?!keep)\w+)?|[0-9a-f]{{2}})|lfs/objects(/.+)?)"
)
_PER_WORKTREE = re.compile(
    r"\.git/((index|[A-Z_]+|logs/HEAD)(\.lock)?|(rebase-merge|rebase-apply|sequencer|refs/(bisect|worktree))(/.*)?)"
)
_OF_A_WORKTREE = re.compile(r"\.git/(worktrees/[^/]+)")
_ONLY_CACHES = re.compile(r"(?:__pycache__|\.pyc|_cache|\.coverage[^/]*)\Z")
_FEW_PATHS = 100
"""Compiling the test for names costs more than deciding on this many paths one by one."""


def is_finished_object(path: str) -> bool:
    """Any git that finds it there may rely on it at once, so it stays whoever made it."""
    return bool(_FINISHED.fullmatch(path))


class Permits:
    def __init__(self, context: SandboxContext, spec: CellSpec, ledger: Ledger, *, is_git: bool) -> None:
        self._git, self._spec, self._ledger = context.git, spec, ledger
        self._masked = frozenset(context.secret_files.masked(spec.paths))
        self._reach = Reach(spec if is_git else replace(spec, writes_git=False))
        self._throwaways: set[Path] = set()
        self._is_ignored: dict[str, bool] = {}
        self._ignored_names: dict[str, bool] = {}
        self.paths = spec.paths
        self._keeps_scratch = spec.ceiling >= Effect.EDIT
        self._scratch = ScratchTops(spec.paths)
        self._free_in: dict[str, bool] = {}
        # Each syscall asks several times about its path.
        self._latest_free = "", False
        self._latest_top: tuple[str, bool, str | None] = "", False, None
        self._paths_seen = 0

    def may_change(self, place: Place) -> bool:
        """Whether what stands there may be written, moved or removed."""
        if self._is_free(path := place.path, place.is_directory):
            return True
        if not self._is_in_reach(path) or self.is_kept_object(path):
            return False
        if self._ledger.is_new(path) or self._switches_policy(path):
            return True
        if self._repo_of(path) is not None:
            return self._is_gits_own(path, place.is_directory)
        standing = self._reach.standing(path, place.is_directory)
        if standing not in CHANGEABLE:
            return self._will_be_dropped(path, place.is_directory)
        return self._keeps_scratch or not INSTALLED.search(path)

    def may_put(self, place: Place, *, directory: bool = False, symlink: bool = False) -> bool:
        """Whether an entry may be written there, over whatever stands there."""
        path = place.path
        if not (symlink or place.status) and self._is_free(path, directory):
            return True
        if not self._is_in_reach(path) or (place.status and not self.may_change(place)):
            return False
        if symlink and not self.is_logged(path, False) and symlink_fault(self.paths, path):
            return False
        if self._repo_of(path) is not None:
            return self._is_gits_own(path, directory)
        return self._reach.may_create(path, directory) or (self._switches_policy(path) and not directory)

    def is_kept_object(self, path: str) -> bool:
        """Git's objects are only ever added to. Its temporary files are its own to remove."""
        name = split_repo(path)[1]
        if not is_git_object(name) or self._repo_of(path) is None:
            return False
        return is_finished_object(name) or not self._ledger.is_new(path)

    def may_renew(self, path: str) -> bool:
        """Git sets the time of an object that it would have written, and asks for the removal of those it packs."""
        return ".git/" in path and self._is_in_reach(path) and self.is_kept_object(path)

    def shelters(self, directory: str) -> bool:
        """Whether moving it would take along a secret or a sealed path, whatever their names become."""
        return any(is_beneath(path, directory) for path in self._fixed)

    def scratch_top(self, path: str, directory: bool) -> str | None:
        if (latest := self._latest_top)[0] != path or latest[1] != directory:
            latest = self._latest_top = path, directory, self._scratch.of(path, directory=directory)
        return latest[2]

    def is_logged(self, path: str, directory: bool, *, goes: bool = False) -> bool:
        """Ignored scratch that was there before is not, unless the judge may drop or refuse the change."""
        top = self.scratch_top(path, directory)
        if top is None or not self._keeps_scratch or self._ledger.has(path) or self._ledger.is_new(top):
            return True
        if not (goes or self._is_free(path, directory)) and (
            top == path or self.paths.protect_rule(path, directory=directory)
        ):
            return True
        return self._may_hold_work(top) or self._is_instructions(path)

    def scratch_in_the_root(self) -> list[str]:
        """The absolute paths of such directories, if the program may add to them for good."""
        root = self._ledger.tree.root
        with os.scandir(root) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        return [
            f"{root}/{name}" for name in names if self._keeps_scratch and self.paths.is_scratch(name, directory=True)
        ]

    @cached_property
    def _fixed(self) -> tuple[str, ...]:
        return (*self._masked, *self._reach.sealed_places())

    def _is_free(self, path: str, directory: bool) -> bool:
        """Whether anything may be done to a file, as to its siblings that no rule singles out. False says nothing."""
        if directory:
            return False
        if (latest := self._latest_free)[0] == path:
            return latest[1]
        self._paths_seen += 1
        parent, _, name = path.rpartition("/")
        is_free = self._paths_seen > _FEW_PATHS and not (self.paths.singles_out(name) or path in self._masked)
        if is_free and parent not in self._free_in:
            self._free_in[parent] = self._stands_free(path)
        self._latest_free = path, (is_free := is_free and self._free_in[parent])
        return is_free

    def _stands_free(self, path: str) -> bool:
        if not self._reach.edits or is_any_git_data(path) or not self._is_in_reach(path):
            return False
        if self._scratch.of(path):
            return self._reach.standing(path, False) is Standing.SCRATCH and not self.paths.protect_rule(path)
        return self.paths.decide_write(path).allowed

    def _is_in_reach(self, path: str) -> bool:
        if not path or (self._masked and not self._masked.isdisjoint((path, *directories_above(path)))):
            return False
        if (prefix := self._repo_of(path)) is None:
            return True
        git, path = git_of(self._git, prefix), path.removeprefix(prefix)
        if not (self._reach.writes_git and (view := view_of(git, [], in_place=True))):
            return False
        if found := _OF_A_WORKTREE.match(path):
            gitdir = view.after.common / found[1] / "gitdir"
            is_own = f"{found[1]}/" == view.own or self._ledger.is_new(prefix + found[0]) or not gitdir.parent.exists()
            return is_own or self._is_throwaway(git, gitdir)
        return not (view.own and _PER_WORKTREE.fullmatch(path))

    def _will_be_dropped(self, path: str, directory: bool) -> bool:
        """An ignored file outside the scope may change, so that a build can go on. It is put back afterwards."""
        if self._spec.background or self.paths.decide_write(path, directory=directory).code is not Code.OUTSIDE_SCOPE:
            return False
        above = sorted(filter(None, directories_above(path)), key=len)
        if self.paths.in_head(path) or any(self._ledger.has(os.path.join(it, ".gitignore")) for it in ("", *above)):
            return False
        untracked = (f"{it}/" for it in above if not self.paths.in_head(it))
        return any(map(self._ignores, (*untracked, path + "/" * directory)))

    def _ignores(self, name: str) -> bool:
        if name not in self._ignored_names:
            self._ignored_names[name] = bool(self._git.ignored([name]))
        return self._ignored_names[name]

    def _is_throwaway(self, git: Git, gitdir: Path) -> bool:
        """Remembered, since git removes the file that tells before it has removed the rest."""
        if gitdir not in self._throwaways and is_throwaway(git, read_pointer(gitdir)):
            self._throwaways.add(gitdir)
        return gitdir in self._throwaways

    def _repo_of(self, path: str) -> str | None:
        """The prefix of the repo whose data this is: the root, or a member of a root that is a folder of repos."""
        if not is_any_git_data(path):
            return None
        prefix, members = split_repo(path)[0], self.paths.policy.members
        is_member = members and prefix and members.member_at(prefix[:-1]) == prefix[:-1]
        return prefix if is_member or not prefix else None

    def _is_gits_own(self, path: str, directory: bool) -> bool:
        prefix, name = split_repo(path)
        if prefix and not self.paths.decide_write(prefix[:-1], directory=True).allowed:
            return False
        return self._reach.standing(name, directory) is Standing.TRACKED

    def _switches_policy(self, path: str) -> bool:
        """The ledger keeps the old policy in force until the owner has accepted what the switch brought."""
        return path == POLICY_NAME and self._reach.brings_changes and not self.paths.policy.scratch.match(path)

    def _is_instructions(self, path: str) -> bool:
        directory, _, name = path.rpartition("/")
        return path in self._spec.oversight.imported() or is_instruction_file(directory, name)

    def _may_hold_work(self, top: str) -> bool:
        """What git doesn't ignore may be somebody's work, even in scratch."""
        if top not in self._is_ignored:
            self._is_ignored[top] = bool(_ONLY_CACHES.search(top) or self._git.ignored([top]))
        return not self._is_ignored[top]
