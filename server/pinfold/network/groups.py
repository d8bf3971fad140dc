"""What the groups of a `[network]` table hold in one workspace."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from pinfold.filesystem import Watched
from pinfold.guard.hosts import GROUPS, REGISTRIES, REMOTES, Host, host_of_url, parse_pattern
from pinfold.guard.policy.layers import Policy
from pinfold.network.remotes import Remotes
from pinfold.sandbox.context import SandboxContext

if TYPE_CHECKING:
    from pinfold.network.owner import Owner
    from pinfold.network.registries import Registries


class Membership:
    """The groups that hold one host. Each is looked into only if a table names it."""

    def __init__(self, holds: dict[str, Callable[[], bool]]) -> None:
        self.holds = holds

    def __contains__(self, group: object) -> bool:
        return self.holds[str(group)]()


class Groups:
    """Cheap to make: nothing is looked up before it is needed."""

    def __init__(self, context: SandboxContext) -> None:
        self._context = context
        self._known: Watched[tuple[Owner, Registries]] = Watched(lambda _: [])
        self.remotes = Remotes(context.git, context.directories.top, lru_cache(maxsize=64)(self._real_name))

    def owner(self, policy: Policy) -> "Owner":
        return self._of(policy)[0]

    def registries(self, policy: Policy) -> "Registries":
        return self._of(policy)[1]

    def holding(self, host: Host, policy: Policy) -> Membership:
        """For a `Connect`. It uses no network, so download hosts count only once a proxy has learnt them."""
        registries = self.registries(policy)
        return Membership(
            {
                REGISTRIES: lambda: registries.is_known_download_host(host) or registries.holds(host),
                REMOTES: lambda: host in self.remotes.hosts(),
            }
        )

    def expanded(self, policy: Policy) -> dict[str, list[str]]:
        """The hosts of each group that the policy names."""
        found: dict[str, list[Host]] = {}
        if REGISTRIES in (named := listed_names(policy)):
            urls = [url for urls in self.registries(policy).by_tool().values() for url in urls]
            found[REGISTRIES] = [*filter(None, map(host_of_url, urls))]
        if REMOTES in named:
            found[REMOTES] = self.remotes.hosts()
        return {group: sorted(set(map(str, found[group]))) for group in GROUPS if group in found}

    def _of(self, policy: Policy) -> tuple["Owner", "Registries"]:
        from pinfold.network.owner import Owner
        from pinfold.network.registries import Registries  # slow to import

        return self._known.get(
            policy.environment, lambda: (owner := Owner(self._context, policy.environment), Registries(owner))
        )

    def _real_name(self, alias: Host) -> Host | None:
        from pinfold.network.owner import Owner

        owner = Owner(self._context, Policy(()).environment)
        config = f"{owner.home}/.ssh/config"
        shown = owner.output(["ssh", "-F", config, "-G", "--", alias.name]) if owner.owns_ssh_config() else ""
        return host_of_url(f"https://{found[1]}") if (found := re.search("^hostname (.+)", shown, re.M)) else None


def listed_names(policy: Policy) -> set[str]:
    tables = [layer.network for layer in policy.layers if layer.network]
    return {parse_pattern(text).name for table in tables for text in (*table.read, *table.publish)}
