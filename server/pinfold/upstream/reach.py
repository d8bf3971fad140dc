"""Where a server may connect: the policy's `[network]` with the server's own hosts in place of the base's lists."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pinfold.guard.actions import Use
from pinfold.guard.call import Call
from pinfold.guard.decision import Code, Decision, Effect, deny
from pinfold.guard.hosts import Host
from pinfold.guard.policy.schema import Network
from pinfold.guard.reach import host_key
from pinfold.network.groups import Groups
from pinfold.network.session import Session
from pinfold.network.traffic import Traffic
from pinfold.sandbox.route import Route


def with_hosts(call: Call, hosts: list[str]) -> Call:
    """`deny` and `tunnel` still hold, and so do the tables of the layers that narrow."""
    base, *others = call.policy.layers
    table = (base.network or Network()).model_copy(update={"read": [], "publish": hosts})
    policy = replace(call.policy, layers=(base._replace(network=table), *others))
    return replace(call, paths=replace(call.paths, policy=policy))


class _Visits(Traffic):
    """A request doesn't say which call it is for, so each call that is under way records it."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.under_way: dict[Traffic, tuple[Call, Effect]] = {}
        self.last_failure = ""

    def record(self, host: Host, method: str, decision: Decision) -> None:
        for traffic in list(self.under_way):
            traffic.record(host, method, decision)

    def note(self, failure: str) -> None:
        self.last_failure = failure
        for traffic in list(self.under_way):
            traffic.note(failure)


class Reach:
    """One server's calls that are under way, and from its start on its proxy."""

    def __init__(self, name: str, call: Call) -> None:
        self.name, self.visits = name, _Visits(call)
        self._lock = threading.Lock()
        self._session: _ServerSession | None = None

    def open(self, call: Call, groups: Groups, route: Route, program: str) -> Session:
        session = _ServerSession(self, call, groups, route, program)
        with self._lock:
            self._session = session
            session.follow_visits()
        return session

    @contextmanager
    def visit(self, call: Call, level: Effect) -> Iterator[Traffic]:
        self.visits.under_way[traffic := Traffic(call)] = (call, level)
        self._follow()
        try:
            yield traffic
        finally:
            del self.visits.under_way[traffic]
            self._follow()

    def _follow(self) -> None:
        with self._lock:
            if self._session:
                self._session.follow_visits()


class _ServerSession(Session):
    def __init__(self, reach: Reach, call: Call, groups: Groups, route: Route, program: str) -> None:
        self._name, self._visits = reach.name, reach.visits
        super().__init__(self._narrowed(call), groups, reach.visits, route, program, Effect.FETCH, logs_in=False)

    def follow_visits(self) -> None:
        visits = list(self._visits.under_way.values())
        self._level = max([Effect.FETCH, *(level for _, level in visits)])
        # No approval adds a host.
        deleting = f"{Use.DELETE.value} "
        self._approved = {key for call, _ in visits for key in call.approved if key.subject.startswith(deleting)}

    def _current_call(self) -> Call:
        return self._narrowed(replace(self._call, paths=self._call.principal.rules()))

    def _narrowed(self, call: Call) -> Call:
        server = call.policy.servers.get(self._name)
        return with_hosts(call, server.hosts if server and call.policy.ask_up_to >= Effect.FETCH else [])

    def _decide(self, host: Host, method: str, use: Use, path: str | None = None) -> Decision:
        decision, table = super()._decide(host, method, use, path), f"servers.{self._name}"
        if decision.code is Code.EFFECT_TOO_HIGH:
            reason = f"{method} would write to `{host}`, which a server may do only during a call at E4 (publish)"
            hint = f'if the tool is meant to, the owner can give it "E4" in `{table}.tools`'
            return replace(decision, reason=reason, rule=f"{table}.tools", hint=hint)
        if decision.asks - {host_key(Use.DELETE, host)}:
            reason, hint = f"the server may not reach `{host}`", f"the owner can list it in `{table}.hosts`"
            return deny(decision.effect, Code.COMMAND_NOT_ALLOWED, reason, f"{table}.hosts", hint)
        return decision
