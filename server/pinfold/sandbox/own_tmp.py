"""Which paths beneath /tmp stand for the sandbox's temp directory."""

import os
from collections.abc import Sequence
from functools import cached_property

from pinfold.guard.paths import is_beneath
from pinfold.guard.policy.layers import Policy
from pinfold.sandbox.context import SandboxContext


class OwnTmp:
    def __init__(self, context: SandboxContext, policy: Policy, temp: str = "", shown: Sequence[str] = ()) -> None:
        self._context, self._policy, self._shown = context, policy, shown
        self._temp = temp or context.homes.temp

    @cached_property
    def _real(self) -> set[str]:
        """The directories of /tmp that hold something real, such as the repo. Its siblings are not the agent's."""
        context, homes = self._context, self._context.homes
        nameable = context.base_environment(self._policy).nameable
        real = (context.root, homes.owner, str(homes.directories.top), homes.temp, *nameable, *self._shown)
        return {"/".join(path.split("/")[:3]) for path in real if is_beneath(path, "/tmp")}

    def holds(self, path: str) -> bool:
        return is_beneath(path, "/tmp") and not is_beneath(path, *self._real)

    def on_disk(self, path: str) -> str:
        if path.startswith("/tmp") and self.holds(plain := os.path.normpath(path)):
            return self._temp + plain.removeprefix("/tmp")
        return path
