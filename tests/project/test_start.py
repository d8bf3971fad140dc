"""What keeps a start short: little is imported."""

import json
import subprocess
import sys

import pytest

SLOW = {"mcp", "mcp_types", "anyio", "asyncio", "cryptography", "httpx2", "rich", "tomlkit", "jinja2", "openai"}
SLOW |= {"pydantic", "pathspec", "pinfold.git.checks", "pinfold.sandbox.environment.builder", "pinfold.guard.commit"}
RUN = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from pinfold.fronts.cli import main
main()
"""
LIST = """
import sys, pinfold.fronts.cli.serve
from pinfold.connection import PolicyChoice, connect
from pinfold.fronts.mcp.offer import Offer
with connect(sys.argv[1], PolicyChoice()) as connection:
    print(Offer(connection).tools())
print(*sys.modules, file=sys.stderr)
"""
WARM_UP = LIST.replace("    print(Offer", "    connection.warm_up()\n    print(Offer")


def loaded(repo, code, *words, expect, given=None):
    argv = [sys.executable, "-P", "-c", code, *words]
    done = subprocess.run(argv, cwd=repo.path, input=json.dumps(given), capture_output=True, text=True, check=True)
    assert expect in done.stdout
    return set(done.stderr.split())


@pytest.mark.slow
def test_the_list_imports_nothing_slow(repo):
    modules = loaded(repo, LIST, str(repo.path), expect="run_shell")
    assert modules & (SLOW | {"pinfold.shell"}) == {"pinfold.guard.commit"}


@pytest.mark.slow
def test_what_writes_and_what_confines_is_loaded_before_the_first_call(repo):
    parts = "guard.journal", "guard.git_locks", "sandbox.environment.builder", "network.owner", "git.checks.inspection"
    assert {f"pinfold.{part}" for part in parts} <= loaded(repo, WARM_UP, str(repo.path), expect="run_shell")


@pytest.mark.slow
@pytest.mark.parametrize("words", [("check", "run", "git status"), ("check", "read", "a"), ("hook", "claude-code")])
def test_a_decision_imports_nothing_slow(repo, words):
    repo.write("a", "text")
    event = {"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(repo.path), "tool_use_id": "1"}
    event |= {"tool_name": "Read", "tool_input": {"file_path": f"{repo.path}/a"}}
    modules = loaded(repo, RUN, *words, expect="allow", given=event)
    assert modules & (
        SLOW | {"logging", "pinfold.guard.journal", "pinfold.review.review_tools", "pinfold.guard.gate"}
    ) == {"pinfold.guard.gate"}
