"""A stdio server: a program in the sandbox, with its messages on two pipes."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio
import anyio.abc
import mcp_types as types
from mcp.shared.message import SessionMessage

from pinfold.git.ref_lock import RefLock
from pinfold.guard.call import Call
from pinfold.guard.decision import Code, Effect, Refusal, refusal_for
from pinfold.guard.invocation import Grant, Trait
from pinfold.guard.paths import PathRules, find_on_path, is_beneath
from pinfold.guard.policy.layers import NOTHING
from pinfold.guard.policy.schema import Server
from pinfold.guard.result import Result, printable
from pinfold.network.traffic import Traffic
from pinfold.sandbox.cell import Cell, CellSpec, Process, Program
from pinfold.sandbox.route import open_route
from pinfold.tools.shell.transaction import Transaction
from pinfold.upstream.link import LARGEST_MESSAGE, RESTARTS, Link
from pinfold.upstream.reach import Reach
from pinfold.upstream.tokens import without_tokens
from pinfold.workspace import Workspace

_KEPT_BYTES, _SHOWN_CHARS = 2**16, 1_000
_STDERR_PACE_S, _EXIT_S = 0.005, 1.0


def in_transaction(name: str, workspace: Workspace, call: Call, level: Effect, run: Callable[[Cell], Result]) -> Result:
    """Run one call as a command runs: what it changes is judged, and then kept or discarded whole."""

    def check() -> None:
        if call.caller.cancelled.is_set():
            raise Refusal(Code.TIMED_OUT, "the call was cancelled")

    _require_sandbox(name, workspace)
    spec = CellSpec(_declared_only(call.paths), False, call.ceiling, writes_git=True)
    with (
        workspace.context.trimmer.in_use(call.policy.limits),
        closing(RefLock(workspace.git, check)) as refs,
        closing(Transaction(workspace, call, spec)) as transaction,
    ):
        refs.share()
        result, stopped = Result(""), None
        try:
            result = run(transaction.cell)
        except Exception as error:
            stopped = refusal_for(error)
        transaction.cell.stop()
        stopped = _why_stopped(name, transaction.cell) or stopped
        ending = transaction.commit_or_discard(frozenset({Trait.WRITES_GIT}), stopped)
    facts = {**ending.facts, "effect": level.name, "sandbox": workspace.tier}
    return (ending if ending.is_error else result.with_lines(ending.body)).with_facts(**facts)


class Sandboxed:
    def __init__(self, name: str, server: Server, call: Call, workspace: Workspace, cell: Cell | None) -> None:
        """Given a transaction's `cell`, it may write the repo. It then has no network, since nothing is judged yet."""
        self._name, self._server, self._call, self._workspace, self._given = name, server, call, workspace, cell
        self._reach, self._stderr = Reach(name, call), b""
        self._status: int | None = None
        self._exited, self._drained = threading.Event(), threading.Event()

    def visit(self, call: Call, level: Effect) -> AbstractContextManager[Traffic]:
        return self._reach.visit(call, level)

    @asynccontextmanager
    async def open(self, link: Link) -> AsyncIterator[Any]:
        loop, lines = asyncio.get_running_loop(), asyncio.StreamReader(LARGEST_MESSAGE)
        with ExitStack() as stack:
            cell, process, (stdin, stdout, stderr) = self._spawn(stack)
            threading.Thread(target=self._drain, args=(stderr,), name="server's stderr", daemon=True).start()
            threading.Thread(target=self._watch, args=(process, cell, link), name="server's end", daemon=True).start()
            reading = partial(asyncio.StreamReaderProtocol, lines)
            stack.callback((await loop.connect_read_pipe(reading, os.fdopen(stdout, "rb", 0)))[0].close)
            writer = (await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(stdin, "wb", 0)))[0]
            received, to_client = anyio.create_memory_object_stream[SessionMessage | Exception]()
            from_client, to_send = anyio.create_memory_object_stream[SessionMessage]()
            for stream in (received, to_client, from_client, to_send):
                stack.enter_context(stream)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._read, lines, received, cell, link)
                    tasks.start_soon(_write, to_send, writer)
                    yield to_client, from_client
                    tasks.cancel_scope.cancel()
            finally:
                # The end of its input asks it to exit, so that it can finish what it is writing.
                if not writer.is_closing():
                    writer.abort()
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._exited.wait, _EXIT_S)

    def _spawn(self, stack: ExitStack) -> tuple[Cell, Process, tuple[int, int, int]]:
        workspace, call, server, root = self._workspace, self._call, self._server, self._workspace.root.path
        _require_sandbox(self._name, workspace)
        paths, writes = _declared_only(call.paths), self._given is not None
        spec = CellSpec(paths, True, Effect.OBSERVE, fresh_home=call.policy.role == "reviewer")
        cell = self._given or stack.enter_context(closing(workspace.sandbox().open_cell(spec)))
        env = dict(workspace.context.base_environment(paths.policy).variables)
        if server.env or server.hosts or server.read:  # the agent could have put a program of that name in the repo
            env["PATH"] = ":".join(part for part in env["PATH"].split(":") if not is_beneath(part, root))
        env |= _identity(workspace) if writes else {}
        argv = tuple(os.path.expanduser(word) if word.startswith("~/") else word for word in server.command or ())
        path, proxied = self._find(argv[0], env["PATH"]), None
        if server.hosts and not writes:
            route = open_route(cell, workspace.tier)
            with ExitStack() as unless_open:
                unless_open.callback(route.close)
                unless_open.callback(route.listener.close)
                proxied = self._reach.open(call, workspace.groups, route, os.path.basename(path))
                unless_open.pop_all()
            stack.callback(proxied.close)
        grant, level = Grant(env=tuple(server.env), read=tuple(server.read)), Effect.EDIT if writes else Effect.OBSERVE
        (their_in, our_in), (our_out, their_out), (our_err, their_err) = os.pipe(), os.pipe(), os.pipe()
        fds = {0: their_in, 1: their_out, 2: their_err}
        try:
            program = Program(path, argv, env, root, fds, level, grant, proxied=proxied, writes_git=writes)
            return cell, cell.spawn(program), (our_in, our_out, our_err)
        except BaseException as error:
            for descriptor in (our_in, our_out, our_err):
                os.close(descriptor)
            if isinstance(error, OSError):
                raise self._unstartable(f"`{path}`: {str(error.strerror).lower()}") from None
            raise
        finally:
            for descriptor in fds.values():
                os.close(descriptor)

    def _find(self, program: str, search_path: str) -> str:
        def is_program(path: str) -> bool:
            return os.path.isfile(path) and os.access(path, os.X_OK)

        if not (path := find_on_path(program, search_path, self._workspace.root.path, is_program)):
            raise self._unstartable(f"`{program}` is no program that the sandbox has")
        return path

    def _unstartable(self, why: str) -> Refusal:
        hint = f"the owner can give its whole path in `servers.{self._name}.command`, and its folder in `read`"
        return Refusal(Code.IO_ERROR, f"the server `{self._name}` could not be started: {why}", hint=hint)

    async def _read(
        self, lines: asyncio.StreamReader, client: anyio.abc.ObjectSendStream[Any], cell: Cell, link: Link
    ) -> None:
        while True:
            try:
                line = await lines.readline()
            except ValueError:
                raise link.too_large() from None
            if not line:
                await anyio.to_thread.run_sync(self._exited.wait, _EXIT_S)
                await anyio.to_thread.run_sync(self._report_end, cell, link)
                return
            message = None
            if line.lstrip().startswith(b"{"):  # many servers print a banner
                with suppress(ValueError):
                    message = types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
            await link.meter(message, len(line))
            if message:
                await client.send(SessionMessage(message))

    def _drain(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb", 0) as stream:
            while chunk := stream.read(_KEPT_BYTES):
                self._stderr = (self._stderr + chunk)[-_KEPT_BYTES:]
                time.sleep(_STDERR_PACE_S)
        self._drained.set()

    def _watch(self, process: Process, cell: Cell, link: Link) -> None:
        self._status = process.wait()
        self._exited.set()
        cell.stop()  # what it has left running would hold the pipes open

    def _report_end(self, cell: Cell, link: Link) -> None:
        if stopped := _why_stopped(self._name, cell):
            return link.fail(stopped)
        self._drained.wait(_EXIT_S)
        how = "closed its output" if self._status is None else f"ended with exit status {self._status}"
        said = self._call.mask(without_tokens(self._server, self._stderr.decode(errors="replace"))).strip()
        how += f"\nits last output:\n{printable(said[-_SHOWN_CHARS:])}" if said else ""
        how += f"\nnetwork: {failure}" if (failure := self._reach.visits.last_failure) else ""
        declared = f"it has only the `env`, `read` and `hosts` of [servers.{self._name}]"
        link.broke(how, hint=RESTARTS if link.settled.is_set() else declared)
        return None


async def _write(messages: anyio.abc.ObjectReceiveStream[SessionMessage], pipe: asyncio.WriteTransport) -> None:
    async for each in messages:
        if not pipe.is_closing():
            pipe.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def _declared_only(paths: PathRules) -> PathRules:
    """What `[environment]` gives to every command is not for a server."""
    environment = paths.policy.environment.model_copy(update={"passed": [], "set": {}, "read": [], "secrets": []})
    return replace(paths, policy=replace(paths.policy, environment=environment, loadable_secrets=NOTHING))


def _identity(workspace: Workspace) -> dict[str, str]:
    """Git's libraries don't read the file through which git itself gets the owner's name."""
    settings = workspace.context.environment.git_settings()
    return {
        f"GIT_{role}_{part}".upper(): value
        for role in ("author", "committer")
        for part in ("name", "email")
        if (value := settings.effective(f"{role}.{part}") or settings.effective(f"user.{part}"))
    }


def _require_sandbox(name: str, workspace: Workspace) -> None:
    if workspace.sandbox().tier == "none":
        reason = f"the server `{name}` runs only in a sandbox, since nothing else would see what it changes"
        raise Refusal(Code.SANDBOX_UNAVAILABLE, reason, rule="--sandbox none")


def _why_stopped(name: str, cell: Cell) -> Refusal | None:
    if key := cell.exceeded:
        reason = f"the server `{name}` went past the limit `{key}`"
        return Refusal(Code.TOO_LARGE, reason, rule=f"limits.{key}", hint=RESTARTS)
    if cell.interrupted:
        return Refusal(Code.CONFLICT, f"the server `{name}` was stopped: {cell.interrupted}", hint=RESTARTS)
    return None
