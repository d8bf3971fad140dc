import json
import socket
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio
import mcp_types
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from click.testing import CliRunner
from mcp.shared.message import SessionMessage

from pinfold.fronts.cli.verbs import pinfold
from support import zygote
from support.chat_model import ChatModel
from support.running import BROKEN, TASK


@pytest.fixture
def project(repo, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    repo.write("src/app.py", BROKEN)
    repo.commit()
    return repo


@pytest.fixture
def models(project):
    """Starts an endpoint with a script for each model's name."""
    with ExitStack() as servers:
        yield lambda base="/v1", **scripts: servers.enter_context(ChatModel(scripts, base))


@dataclass
class Ran:
    status: int
    result: dict
    progress: str
    endpoint: ChatModel

    @property
    def requests(self):
        return self.endpoint.asked("coder")


@pytest.fixture
def run(project, models, monkeypatch):
    """`pinfold run --json` with the model `coder`. Its servers are real, and forked to save their start."""
    monkeypatch.setattr("pinfold.runner.connection.StdioServerParameters", _forked_server)

    def start(steps, *flags, task=TASK, **others):
        endpoint = models(coder=steps, **others)
        root = ("--root", str(project.path))
        args = ["run", *task, *root, "--json", "--endpoint", endpoint.url, "--model", "coder", *flags]
        ended = CliRunner().invoke(pinfold, args, catch_exceptions=False)
        assert CliRunner().invoke(pinfold, ["task", "show", *root]).exit_code == 1, "the task is still open"
        return Ran(ended.exit_code, json.loads(ended.stdout), ended.stderr, endpoint)

    return start


@asynccontextmanager
async def _forked_server(command, args, env):
    ours, theirs = socket.socketpair()
    with theirs:
        process = zygote.start(args[args.index("serve") :], "/", env, theirs.fileno(), theirs.fileno(), 2)
    wire = await anyio.abc.UNIXSocketStream.from_socket(ours)
    (to_client, incoming), (outgoing, to_server) = (anyio.create_memory_object_stream(100) for _ in range(2))

    async def receive():
        lines = BufferedByteReceiveStream(wire)
        while True:
            line = await lines.receive_until(b"\n", 2**24)
            await to_client.send(SessionMessage(mcp_types.jsonrpc_message_adapter.validate_json(line)))

    async def send():
        async for item in to_server:
            await wire.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    try:
        with to_client, to_server:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(receive)
                tasks.start_soon(send)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
    finally:
        await anyio.aclose_forcefully(wire)
        process.join(20)
