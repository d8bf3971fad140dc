"""One program's proxy: each request becomes a `Connect`, which the gate decides under the policy that holds now."""

import socket
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from pinfold.guard.actions import Connect, Use
from pinfold.guard.call import Call
from pinfold.guard.decision import ApprovalKey, Asking, Decision, Effect, Refusal, allow
from pinfold.guard.gate import decide
from pinfold.guard.hosts import REGISTRIES, REMOTES, Host, host_of_url
from pinfold.guard.reach import host_key, is_tunnelled
from pinfold.network import settings, ssh
from pinfold.network.addresses import why_forbidden
from pinfold.network.authority import Authority
from pinfold.network.groups import Groups, Membership, listed_names
from pinfold.network.logins import Vault
from pinfold.network.proxy import Proxy
from pinfold.network.registries import may_vouch_for
from pinfold.network.requests import Request
from pinfold.network.traffic import Traffic
from pinfold.network.upstream import Headers
from pinfold.network.wire import Failure
from pinfold.sandbox.environment.broker import Broker
from pinfold.sandbox.environment.logins import GrantExtras, Logins
from pinfold.sandbox.route import Route

_MOST_REDIRECTS = 50_000


class Session:
    """The proxy's `Warden`, and the sandbox's `Proxied`."""

    def __init__(
        self, call: Call, groups: Groups, traffic: Traffic, route: Route, program: str, level: Effect, logs_in: bool
    ) -> None:
        """`level` is E3 or E4. `logs_in`: the program may use the owner's ssh keys."""
        self.route = route
        self._call, self._groups, self._traffic = call, groups, traffic
        self._program, self._level, self._logs_in = program, level, logs_in
        self._owner, self._registries = groups.owner(call.policy), groups.registries(call.policy)
        if REGISTRIES in listed_names(call.policy):
            self._registries.prepare(program)
        self._remotes = cache(groups.remotes.hosts)
        standing = map(ApprovalKey.parse, call.worktree.approvals.standing(call.principal.id))
        self._approved = {key for key in (*call.approved, *standing) if key.asking is Asking.HOST}
        self._redirects: dict[Host, set[str]] = {}
        self._vault = Vault(self._is_tunnelled)
        self._authority, self._upstream = Authority(), settings.upstream_for(self._owner, program)
        self._is_closed, self._cleanup = False, ExitStack()
        self._cleanup.callback(route.close)
        self._cleanup.callback(Proxy(route.listener, self, self._upstream, self._authority, route.token).close)

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def adapt(self, extras: GrantExtras, home: str, logins: Logins | None) -> None:
        settings.add_files(extras, self._owner, self._authority, self._upstream)
        extras.forced_git_config.append(("http.proxy", self.variables(home, {})["http_proxy"]))
        self._vault.hide_gh(extras)
        if logins:
            extras.git = self._vault.hide_git_settings(extras.git, self._remotes())
        if logins and logins.has_credential_helper():
            broker = Broker(
                tempfile.mkdtemp(dir=home),
                lambda args, request: self._vault.hide_answer(request, logins.fill_credential(args, request)),
            )
            self._cleanup.callback(broker.close)
            extras.sockets.append(broker.socket)
            # The empty value drops the repo's own helpers, which could store a placeholder.
            extras.forced_git_config += [("credential.helper", ""), ("credential.helper", broker.client)]

    def variables(self, home: str, env: Mapping[str, str]) -> dict[str, str]:
        named = listed_names(self._call.policy)
        hosts = [
            *(self._remotes() if REMOTES in named else ()),
            *(self._registries.configured() if REGISTRIES in named else ()),
            *filter(None, (host_of_url(f"https://{key.subject.partition(' ')[2]}") for key in self._approved)),
        ]
        proxied = named | {host.name for host in hosts}
        direct = [name for name in settings.LOOPBACK_NAMES if name not in proxied]
        if any(name.endswith(".localhost") for name in proxied):  # NO_PROXY matches the ends of names
            direct = [name for name in direct if name != "localhost"]
        return settings.variables(self.route, home, direct, env.get("JAVA_TOOL_OPTIONS", ""))

    def admit_connection(self, host: Host) -> bool:
        decision = self._decide(host, "CONNECT", Use.READ)
        if decision.asks and self._level >= Effect.PUBLISH:  # it may be about to publish, so ask for that at once
            decision = self._decide(host, "CONNECT", Use.WRITE)
        if decision.allowed and not self._is_tunnelled(host):
            return False  # each request inside is recorded
        self._enforce(host, "CONNECT", decision)
        return True

    def admit(self, host: Host, request: Request, use: Use) -> None:
        self._enforce(host, request.method, self._decide(host, request.method, use, request.path))
        self._registries.note_page(host, request.path)

    def with_logins(self, host: Host, headers: Headers, *, tls: bool) -> Headers:
        return self._vault.swapped(host, headers, tls=tls)

    def carry_ssh(self, host: Host, wanted: str, accept: Callable[[], socket.socket]) -> None:
        command = ssh.parse_command(host, wanted)

        def check() -> None:
            # The path is no HTTP one, so no redirect opens the host.
            self._enforce(host, command.service, self._decide(host, command.service, command.use, ""))

        check()
        if not self._logs_in:
            raise Failure(400, f"`{self._program}` has none of the owner's logins, so it can't use git over ssh")
        # Without a table git has only the agent, and a table that is not the base's must not add to that.
        start = ssh.owners_ssh(self._owner, command, with_key_files=bool(self._call.policy.layers[0].network))
        ssh.carry(start, command, self._owner.environment, accept(), check)

    def note_redirect(self, host: Host, location: str) -> None:
        """A registry's redirect opens that one path, since storage hosts hold anyone's buckets."""
        target = host_of_url(location)
        if target and target != host and may_vouch_for(host, target) and REGISTRIES in listed_names(self._call.policy):
            is_registry = self._registries.is_known_download_host(host) or self._registries.holds(host, self._program)
            if is_registry and sum(map(len, list(self._redirects.values()))) < _MOST_REDIRECTS:
                self._redirects.setdefault(target, set()).add(unquote(urlsplit(location).path or "/"))

    def note_failure(self, failure: Failure) -> None:
        if not self._is_closed:
            self._traffic.note(failure.reason)

    def _enforce(self, host: Host, method: str, decision: Decision) -> None:
        self._traffic.record(host, method, decision)
        if not decision.allowed:
            raise Failure(403, decision.reason)

    def _decide(self, host: Host, method: str, use: Use, path: str | None = None) -> Decision:
        if self._is_closed:
            raise Failure(403, "the program has ended")
        try:
            call = self._current_call()
            connect = Connect(host, method, use, self._level, self._holding(host, use, path))
            decision = decide(call, connect)
            if self._open_questions(decision, host) and use is Use.READ and self._is_download_host(call, host):
                decision = decide(call, connect._replace(groups=self._holding(host, use, path)))
        except Refusal as refusal:
            return refusal.decision()
        if decision.answer != "ask":
            return decision
        # A person may approve a port of this machine, but a metadata address has to be listed.
        if host.is_address and not host.is_loopback and (kind := why_forbidden(ip_address(host.name))):
            return replace(decision, answer="deny", reason=f"`{host}` is {kind}, and is not listed", asks=frozenset())
        return decision if self._open_questions(decision, host) else allow(decision.effect, "an approval")

    def _open_questions(self, decision: Decision, host: Host) -> frozenset[ApprovalKey]:
        implied = {host_key(Use.READ, host)} if host_key(Use.WRITE, host) in self._approved else set()
        return decision.asks - self._approved - implied

    def _current_call(self) -> Call:
        """An edit of the policy holds from the next request. Removing the table opens nothing for this program."""
        paths = self._call.principal.rules()
        return replace(self._call, paths=paths) if paths.policy.lists_hosts else self._call

    def _holding(self, host: Host, use: Use, path: str | None = None) -> Membership:
        def is_registry() -> bool:
            paths = self._redirects.get(host, ())
            redirected = bool(paths) if path is None else unquote(path) in paths
            is_download = use is Use.READ and (redirected or self._registries.is_known_download_host(host))
            return is_download or self._registries.holds(host, self._program)

        return Membership({REGISTRIES: is_registry, REMOTES: lambda: host in self._remotes()})

    def _is_download_host(self, call: Call, host: Host) -> bool:
        def may_ask(registry: Host) -> bool:
            return decide(call, Connect(registry, "GET", Use.READ, self._level, {REGISTRIES})).allowed

        find = partial(self._registries.find_download_host, host, self._upstream, may_ask)
        return REGISTRIES in listed_names(call.policy) and find()

    def _is_tunnelled(self, host: Host) -> bool:
        try:
            return is_tunnelled(self._current_call().policy, host, self._holding(host, Use.WRITE))
        except Refusal:
            return False
