"""Finding the policy that holds now. The files are read for every call, and compiled when they change."""

import hashlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pinfold import data
from pinfold.guard.globs import PathSet, literal
from pinfold.guard.policy.anchoring import as_meant, seen_from, warnings
from pinfold.guard.policy.compose import Narrowing, Source, compose, profile_source
from pinfold.guard.policy.extending import Chain
from pinfold.guard.policy.files import RepoPolicyFile, missing, read_policy
from pinfold.guard.policy.layers import Policy
from pinfold.guard.policy.members import RepoFolder
from pinfold.guard.policy.schema import POLICY_NAME
from pinfold.guard.policy.widening import widenings
from pinfold.guard.root import STAGING_PATTERN, find_git_directories, find_top_level
from pinfold.store.directories import StateDirectories
from pinfold.store.trust import Trust


class PolicyChoice(NamedTuple):
    """What the command line says of the policy."""

    base: str | None = None
    """A profile's name or a file's absolute path."""
    flags: Narrowing = Narrowing()


def profiles() -> dict[str, dict[str, Any]]:
    return {name: data.policy_data(f"profiles/{name}") for name in data.policy_names("profiles")}


def trust_of(root: str) -> Trust:
    directories, top = find_git_directories(root), find_top_level(root)
    return Trust(root, f"{directories[1]}\0{os.path.relpath(root, top)}" if directories and top else root)


def _is_same(path: str, other: str) -> bool:
    return path == os.path.realpath(other) or path == other


def _chain(file: RepoPolicyFile) -> Chain | None:
    return None if (content := file.read()) is None else Chain.of(file.path, content)


class Policies:
    def __init__(
        self, root: str, directories: StateDirectories, choice: PolicyChoice, load: Callable[[str, bytes], Source]
    ) -> None:
        """`load` parses a file, and tries its rules on their examples, which takes the shell."""
        self.role, self._load = choice.flags.role, load
        self._root, self._directories, self._choice = root, directories, choice
        self._base_file = choice.base if choice.base and os.path.isabs(choice.base) else None
        self.file = RepoPolicyFile(root)
        self._trust = trust_of(root)
        self._top = find_top_level(root) or Path(root)
        parents = (parent for parent in Path(root).parents if parent.is_relative_to(self._top))
        self._files_above = [RepoPolicyFile(str(parent)) for parent in parents]
        self._is_in_repo = find_top_level(root) is not None
        self._of_members: dict[str, Policies] = {}
        self._compiled: tuple[object, Policy] | None = None

    def current(self) -> Policy:
        base = Chain.of(self._base_file, self._required(self._base_file)) if self._base_file else None
        repo = _chain(self.file)
        trusted = repo is not None and not self._choice.base and self._trust.covers(repo.pinned)
        above = {file.path: chain for file in self._files_above if (chain := _chain(file))}
        compiled, files = self._compiled, (base, repo, trusted, above, self.file.is_kept)
        if compiled is None or compiled[0] != files:
            compiled = self._compiled = (files, self._compile(*files))
        return compiled[1]

    def _required(self, path: str) -> bytes:
        tracked = next((file for file in (self.file, *self._files_above) if _is_same(file.path, path)), None)
        if (content := tracked.read() if tracked else read_policy(path)) is None:
            raise missing(path)
        return content

    def _of_member(self, member: str) -> Policy:
        if member not in self._of_members:
            self._of_members[member] = Policies(f"{self._root}/{member}", self._directories, PolicyChoice(), self._load)
        return self._of_members[member].current()

    def _compile(
        self,
        base_chain: Chain | None,
        repo_chain: Chain | None,
        trusted: bool,
        above_chains: dict[str, Chain],
        is_kept: bool,
    ) -> Policy:
        warned: list[str] = []

        def load(name: str, chain: Chain, directory: str) -> Source:
            source, directories = chain.source(name, self._load), self._in_each_checkout(directory)
            warned.extend(warnings(source, directories))
            return as_meant(source, directories)

        name = str(self.file.copy) if is_kept else POLICY_NAME
        repo = None if repo_chain is None else load(name, repo_chain, self._root)
        if self._base_file and base_chain is not None:
            base = load(self._base_file, base_chain, self._root)
        else:
            base = profile_source(self._choice.base or "standard", profiles())
        above = []
        for path, chain in above_chains.items():
            directory = os.path.dirname(path)
            prefix = os.path.relpath(self._root, directory)
            # A file that `--policy` names has its write scope read from the root.
            above.append(seen_from(load(path, chain, directory), prefix, keep_scope=path != self._base_file))
        chains = (base_chain, repo_chain, *above_chains.values())
        pinned = [chain and chain.pinned for chain in chains]
        extended = [path for chain in chains if chain for path, _ in chain.extended]
        files = (self._choice, *pinned[:2], trusted, *pinned[2:])
        digest = hashlib.sha256(repr(files).encode()).hexdigest()

        def composed(base: Source, repo: Source | None) -> Policy:
            policy = compose(base, repo, self._choice.flags, above)
            idle = [name for name in policy.review.lane if name not in (*policy.review.lanes, "code", "plan")]
            said = [*warned, *(f"`{name}` is not in review.lanes, so its settings do nothing" for name in idle)]
            return self._sealed(replace(policy, warnings=tuple(dict.fromkeys(said))), digest, extended)

        if repo and trusted:
            return composed(repo, None)
        both = composed(base, repo)
        if not repo or self._choice.base or not (wider := widenings(repo.full, base.full)):
            return both
        return replace(both, if_trusted=composed(repo, None), needs_trust=tuple(wider))

    def _in_each_checkout(self, directory: str) -> list[str]:
        """An absolute path that was written for the main worktree holds in a linked one too."""
        own, common = find_git_directories(self._root) or (None, None)
        if common is None or own == common or common.name != ".git":
            return [directory]
        return [directory, str(common.parent / Path(directory).relative_to(self._top))]

    def _sealed(self, policy: Policy, digest: str, extended: list[str]) -> Policy:
        own = [self.file.path, self._base_file, *extended, sys.executable, sys.prefix, sys.base_prefix]
        own += [str(directory) for directory in (data.PACKAGE, data.POLICIES, data.PROMPTS)]
        return replace(
            policy,
            sealed=PathSet([POLICY_NAME, STAGING_PATTERN, *self._inside_root(own)], folded=True),
            hidden=PathSet(self._inside_root([str(self._directories.top)]), folded=True),
            digest=digest,
            members=None if self._is_in_repo else RepoFolder(self._root, policy.scratch, self._of_member),
        )

    def _inside_root(self, paths: list[Any]) -> list[str]:
        prefix = f"{self._root}/"
        spellings = {spelling for path in paths if path for spelling in (path, os.path.realpath(path))}
        return [literal(path.removeprefix(prefix)) for path in sorted(spellings) if path.startswith(prefix)]
