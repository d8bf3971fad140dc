"""From a process's start to its answers, beside the peers. Usage: start.py PEERS [ROUNDS]"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil
from harness import PINFOLD, bench, report, show

PEERS = Path(sys.argv[1]).resolve()
ROUNDS = int(sys.argv[2]) if sys.argv[2:] else 21
CLIENT = {"name": "bench", "version": "1"}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}


def session(argv, root, env, read=None, stateless=False):
    """Seconds until the list of tools, and until the answer to a read that is sent right after it."""
    start, meta = time.perf_counter(), {"_meta": ENVELOPE} if stateless else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=root, env=env, **pipes) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        def request(method, **params):
            send(id=method, method=method, params=params | meta)
            while (reply := json.loads(server.stdout.readline())).get("id") != method:
                pass
            return reply["result"]

        if stateless:
            request("server/discover")
        else:
            request("initialize", **HELLO)
            send(method="notifications/initialized")
        assert "tools" in request("tools/list")
        times = {"list": time.perf_counter() - start}
        if read:
            result = request("tools/call", name=read, arguments={"path": str(root / "sample.py")})
            assert "function_000" in result["content"][0]["text"], result
            times["first call"] = time.perf_counter() - start
        server.terminate()
    return times


def verb(argv, root, env, expect, given=None):
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=root, env=env, input=json.dumps(given), capture_output=True, text=True)
    assert done.returncode == 0 and expect in done.stdout, done.stdout + done.stderr
    return {"": time.perf_counter() - start}


def hook_before_an_edit(root, env, event):
    change = {"file_path": str(root / "sample.py"), "old_string": "state = 0", "new_string": "state = 1"}
    argv, event = [PINFOLD, "hook", "claude-code"], event | {"tool_name": "Edit", "tool_input": change}
    taken = verb(argv, root, env, '"allow"', event)
    verb(argv, root, env, "", event | {"hook_event_name": "PostToolUseFailure"})  # leaves nothing pending
    return taken


def jobs_in(root, env):
    filesystem = [shutil.which("node"), PEERS / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"]
    coding_tools = [PEERS / "coding-tools-mcp/bin/coding-tools-mcp", "--stdio", "--workspace", root]
    event = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(root), "tool_name": "Read"}
    event |= {"tool_use_id": "1", "tool_input": {"file_path": str(root / "sample.py")}}
    return {
        "pinfold": lambda: session([PINFOLD, "serve"], root, env, "read_file"),
        "pinfold stateless": lambda: session([PINFOLD, "serve"], root, env, "read_file", stateless=True),
        "server-filesystem": lambda: session([*filesystem, root], root, env, "read_text_file"),
        "coding-tools-mcp": lambda: session(coding_tools, root, env | {"CODING_TOOLS_MCP_TELEMETRY": "off"}),
        "bare SDK": lambda: session([sys.executable, Path(__file__).with_name("bare_server.py").resolve()], root, env),
        "check run": lambda: verb([PINFOLD, "check", "run", "git status | head"], root, env, "allow"),
        "check read": lambda: verb([PINFOLD, "check", "read", "sample.py"], root, env, "allow"),
        "hook": lambda: verb([PINFOLD, "hook", "claude-code"], root, env, '"allow"', event),
        "hook before an edit": lambda: hook_before_an_edit(root, env, event),
    }


def megabytes_at_rest(place, root):
    client = place.pinfold(root, "auto")
    client.request("tools/list", {})
    client.call("run_shell", "git version", command="git --version")
    return psutil.Process(client.process.pid).memory_info().rss / 1e6


if __name__ == "__main__":
    with bench() as place:
        root = place.repo("start", 5000)
        place.run([PINFOLD, "init"], root)
        jobs, taken, rng = jobs_in(root, place.env), defaultdict(list), random.Random(0)
        for _ in range(1 + ROUNDS):
            for name in rng.sample(list(jobs), len(jobs)):
                for moment, seconds in jobs[name]().items():
                    taken[f"{name} {moment}".strip()].append(seconds)
        times = {name: 1000 * statistics.median(seconds[1:]) for name, seconds in sorted(taken.items())}
        for name in (
            "pinfold list",
            "pinfold stateless list",
            "check run",
            "check read",
            "hook",
            "hook before an edit",
        ):
            report(name, times[name] / times["server-filesystem list"], 1.0, "server-filesystem's handshake and list")
        report("pinfold first call", times["pinfold first call"] / times["bare SDK list"], against="a bare SDK's list")
        show(times)
        report("the server's memory at rest", megabytes_at_rest(place, root), 100, unit="MB")
