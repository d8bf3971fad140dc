"""A command under a `[network]` table: the questions before its start, and a proxy for each networked program."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pinfold.commands.facts import Facts
from pinfold.guard.actions import Action, Batch, Connect, Exec, Use
from pinfold.guard.call import Call
from pinfold.guard.decision import ApprovalKey, Asking, Decision, Effect, ask, strictest
from pinfold.guard.gate import admit
from pinfold.guard.invocation import Invocation, Reach
from pinfold.network.traffic import Traffic
from pinfold.sandbox.cell import Cell, Process, Program
from pinfold.sandbox.route import open_route
from pinfold.shell.analyze.analyzer import analyze
from pinfold.shell.analyze.check import CheckedCommand, rule_on
from pinfold.workspace import Workspace


def with_connects(
    workspace: Workspace, call: Call, action: Exec, checked: CheckedCommand, cwd: str, facts: Facts
) -> Action:
    """Add one for each host in the command's words. A program at E4 is taken to publish to those that it names."""
    if not (checked.script and may_be_proxied(call, checked)):
        return action
    parts = [part for part in analyze(checked.script, cwd, facts.variables) if isinstance(part, Invocation)]
    reaches = [ruling.reach for part in parts if (ruling := rule_on(part, facts)).grant.network]
    if workspace.tier == "none" and reaches:
        action = action._replace(rating=strictest([action.rating, _unenforced()]))
    connects = [connect for reach in dict.fromkeys(reaches) for connect in connects_of(workspace, call, reach)]
    return Batch((action, *connects)) if connects else action


def connects_of(workspace: Workspace, call: Call, reach: Reach) -> list[Connect]:
    use = Use.WRITE if reach.level >= Effect.PUBLISH else Use.READ
    return [Connect(it, "CONNECT", use, reach.level, workspace.groups.holding(it, call.policy)) for it in reach.hosts]


def may_be_proxied(call: Call, checked: CheckedCommand) -> bool:
    return call.policy.lists_hosts and checked.decision.effect >= Effect.FETCH and checked.decision.answer != "deny"


def _unenforced() -> Decision:
    reason = "it would get the whole network, since `[network]` can't be enforced without a sandbox"
    return ask(Effect.FETCH, ApprovalKey(Asking.HOST, "any"), reason, "[network]")


class Networking:
    def __init__(self, workspace: Workspace, call: Call) -> None:
        self._workspace, self._call = workspace, call
        self.traffic = Traffic(call)
        self._sessions = ExitStack()

    def spawn(self, cell: Cell, program: Program, reach: Reach) -> Process:
        """Start a program that gets the network."""
        workspace, call = self._workspace, self._call
        if not call.policy.lists_hosts:
            return cell.spawn(program)
        if workspace.tier == "none":
            admit(call, _unenforced())
            return cell.spawn(program)
        from pinfold.network.session import Session  # slow to import

        route, name = open_route(cell, workspace.tier), os.path.basename(program.path)
        try:
            logs_in = "git" in program.grant.logins
            session = Session(call, workspace.groups, self.traffic, route, name, reach.level, logs_in)
        except BaseException:
            route.listener.close()
            route.close()
            raise
        self._sessions.callback(session.close)
        # To the sandbox it is a program without the network, so a tier that overlooks `proxied` gives it none.
        confined = program._replace(grant=program.grant._replace(network=False), proxied=session)
        return _ProxiedProcess(cell.spawn(confined), [session.close])

    def close(self) -> None:
        self._sessions.close()


class _ProxiedProcess:
    """What the program leaves running loses the proxy when it ends."""

    def __init__(self, process: Process, closers: list[Callable[[], None]]) -> None:
        self._process, self._closers = process, closers

    def send_signal(self, number: int, *, to_group: bool = False) -> None:
        self._process.send_signal(number, to_group=to_group)

    def wait(self) -> int:
        status = self._process.wait()
        with suppress(IndexError):  # several threads may wait, and only one closes
            self._closers.pop()()
        return status
