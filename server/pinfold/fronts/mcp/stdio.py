"""The stdio transport. Unlike the SDK's, it bounds a line, answers a malformed one, and reads on the event loop."""

import asyncio
import json
import os
import re
import select
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any, Self

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic_core import ValidationError, to_json

from pinfold.fronts.mcp.batches import Batches
from pinfold.fronts.mcp.envelope import BadEnvelope, is_id, require_plain_envelope
from pinfold.fronts.mcp.opening import is_replayed
from pinfold.fronts.mcp.pipes import CHUNK, Pipes
from pinfold.fronts.mcp.shortcut import Shortcut
from pinfold.guard.arguments import LONGEST_NAME

LARGEST_MESSAGE = 64 * 2**20
_GRACE_S = 1.0
_MOST_TOKENS = 10**6
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|[][{}]')
_VALUE = re.compile(rb'\s*:\s*("[^"\\]*(?:\\.[^"\\]*)*"|-?\d+)\s*[,}]')


class StdioStream:
    """Both of the SDK's streams in one. It takes over where the opening stopped."""

    def __init__(self, pipes: Pipes, answered: list[dict[str, Any]], shortcut: Shortcut) -> None:
        self._shortcut = shortcut
        self._input, self._output, self._input_waits = pipes.input, pipes.output, pipes.input_waits
        self._buffer, self._unsent = pipes.unread, pipes.unsent
        self._waiting = deque(map(_message, answered))
        self._batches = Batches()
        self._writing = anyio.Lock(fast_acquire=True)
        self._unanswered: set[object] = set()

    async def receive(self) -> SessionMessage:
        if unsent := self._unsent:
            self._unsent = b""
            await self._write(unsent)
        while not self._waiting and (line := await self._line()) is not None:
            if line.strip():
                await self._parse(line)
        if self._waiting:
            return SessionMessage(await self._noted(self._waiting.popleft()))
        # Requests read from a file all get their answers; a client that hangs up is gone in a moment.
        with anyio.move_on_after(_GRACE_S if self._input_waits else None):
            while self._unanswered:
                await anyio.sleep(0.01)
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        if not isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            return await self._write(_encoded(message) + b"\n")
        self._unanswered.discard(message.id)
        if is_replayed(message.id):
            return None
        if isinstance(message, types.JSONRPCError):
            message = message.model_copy(update={"error": _shortened(message.error)})
        return await self._write(self._batches.line_for(message.id, _encoded(message)))

    async def _line(self) -> bytes | None:
        searched, too_long = 0, False
        while True:
            end = self._buffer.find(b"\n", searched)
            too_long = too_long or (len(self._buffer) if end < 0 else end) > LARGEST_MESSAGE
            if end >= 0:
                line = b"" if too_long else bytes(self._buffer[:end])
                del self._buffer[: end + 1]
                if too_long:
                    await self._reject(types.INVALID_REQUEST, "the message is over the limit of 64 MB; send less")
                return line
            if too_long:
                self._buffer.clear()
            searched = len(self._buffer)
            chunk = await self._read()
            if not (chunk or self._buffer or too_long):
                return None
            self._buffer += chunk or b"\n"

    async def _read(self) -> bytes:
        await (_readable(self._input) if self._input_waits else anyio.lowlevel.checkpoint())
        try:
            return os.read(self._input, CHUNK)
        except BlockingIOError:
            return await self._read()
        except OSError:
            return b""

    def _has_more_input(self) -> bool:
        return bool(self._buffer or select.select([self._input], [], [], 0)[0])

    async def _parse(self, line: bytes) -> None:
        try:
            decoded = json.loads(line.decode().removeprefix("\ufeff"))
            if isinstance(decoded, list) and decoded and self._batches.are_allowed:
                return await self._split(decoded)
            require_plain_envelope(decoded)
            if not self._unanswered and (reply := self._shortcut.answer(decoded, self._has_more_input)):
                return await self._write(_as_json(reply) + b"\n")
            return self._waiting.append(_message(decoded))
        except (ValueError, RecursionError) as error:
            return await self._reject(*_fault(error), _id_in(line))

    async def _split(self, members: list[Any]) -> None:
        batch = self._batches.open(len(members))
        for member in members:
            try:
                require_plain_envelope(member)
                if isinstance(message := _message(member), types.JSONRPCRequest):
                    self._batches.expect(batch, message.id, message.method, self._unanswered)
                self._waiting.append(message)
            except (ValueError, RecursionError) as error:
                given = member.get("id") if isinstance(member, dict) else None
                batch.replies.append(_error(*_fault(error), given if is_id(given) else None))
        await self._write(batch.line())

    async def _noted(self, message: types.JSONRPCMessage) -> types.JSONRPCMessage:
        if isinstance(message, types.JSONRPCRequest):
            self._unanswered.add(message.id)
            if message.method == "initialize":
                self._batches.note_version((message.params or {}).get("protocolVersion"))
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            with suppress(TypeError):
                self._unanswered.discard(cancelled := (message.params or {}).get("requestId"))
                await self._write(self._batches.line_for(cancelled, None))
        return message

    async def _reject(self, code: int, reason: str, request_id: str | int | None = None) -> None:
        await self._write(_error(code, reason, request_id) + b"\n")

    async def _write(self, line: bytes) -> None:
        async with self._writing:
            rest = memoryview(line)
            while rest:
                try:
                    rest = rest[os.write(self._output, rest) :]
                except BlockingIOError:
                    # Half a line would corrupt the next one, so a cancellation waits, but not for a client gone deaf.
                    with anyio.move_on_after(_GRACE_S, shield=True):
                        await anyio.wait_writable(self._output)
                        continue
                    await anyio.wait_writable(self._output)
                except OSError as error:
                    raise anyio.BrokenResourceError from error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """The descriptors close with the process."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _readable(descriptor: int) -> asyncio.Future[None]:
    """As `anyio.wait_readable`, but the loop stops watching only after the waiter has had its turn."""
    loop = asyncio.get_running_loop()
    ready: asyncio.Future[None] = loop.create_future()
    loop.add_reader(descriptor, lambda: loop.remove_reader(descriptor) if ready.done() else ready.set_result(None))
    return ready


def _message(decoded: Any) -> types.JSONRPCMessage:
    if isinstance(decoded, dict) and "method" in decoded and decoded.get("id") is not None:
        return types.JSONRPCRequest.model_validate(decoded, by_name=False)
    return types.jsonrpc_message_adapter.validate_python(decoded, by_name=False)


def _encoded(message: types.JSONRPCMessage) -> bytes:
    try:
        return message.model_dump_json(by_alias=True, exclude_unset=True).encode()
    except ValueError:  # a lone surrogate that the client sent, echoed
        return json.dumps(message.model_dump(by_alias=True, exclude_unset=True)).encode()


def _as_json(reply: dict[str, Any]) -> bytes:
    try:
        return to_json(reply)
    except ValueError:  # as above
        return json.dumps(reply).encode()


def _error(code: int, reason: str, request_id: str | int | None) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": reason}}).encode()


def _fault(error: Exception) -> tuple[int, str]:
    if isinstance(error, UnicodeDecodeError):
        return types.PARSE_ERROR, f"the message is not valid UTF-8 at byte {error.start}"
    if isinstance(error, BadEnvelope):
        return types.INVALID_REQUEST, str(error)
    if isinstance(error, RecursionError):
        return types.PARSE_ERROR, "the line is not JSON that can be read: it is nested too deeply"
    if isinstance(error, ValidationError):
        return types.INVALID_REQUEST, "the line is no JSON-RPC 2.0 message"
    return types.PARSE_ERROR, f"the line is not JSON: {error}"


def _id_in(line: bytes) -> str | int | None:
    """Read without recursion, so that the client of a message too deep to parse isn't left waiting."""
    depth = 0
    for token in islice(_TOKEN.finditer(line), _MOST_TOKENS):
        depth += (token[0] in (b"{", b"[")) - (token[0] in (b"}", b"]"))
        if depth == 1 and token[0] == b'"id"' and (value := _VALUE.match(line, token.end())):
            with suppress(ValueError):
                return found if is_id(found := json.loads(value[1])) else None
    return None


def _shortened(error: types.ErrorData) -> types.ErrorData:
    """The SDK's errors quote what the client sent, at any length."""
    if len(error.message) + len(json.dumps(error.data, default=str)) <= 2 * LONGEST_NAME:
        return error
    return types.ErrorData(code=error.code, message=error.message[:LONGEST_NAME])
