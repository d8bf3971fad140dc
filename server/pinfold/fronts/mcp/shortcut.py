"""A short way for plain, quick calls: the SDK's dispatch costs as much as a whole read through the gate.

Once the SDK has accepted a call, a later one in the same envelope starts as soon as it is read. If it ends at once
with nothing to ask, it is answered here. Otherwise it goes on to the SDK, whose handler takes over the started work.
A brief read or edit runs on the reading thread, which spares it the way to another thread and back.
No other module answers a call without the SDK, and the tests hold the replies of both ways equal.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import mcp_types as types

from pinfold.fronts.mcp.offer import SERVER_INFO
from pinfold.fronts.mcp.work import Work, Workers, on_the_wire
from pinfold.guard.call import Caller
from pinfold.guard.result import Result
from pinfold.upstream.tool import SEPARATOR

_TURN_S, _MOST_TURNS = 0.025, 8
_REQUEST = {"jsonrpc", "id", "method", "params"}
_PARAMS = {"name", "arguments", "_meta"}


class Shortcut:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._accepted: tuple[dict[str, Any], str] | None = None
        self._handed_on: dict[object, Work] = {}

    def accept(self, meta: dict[str, Any], client: str) -> None:
        self._accepted = (_envelope(meta), client)

    def take_over(self, request_id: object) -> Work | None:
        return self._handed_on.pop(request_id, None)

    def answer(self, message: Any, has_more_input: Callable[[], bool]) -> dict[str, Any] | None:
        """The reply, or None to leave the message to the SDK. The loop waits here, so call it with no request open."""
        if not self._accepted or self._handed_on or not _is_plain_call(message):
            return None
        params, (envelope, client) = message["params"], self._accepted
        if _envelope(params.get("_meta", {})) != envelope:
            return None
        name, arguments, caller = params["name"], params.get("arguments", {}), Caller(client)
        begin = self._workers.run_here if self._workers.is_brief(name, arguments) else self._workers.start
        if isinstance(work := begin(name, arguments, caller), Work):
            if not (result := _result_if_quick(work, has_more_input)) or result.question:
                self._handed_on[message["id"]] = work
                return None
        elif (result := work).question:
            self._handed_on[message["id"]] = asking = Work(caller, Future())
            asking.result.set_result(result)
            return None
        reply = on_the_wire(result)
        if types.PROTOCOL_VERSION_META_KEY in envelope:
            reply["resultType"] = "complete"
            reply["_meta"][types.SERVER_INFO_META_KEY] = SERVER_INFO
        return {"jsonrpc": "2.0", "id": message["id"], "result": reply}


def _result_if_quick(work: Work, has_more_input: Callable[[], bool]) -> Result | None:
    """Whatever else the client has sent, a cancellation perhaps, waits for one turn at most."""
    for _ in range(_MOST_TURNS):
        try:
            return work.result.result(_TURN_S)
        except TimeoutError:
            if has_more_input():
                break
    return None


def _envelope(meta: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in meta.items() if key.startswith("io.modelcontextprotocol/")}


def _is_plain_call(message: Any) -> bool:
    """Nothing in it that the SDK could refuse, or would have to act on."""
    match message:
        case {"jsonrpc": "2.0", "method": "tools/call", "id": number, "params": {"name": str()} as params}:
            meta = params.get("_meta", {})
            return (
                message.keys() == _REQUEST
                and params.keys() <= _PARAMS
                and SEPARATOR not in params["name"]  # another server may be slow, or ask something
                and isinstance(params.get("arguments", {}), dict)
                and isinstance(meta, dict)
                and {type(number), type(meta.get("progressToken", 0))} <= {int, str}
            )
    return False
