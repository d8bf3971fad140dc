"""One hook event, through the gate. `pinfold hook` and the running server both answer with this."""

import re
import time
from pathlib import Path
from typing import Any, assert_never

from pinfold.connection import Connection
from pinfold.fronts.hook import searches
from pinfold.fronts.hook.dialects import DIALECTS
from pinfold.fronts.hook.events import TOOL, Answer, Event, Phase, Verdict
from pinfold.fronts.hook.pending import PendingEdits
from pinfold.fronts.hook.tools import ClientTool, Delegating, Forging, Prompting, Searching, Unknown
from pinfold.guard.call import Call, Caller
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.gate import Gate
from pinfold.guard.registry import Registry
from pinfold.guard.result import Result, listing

_ABANDONED_S = 3600
"""The client may be asking a person about an edit. After this, it is taken not to have been made."""


class Hooks:
    def __init__(self, connection: Connection, client: str, *, in_server: bool) -> None:
        self._in_server = in_server
        self._connection, self._workspace, self._gate = connection, connection.workspace, connection.bare_gate
        self._client, self._dialect = client, DIALECTS[client]
        self._pending = PendingEdits(self._workspace)

    def answer(self, payload: object) -> dict[str, Any]:
        """Raises a Refusal for an event that can't be read. Any later failure is a denial."""
        event = self._dialect.event(payload, self._workspace.root.path)
        try:
            answer = self._answer(event)
        except Exception as error:
            answer = _of(Result.of_error(error))
        return self._dialect.say(event, answer)

    def _answer(self, event: Event) -> Answer:
        kind = self._dialect.tools.get(event.tool, Unknown) if event.server is None else Unknown
        match event.phase:
            case Phase.PROMPT:
                self._catch_up(event)
                return self._call_unless_allowed(Prompting, event)
            case Phase.BEFORE:
                self._catch_up(event)
                if not self._in_server and self._is_bare_undo(event):
                    self._require_no_later_edit(self._look(event))
                if self._is_pinfolds(event) or (
                    event.server is None and re.fullmatch(self._dialect.harmless, event.tool)
                ):
                    return Answer()
                if kind is Delegating:
                    return self._call_unless_allowed(kind, event)
                if kind is Unknown and self._is_named(event, TOOL):
                    kind = Forging
                result = self._gate_of(kind, event).call(event.tool, event.arguments, self._caller())
                return _of(result) if result.is_error else Answer(Verdict.ALLOW)
            case Phase.AFTER | Phase.FAILED:
                if kind is Searching and event.phase is Phase.AFTER:
                    return self._screen(event)
                file = self._pending.file_of(event)
                return self._finish(file, succeeded=event.phase is Phase.AFTER) if file.exists() else Answer()
            case _:
                assert_never(event.phase)

    def _caller(self, client: str | None = None) -> Caller:
        # An allowed call's text never reaches the model, so the owner's notes must wait for one of Pinfold's tools.
        return Caller(client or self._client, for_agent=True, acts_itself=True)

    def _look(self, event: Event) -> Call:
        """A call with no receipt."""
        call = self._gate.resume(0, event.tool, Effect.OBSERVE, self._caller()).call
        assert call
        return call

    def _gate_of(self, kind: type[ClientTool], event: Event) -> Gate:
        tool = kind(self._workspace, event, self._dialect.habits(self._workspace.root.path))
        return self._gate.with_tools(Registry(tool))

    def _call_unless_allowed(self, kind: type[ClientTool], event: Event) -> Answer:
        """A prompt does nothing, so only its refusal gets a receipt."""
        gate = self._gate_of(kind, event)
        if gate.check(event.tool, event.arguments).allowed:
            return Answer()
        return _of(gate.call(event.tool, event.arguments, self._caller()))

    def _is_pinfolds(self, event: Event) -> bool:
        """Such a call meets the gate in the server. The whole name counts: another server may be called `pinfold_x`."""
        prefix = self._dialect.mcp_prefix
        if event.tool in self._dialect.tools:
            return False
        # Cursor's first event names no server, and has already asked about every tool that we don't have.
        if event.name == "beforeMCPExecution" and not self._serves(event.tool.removeprefix(prefix)):
            return True
        return any(
            event.tool.startswith(prefix.format(name))
            and _is_server(event.server, name, command)
            and self._serves(event.tool.removeprefix(prefix.format(name)))
            for name, command in self._server_names().items()
        )

    def _server_names(self) -> dict[str, str]:
        from pinfold.fronts.install.installation import server_names  # slow to import, and only for MCP tools

        return server_names(self._client, self._workspace.root.path)

    def _is_named(self, event: Event, tool: str) -> bool:
        names = self._server_names()
        return event.tool in {self._dialect.mcp_prefix.format(name) + tool for name in names}

    def _is_bare_undo(self, event: Event) -> bool:
        is_bare = event.tool.endswith("undo") and event.arguments.get("receipt") is None
        return is_bare and self._is_named(event, "undo")

    def _require_no_later_edit(self, call: Call) -> None:
        """The server is another connection, so it would pass over this session's edit and take back something older."""
        from pinfold.tools.undo import standing_changes  # slow to import

        for receipt in standing_changes(self._workspace):
            if receipt.get("role") == "owner" or not self._workspace.change_sets.of_receipt(receipt["receipt"]):
                continue
            if receipt.get("connection") != call.principal.id:
                return
            reason = f"your last change was to {listing(receipt.get('changed') or [])}, with `{receipt['tool']}`"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint=f"call undo with receipt={receipt['receipt']}")

    def _serves(self, tool: str) -> bool:
        server, is_forwarded, _ = tool.partition("__")
        if is_forwarded:
            return server in self._connection.rules().policy.servers
        return any(own.name == tool for own in self._connection.tools.listed())

    def _screen(self, event: Event) -> Answer:
        habits = self._dialect.habits(self._workspace.root.path)
        if not habits.screens_searches:
            return Answer()
        output = searches.screened(Searching(self._workspace, event, habits), self._look(event), event.response)
        return Answer() if output == event.response else Answer(Verdict.REPLACE, output=output)

    def _catch_up(self, event: Event) -> None:
        """An edit's second event is lost if its hook is killed, and never comes if a person declines the edit."""
        for file in self._pending.files():
            self._finish(file, succeeded=False, may_wait=file != self._pending.file_of(event))

    def _finish(self, file: Path, *, succeeded: bool, may_wait: bool = False) -> Answer:
        from pinfold.fronts.hook import finishing  # slow to import

        with self._workspace.lock():
            if not (pending := self._pending.get(file)):
                return Answer()
            ticket = self._gate.resume(pending.receipt, pending.tool, Effect.EDIT, self._caller(pending.client))
            assert ticket.call
            try:
                changes = self._pending.on_disk(pending)
                if not succeeded:
                    changes = finishing.as_announced(self._pending, pending, changes)
                    is_whole = bool(changes) and {change.path for change in changes} >= pending.before.keys()
                    if may_wait and not is_whole and time.time() - pending.time < _ABANDONED_S:
                        return Answer()
                result = finishing.finish(ticket.call, self._pending, pending, changes)
            except Exception as error:  # or this edit would block every later call
                result = Result.of_error(error)
            file.unlink()
        return _of(self._gate.complete(ticket, result))


def _is_server(given: str | None, name: str, command: str) -> bool:
    return given is None or given == name or (bool(command) and given.startswith(command))


def _of(result: Result) -> Answer:
    return Answer(Verdict.DENY if result.is_error else Verdict.PASS, result.text)
