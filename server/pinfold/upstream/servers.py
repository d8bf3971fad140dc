"""One connection's other servers: which tools they publish, and when each starts and stops."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from pinfold.guard import approvals
from pinfold.guard.call import Call, Caller, Checks, Principal
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.policy.layers import Policy
from pinfold.guard.policy.loading import trust_of
from pinfold.guard.policy.schema import Server
from pinfold.guard.registry import Tool
from pinfold.guard.result import Result, one_line
from pinfold.logs import logger
from pinfold.tools.shell.jobs import Jobs
from pinfold.upstream.pins import Definitions, Pin
from pinfold.upstream.tokens import without_tokens
from pinfold.upstream.tool import SEPARATOR, ForwardedTool, tools_of
from pinfold.workspace import Workspace

if TYPE_CHECKING:
    from pinfold.sandbox.cell import Cell
    from pinfold.upstream.link import Link
    from pinfold.upstream.results import Screen

FIRST_LIST_S = 3.0


class Servers:
    """A source of the registry's tools. Finding and listing start nothing: the gate also tries untrusted policies."""

    def __init__(self, workspace: Workspace, jobs: Jobs, principal: Principal, checks: Callable[[], Checks]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        """Called, from any thread, when the tools are no longer those that were last listed."""
        self._workspace, self._jobs, self._principal, self._checks = workspace, jobs, principal, checks
        self._known: dict[tuple[str, str], Upstream] = {}
        self._listed: list[Tool[Any]] | None = None
        self._seen: list[object] = []
        self._lock, self._is_closed = threading.Lock(), False

    def find(self, call: Call) -> Tool[Any] | None:
        prefix, policy = call.tool.partition(SEPARATOR)[0], call.policy
        if prefix in policy.servers and SEPARATOR in call.tool:
            return self._upstream(prefix, policy).find(call.tool)
        if policy.if_trusted and prefix in policy.if_trusted.servers:
            hint = f"the owner can run `{approvals.owner_command(self._workspace, 'trust')}`"
            raise Refusal(Code.COMMAND_NOT_ALLOWED, f"only a trusted policy starts the server `{prefix}`", hint=hint)
        return None

    def listed(self, policy: Policy) -> list[Tool[Any]]:
        tools: list[Tool[Any]] = []
        for name in policy.servers:
            with suppress(Refusal, OSError):  # a call says what is wrong
                tools += self._upstream(name, policy).tools().values()
        return [tool for tool in tools if policy.decide_effect(tool.effect, tool.name).answer != "deny"]

    def await_first_use(self, policy: Policy) -> None:
        """Start the servers that have no pin. Some clients list only once, so a server's very first try is awaited."""
        deadline = time.monotonic() + FIRST_LIST_S
        for link in self._start_unpinned(policy):
            link.settled.wait(max(deadline - time.monotonic(), 0))

    def has_untried(self, policy: Policy) -> bool:
        """Whether `await_first_use` could wait."""
        pins = (self._upstream(name, policy).pin.read() for name in policy.servers)
        return any(pinned.accepted is None and not pinned.tried for pinned in pins)

    def note_listing(self, policy: Policy) -> None:
        self._listed = self.listed(policy)

    def before_calling(self, tool: str, caller: Caller) -> None:
        """Without a pin the gate can't know a tool's level, so the server has to start first."""
        name, separator, _ = tool.partition(SEPARATOR)
        with suppress(Refusal, OSError):  # the gate says what is wrong
            if separator and name in (policy := self._principal.rules().policy).servers:
                upstream = self._upstream(name, policy)
                if upstream.pin.read().accepted is None:
                    upstream.link(self._idle_call(name)).await_start(caller)

    def warnings(self, policy: Policy) -> list[str]:
        """For the owner. It starts nothing, so a server that was never used has none."""
        return [warning for name in policy.servers for warning in self._upstream(name, policy).warnings()]

    def after_call(self, call: Call, result: Result) -> None:
        if not (self._known or call.policy.servers):
            return
        with suppress(Refusal, OSError):
            seen: list[object] = [call.policy.digest, *(upstream.pin.read() for upstream in list(self._known.values()))]
            if seen != self._seen:
                self._seen = seen
                threading.Thread(target=self._follow_the_policy, name="servers", daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        links = [link for upstream in list(self._known.values()) for link in upstream.stop(for_good=True)]
        for link in links:
            link.close()

    def _start_unpinned(self, policy: Policy) -> list["Link"]:
        """Gives those that no connection has tried before."""
        first = []
        for name in policy.servers:
            with suppress(Refusal, OSError):
                upstream = self._upstream(name, policy)
                if (pinned := upstream.pin.read()).accepted is None and not upstream.has_started:
                    link = upstream.link(self._idle_call(name))
                    first += [] if pinned.tried else [link]
        return first

    def _follow_the_policy(self) -> None:
        with suppress(Refusal, OSError):
            policy = self._principal.rules().policy
            for upstream in list(self._known.values()):
                upstream.stop_unless_under(policy)
            if self._listed is None:
                return
            self._start_unpinned(policy)
            if self._listed != (now := self.listed(policy)):
                self._listed = now
                self.on_change()

    def _upstream(self, name: str, policy: Policy) -> "Upstream":
        server = policy.servers[name]
        with self._lock:
            if self._is_closed:
                raise Refusal(Code.IO_ERROR, "the server is shutting down")
            if (key := (name, repr(server))) not in self._known:
                self._known[key] = Upstream(name, server, self._workspace, self._jobs, self._follow_the_policy)
            return self._known[key]

    def _idle_call(self, name: str) -> Call:
        """What a server starts under when no call of its own has been decided."""
        principal = self._principal
        return Call(self._workspace, principal, self._checks(), Caller("pinfold"), principal.rules(), name, {})


class Upstream:
    """One `[servers.NAME]` table. A link that has failed is replaced by the next call."""

    def __init__(self, name: str, server: Server, workspace: Workspace, jobs: Jobs, on_pin: Callable[[], None]) -> None:
        self._name, self._server, self._workspace, self._jobs, self._on_pin = name, server, workspace, jobs, on_pin
        self.pin = Pin.of(trust_of(workspace.root.path), name, server)
        self._tools: tuple[Definitions | None, dict[str, ForwardedTool]] = (None, {})
        self._link: Link | None = None
        self._writers: set[Link] = set()
        self._digest = ""
        self._lock, self._is_closed = threading.Lock(), False

    @property
    def has_started(self) -> bool:
        return self._link is not None

    def tools(self) -> dict[str, ForwardedTool]:
        accepted = self.pin.read().accepted
        if accepted is not None and accepted is not self._tools[0] and accepted != self._tools[0]:
            tools, warnings = tools_of(self._name, self._server, accepted, self._forward)
            self._tools = (accepted, tools)
            for warning in warnings:
                logger().warning("%s", one_line(warning))
        return self._tools[1]

    def warnings(self) -> list[str]:
        pinned = self.pin.read()
        found = tools_of(self._name, self._server, pinned.accepted, self._forward)[1] if pinned.accepted else []
        return found if pinned.changed is None else [f"{self._changed().reason}; run `pinfold trust`", *found]

    def find(self, tool: str) -> ForwardedTool | None:
        pinned = self.pin.read()
        if pinned.changed is not None:
            self.stop()
            raise self._changed()
        if pinned.accepted is None:
            failure = self._link and self._link.failure
            raise failure or Refusal(Code.IO_ERROR, f"the server `{self._name}` has not started yet", hint="try again")
        return self.tools().get(tool)

    def link(self, call: Call) -> "Link":
        """The one that serves every tool but those that write."""
        self.stop_unless_under(call.policy)
        with self._lock:
            if self._link is None or self._link.failure:
                self._link, self._digest = self._start(call, None), call.policy.digest
            return self._link

    def stop_unless_under(self, policy: Policy) -> None:
        """A sandbox is built once, so another policy takes another process."""
        if self._link and self._digest != policy.digest:
            reason = f"the policy changed, so the server `{self._name}` was stopped"
            self._link.fail(Refusal(Code.CONFLICT, reason, hint="call it again"))

    def stop(self, *, for_good: bool = False) -> list["Link"]:
        with self._lock:
            self._is_closed |= for_good
            links = [*filter(None, [self._link]), *self._writers]
        for link in links:
            link.fail(Refusal(Code.IO_ERROR, f"the server `{self._name}` was stopped"))
        return links

    def _start(self, call: Call, cell: "Cell | None") -> "Link":
        # Slow to import.
        from pinfold.upstream.link import Link
        from pinfold.upstream.process import Sandboxed
        from pinfold.upstream.remote import Remote

        if self._is_closed:
            raise Refusal(Code.IO_ERROR, "the server is shutting down")
        self.pin.note_tried()
        name, server, place = self._name, self._server, self._workspace
        carrier = Remote(name, server, call, place) if server.url else Sandboxed(name, server, call, place, cell)
        patience_s = server.timeout_s or call.policy.limits.wait_s
        return Link(name, carrier, self._require_pinned, lambda it: call.mask(without_tokens(server, it)), patience_s)

    def _require_pinned(self, live: Definitions) -> None:
        if not self.pin.holds(live):
            raise self._changed()
        self._on_pin()

    def _changed(self) -> Refusal:
        reason = f"the server `{self._name}` has changed its definitions, and is stopped"
        hint = f"the owner can see the difference with `{approvals.owner_command(self._workspace, 'trust')}`"
        return Refusal(Code.POLICY_ERROR, reason, rule="a server's definitions are pinned", hint=hint)

    def _forward(self, call: Call, tool: ForwardedTool, arguments: dict[str, Any]) -> Result:
        from pinfold.upstream.results import Screen  # slow to import

        screen = Screen(self._name, self._server, call, self._workspace, self._jobs)
        if tool.writes:
            return self._forward_writing(call, tool, arguments, screen)
        link = self.link(call)
        with link.carrier.visit(call, tool.effect) as traffic:
            result = screen.result_of(lambda: link.call(tool.original, arguments, call, screen))
        return traffic.added_to(result.with_facts(sandbox=None if self._server.url else self._workspace.tier))

    def _forward_writing(self, call: Call, tool: ForwardedTool, arguments: dict[str, Any], screen: "Screen") -> Result:
        from pinfold.upstream.process import in_transaction  # slow to import

        def run(cell: "Cell") -> Result:
            with self._lock:
                if len(self._writers) >= call.policy.limits.jobs:
                    reason = f"{len(self._writers)} calls to the server `{self._name}` are under way"
                    raise Refusal(Code.TOO_LARGE, reason, rule="limits.jobs", hint="wait for one to end")
                self._writers.add(link := self._start(call, cell))
            try:
                with closing(link):
                    answer = link.call(tool.original, arguments, call, screen)
            finally:
                self._writers.discard(link)
            return screen.result_of(lambda: answer)

        return in_transaction(self._name, self._workspace, call, tool.effect, run)
