"""A root that is no repo may be a folder of repos, its members. Git in one is held to that repo's own policy too."""

import os
from collections.abc import Callable
from dataclasses import replace

from pinfold.guard.globs import PathSet, Scope
from pinfold.guard.policy.anchoring import rebase
from pinfold.guard.policy.layers import Layer, Policy
from pinfold.guard.policy.schema import POLICY_NAME


class RepoFolder:
    def __init__(self, root: str, scratch: PathSet, policy_at: Callable[[str], Policy]) -> None:
        self._root, self._scratch, self._policy_at = root, scratch, policy_at

    def member_at(self, path: str) -> str | None:
        directory = ""
        for name in path.split("/") if path else ():
            directory = f"{directory}/{name}" if directory else name
            # A repo in scratch may be a command's own.
            if name == ".git" or self._scratch.match(directory, directory=True):
                return None
            git = f"{self._root}/{directory}/.git"
            if os.path.isdir(git) and os.path.realpath(git) == git and not os.path.lexists(f"{git}/commondir"):
                return directory
        return None

    def own_layers(self, member: str) -> tuple[Layer, ...]:
        return tuple(layer for layer in self._own(member).layers if layer.source.endswith(".toml"))

    def policy_of(self, member: str, outer: Policy) -> Policy:
        def moved(patterns: PathSet) -> PathSet:
            return PathSet(rebase(patterns.patterns, member), folded=True)

        own = self._own(member)
        layers = (
            layer._replace(
                write=layer.write and Scope(rebase(layer.write.patterns, member, scope=True)),
                protect=moved(layer.protect),
                secrets=moved(layer.secrets),
            )
            for layer in outer.layers
        )
        return replace(
            own.narrowed(*layers),
            sealed=moved(outer.sealed),
            hidden=moved(outer.hidden),
            scratch=PathSet(rebase(outer.scratch.patterns, member)),
            owner_secrets=(*own.owner_secrets, *map(moved, outer.owner_secrets)),
        )

    def _own(self, member: str) -> Policy:
        own = self._policy_at(member)
        named = (it._replace(source=f"{member}/{POLICY_NAME}") if it.source == POLICY_NAME else it for it in own.layers)
        return replace(own, layers=tuple(named))
