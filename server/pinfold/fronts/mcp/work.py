"""Running the gate off the event loop, and its result as MCP has it."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from pinfold.connection import Connection
from pinfold.fronts.mcp.deadline import reply_within
from pinfold.guard.call import Caller
from pinfold.guard.paths import is_beneath
from pinfold.guard.result import Result
from pinfold.store.locks import MustWait
from pinfold.tools.edit import AppendLine, ReplaceTextOnce, WriteFile
from pinfold.tools.read_file import ReadFile

_CALLS_AT_ONCE = 128
_BRIEF_BYTES = 2**18
_EDITS = (WriteFile.name, AppendLine.name, ReplaceTextOnce.name)


class Work(NamedTuple):
    caller: Caller
    result: Future[Result]


class ClientNeeds(NamedTuple):
    """The flags of `serve` that suit it to one client."""

    hooks_of: str | None = None
    reply_within: float | None = None
    page_lines: int | None = None


class Workers:
    def __init__(self, connection: Connection, client: ClientNeeds) -> None:
        self._connection, self._client, self._hooks_of = connection, client, client.hooks_of
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "call")

    def start(self, tool: str, arguments: dict[str, Any], caller: Caller) -> Work:
        if self._hooks_of:
            from pinfold.fronts.mcp import hooked  # most servers never need it

            if tool == hooked.TOOL:
                return Work(caller, self._threads.submit(hooked.answer, self._connection, self._hooks_of, arguments))
        caller.page_lines = self._client.page_lines

        def begin() -> Future[Result]:
            return self._threads.submit(self._call, tool, arguments, caller)

        if seconds := self._client.reply_within:
            return Work(caller, reply_within(seconds, self._connection.jobs, tool, caller, begin))
        return Work(caller, begin())

    def run_here(self, tool: str, arguments: dict[str, Any], caller: Caller) -> Result | Work:
        """One that turns out to have to wait goes on on another thread."""
        gate, caller.page_lines, caller.may_wait = self._connection.gate, self._client.page_lines, False
        try:
            ticket = gate.authorize(tool, arguments, caller)
        except Exception as error:
            return Result.of_error(error)
        try:
            return gate.carry_out(ticket)
        except MustWait:
            caller.may_wait = True
            return Work(caller, self._threads.submit(gate.carry_out, ticket))

    def is_brief(self, tool: str, arguments: dict[str, Any]) -> bool:
        """Whether it only reads the first page of one small file in the repo, or edits one."""
        path, root = arguments.get("path"), self._connection.workspace.root.path
        if self._client.reply_within or not isinstance(path, str):
            return False
        if path.startswith(("/", "~", "$")) and not is_beneath(path, root):
            return False
        if tool == ReadFile.name:
            return arguments.keys() <= {"path", "max_lines"} and _is_small(root, path)
        size = sum(len(value) for value in arguments.values() if isinstance(value, str))
        return tool in _EDITS and size <= _BRIEF_BYTES and _is_small(root, path)

    def warm_up(self) -> None:
        self._threads.submit(self._connection.warm_up)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _call(self, tool: str, arguments: dict[str, Any], caller: Caller) -> Result:
        self._connection.servers.before_calling(tool, caller)
        return self._connection.gate.call(tool, arguments, caller)


def _is_small(root: str, path: str) -> bool:
    try:
        return os.stat(path if path.startswith("/") else f"{root}/{path}").st_size <= _BRIEF_BYTES
    except (OSError, ValueError):
        return True


def on_the_wire(result: Result) -> dict[str, Any]:
    content = [{"type": "text", "text": well_formed(result.text)}, *map(well_formed, result.blocks)]
    reply = {"content": content, "isError": result.is_error, "_meta": {"pinfold/result": well_formed(result.facts)}}
    return reply if result.structured is None else {**reply, "structuredContent": well_formed(result.structured)}


def well_formed(value: Any) -> Any:
    """Bytes of a file name that are not UTF-8, spelt as escapes: many clients reject a lone surrogate."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, list):
        return [well_formed(item) for item in value]
    if isinstance(value, dict):
        return {key: well_formed(item) for key, item in value.items()}
    return value
