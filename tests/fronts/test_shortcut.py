"""A connection's first call goes through the SDK, and later plain ones take the short way."""

import json
import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from pinfold.connection import connect
from pinfold.fronts.mcp import shortcut
from pinfold.fronts.mcp.work import ClientNeeds, Work, Workers
from pinfold.guard.call import Caller
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.store.locks import locked
from support.processes import running_with
from support.server import wait_until

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "modern", "version": "1"},
}


@pytest.mark.parametrize("meta", [{}, MODERN], ids=["handshake", "stateless"])
@pytest.mark.parametrize("path", ["é.txt", ".env"])
def test_both_ways_give_the_same_reply_and_receipt(repo, serve, cli, meta, path):
    repo.write("é.txt", "naïve 🙂\n")
    server = serve(handshake=not meta)
    replies = [
        server.request("tools/call", {"name": "read_file", "arguments": {"path": path}, "_meta": meta}) for _ in "123"
    ]
    assert [reply["_meta"]["pinfold/result"].pop("receipt") for reply in replies] == [1, 2, 3]
    assert replies[0] == replies[1] == replies[2]
    assert {receipt["client"] for receipt in cli("log", "--json").json_lines()} == {"modern" if meta else "tests"}


@pytest.mark.parametrize("more", [{"_meta": MODERN}, {"_meta": {"progressToken": []}}, {"requestState": "forged"}])
def test_what_the_sdk_refuses_does_not_run(repo, serve, more):
    server = serve()
    server.call("read_file", path="README.md")
    assert "error" in server.request(
        "tools/call", {"name": "write_file", "arguments": {"path": "a", "content": ""}, **more}
    )
    assert not repo.exists("a") and server.call("read_file", path="README.md").meta["receipt"] == 2


def test_a_slow_call_is_handed_on_runs_once_and_can_be_cancelled(repo, serve):
    server, mark = serve(), f"{os.getpid()}.76"
    server.sh("true")
    assert server.sh("sleep 0.25; echo once >> a").ok and repo.read("a") == "once\n"
    slow = server.begin("run_shell", command=f"sleep {mark}")
    wait_until(lambda: running_with(mark))
    server.cancel(slow)
    wait_until(lambda: not running_with(mark))


def test_a_cancellation_right_behind_its_call_is_not_missed(serve, cli):
    server = serve()
    server.sh("true")
    call = {"id": "c", "method": "tools/call", "params": {"name": "run_shell", "arguments": {"command": "sleep 60"}}}
    cancel = {"method": "notifications/cancelled", "params": {"requestId": "c"}}
    server.send_bytes("".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in (call, cancel)).encode())
    wait_until(lambda: "cancelled" in cli("log", "2").out)


@pytest.mark.parametrize("meta", [{}, MODERN], ids=["handshake", "stateless"])
def test_every_kind_of_reply_equals_the_sdks(repo, serve, meta):
    repo.write(os.fsdecode(b"odd/\xff"), "")
    repo.write("long", "line\n" * 50_000)
    server = serve(handshake=not meta)
    calls = [
        ("read_file", {"path": "odd"}),
        ("read_file", {"path": "long"}),
        ("read_file", {"path": 7}),
        ("write_file", {"path": "README.md", "content": "# App\n"}),
        ("read_job", {"job": 9}),
        ("review_status", {}),
        ("no_such_tool", {}),
        ("run_shell", {"command": "echo a; exit 3"}),
        ("run_shell", {"command": "cat .env"}),
    ]
    for name, arguments in calls * 2:  # the second round is warm, and so quick enough for the short way
        params = {"name": name, "arguments": arguments, "_meta": meta}
        # A key that the short way doesn't know leaves the call to the SDK.
        by_sdk, short = (server.request("tools/call", params | more) for more in ({"other": 1}, {}))
        assert short["_meta"]["pinfold/result"].pop("receipt") == by_sdk["_meta"]["pinfold/result"].pop("receipt") + 1
        assert short == by_sdk


def test_no_other_module_writes_a_result_of_its_own():
    front = Path(shortcut.__file__).parent
    assert [path.name for path in sorted(front.glob("*.py")) if '"result":' in path.read_text()] == [
        "opening.py",
        "shortcut.py",
    ]


def test_an_edit_that_waits_for_the_lock_holds_up_no_other_call(repo, serve):
    server = serve()
    assert server.call("write_file", path="a", content="first").ok
    (lock,) = Path(os.environ["PINFOLD_STATE_DIR"]).glob("*/apply.lock")
    with locked(lock):
        waiting = server.begin("write_file", path="a", content="second")
        assert server.call("read_file", path="a").text == "first"
    assert server.finish(waiting).ok and repo.read("a") == "second"


@pytest.fixture
def connection(repo):
    with connect(str(repo.path), PolicyChoice()) as connection:
        yield connection


@pytest.mark.parametrize("obstacle", ["lock", "writer", "rollback"])
def test_an_edit_leaves_the_reading_thread_to_wait_and_runs_once(repo, connection, obstacle):
    workspace, line = connection.workspace, {"path": "a", "line": "x"}
    with closing(Workers(connection, ClientNeeds())) as workers:
        assert workers.run_here("append_line", line, Caller("tests")).facts["receipt"] == 1
        with ExitStack() as stack:
            if obstacle == "lock":
                stack.enter_context(workspace.lock())
            elif obstacle == "writer":
                stack.enter_context(open(repo.path / "a", "a"))
            else:
                workspace.change_sets.add(1, [], 0, directories=[""])
            assert isinstance(work := workers.run_here("append_line", line, Caller("tests")), Work)
        assert work.result.result().facts["receipt"] == 2
    assert repo.read("a") == "x\nx\n" and workspace.change_sets.latest().journal is None


def test_a_large_file_or_content_is_not_brief(repo, connection):
    repo.write("large", large := "x" * 2**20)
    with closing(Workers(connection, ClientNeeds())) as workers:
        for path, is_brief in {"README.md": True, "\0": True, "large": False, f"{repo.path}/large": False}.items():
            assert workers.is_brief("read_file", {"path": path}) is is_brief
            assert workers.is_brief("append_line", {"path": path, "line": "x"}) is is_brief
        assert not workers.is_brief("write_file", {"path": "new", "content": large})


def test_an_edit_on_the_reading_thread_can_ask_a_person(repo, serve):
    server, meta = serve(handshake=False), MODERN | {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    call = {"name": "append_line", "arguments": {"path": "a", "line": "one"}, "_meta": meta}
    assert not server.request("tools/call", call)["isError"]
    repo.write(".pinfold.toml", 'version = 1\nmax_effect = "E1"\nask_up_to = "E2"\n')
    state = server.request("tools/call", call)["requestState"]
    assert repo.read("a") == "one\n"
    answered = {**call, "requestState": state, "inputResponses": {"approval": {"action": "accept"}}}
    assert not server.request("tools/call", answered)["isError"] and repo.read("a") == "one\none\n"


def test_an_id_that_is_not_text_is_echoed(serve):
    server = serve()
    server.call("read_file", path="README.md")
    params = {"name": "read_file", "arguments": {"path": "README.md"}}
    server.send({"id": "\ud800", "method": "tools/call", "params": params})
    assert server.finish("\ud800").ok
