"""`pinfold run --queue`, and the lanes of a run."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pinfold.fronts.cli.verbs import pinfold
from support.chat_model import HANG, Http, call
from support.running import BROKEN, FINISH, FIX, FIXED, READ, TASK
from support.server import wait_until

pytestmark = pytest.mark.slow
DRAFT = call("write_file", path="src/draft.py", content="draft = 1\n")


def flags(project, endpoint):
    return ["run", "--queue", "--root", str(project.path), "--json", "--endpoint", endpoint.url, "--model", "coder"]


@pytest.fixture
def run_queue(project, models, run):
    def start(steps, *more):
        endpoint = models(coder=steps)
        args = [*flags(project, endpoint), "--max-attempts=1", *more]
        ended = CliRunner().invoke(pinfold, args, catch_exceptions=False)
        return [json.loads(line) for line in ended.stdout.splitlines()], endpoint.requests, ended.stderr

    return start


def test_one_passes_one_fails_and_one_asks(project, cli, run_queue):
    project.write("AGENTS.md", "Indent with four spaces.\n")
    project.commit()
    project.policy()
    home = project.git("symbolic-ref", "HEAD")
    cli("task", "add", "Name it.", "--target", "src/draft.py", "--priority", "low")
    cli("task", "add", "Break.", "--check", "false")
    cli("task", "add", *TASK, "--priority", "urgent")

    learn = call("finish_task", status="done", summary="It adds.", lesson="Mind the sign.", follow_ups=["Add sub()."])
    ask = call("finish_task", status="blocked", summary="Which name?")
    (fixed, failed, asked), requests, _ = run_queue([[FIX, learn], [DRAFT, FINISH], [DRAFT, ask]])
    assert [it["state"] for it in (fixed, failed, asked)] == ["done", "failed", "waiting"]
    assert "Indent with four spaces." in requests[0].text and "60 minutes left" in requests[0].text
    assert "Mind the sign." in requests[1].text and failed["usage"]["input_tokens"] == 100
    assert project.git("show", f"{fixed['branch']}:src/app.py").strip() == FIXED.strip()
    for task in (failed, asked):
        assert project.git("diff", "--name-only", "HEAD", task["branch"]).split() == ["src/draft.py"]
    assert project.git("symbolic-ref", "HEAD") == home and project.git("status", "-s").split() == [
        "??",
        ".pinfold.toml",
    ]
    assert [it["state"] for it in cli("task", "list", "--json").json_lines()] == [
        "done",
        "failed",
        "waiting",
        "proposed",
    ]

    project.write("later.txt", "The owner went on.\n")
    project.git("add", "later.txt")
    project.git("commit", "-m", "Later")
    cli("answer", asked["questions"][0], "Call it draft.")
    (again,), requests, _ = run_queue([FINISH])
    assert (again["state"], again["changed"]) == ("done", ["src/draft.py"]) and "Call it draft." in requests[0].text
    assert project.git("symbolic-ref", "HEAD") == home


def test_a_killed_run_resumes_with_its_work_and_no_run_starts_beside_it(project, cli, models, run_queue):
    cli("task", "add", *TASK)
    endpoint = models(coder=[[call("run_shell", command="git switch -c feature"), FIX], HANG])
    with subprocess.Popen([sys.executable, "-m", "pinfold", *flags(project, endpoint)]) as first:
        try:
            wait_until(lambda: len(endpoint.requests) == 2, 100)
            assert "another `pinfold run --queue`" in run_queue([FINISH])[2]
        finally:
            os.kill(first.pid, signal.SIGKILL)
    (resumed,), requests, _ = run_queue([READ, FINISH])
    assert resumed["state"] == "done" and "a + b" in requests[1].last and project.read("src/app.py") == BROKEN
    assert project.git("status", "-sb") == "## main"


def test_work_that_the_commit_gate_holds_is_stashed_and_comes_back(project, cli, run_queue):
    project.policy('[review]\nrequire = ["commit"]')
    cli("task", "add", "Draft.", "--target", "src/draft.py")
    (failed,), _, _ = run_queue([[DRAFT, call("finish_task", status="failed", summary="No.")]])
    assert failed["stashed"] and project.git("rev-parse", failed["branch"]) == project.git("rev-parse", "HEAD")
    assert not project.exists("src/draft.py") and cli("task", "retry", "1").status == 0
    (done,), _, _ = run_queue([FINISH])
    assert done["state"] == "done" and "draft = 1" in project.git("show", "stash:src/draft.py")


def test_a_task_that_changes_what_git_ignores_moves_none_of_the_owners_files(project, cli, run_queue):
    project.write(".gitignore", "mine.txt\n")
    project.commit()
    project.write("mine.txt", "mine\n")
    cli("task", "add", "Ignore the log.")
    work = call("run_shell", command="echo run.out > .gitignore && echo x > run.out && mv src/app.py src/main.py")
    (done,), _, _ = run_queue([[work, FINISH]])
    changed = project.git("diff", "--name-only", "--no-renames", "HEAD", done["branch"]).split()
    assert changed == [".gitignore", "src/app.py", "src/main.py"] and project.read("mine.txt") == "mine\n"
    assert not project.git("status", "-s").strip() and project.git("show", "stash:run.out").strip() == "x"


@pytest.mark.parametrize("tier", ["landlock"], indirect=True)  # where a moved file keeps its times
def test_what_the_owner_saves_meanwhile_stays_or_is_named(project, cli, run_queue, tier):
    project.write(".git/hooks/commit-msg", '#!/bin/sh\n! grep -q Second "$1"\n', mode=0o755)
    cli("task", "add", "First.")
    cli("task", "add", "Second.")
    project.write("src/app.py", "mine\n")
    assert "uncommitted: `src/app.py`" in run_queue([])[2] and project.read("src/app.py") == "mine\n"
    project.write("src/app.py", BROKEN)

    def save(_):
        project.write("README.md", "Mine.\n")
        project.write("notes.txt", "Mine.\n")
        project.write("src/app.py", f"{BROKEN}# Mine.\n")
        return [call("run_shell", command="git switch -c feature"), FIX, DRAFT, FINISH]

    (first, second), _, _ = run_queue([save, [call("run_shell", command="mv src lib"), FINISH]], "--sandbox", tier)
    assert project.git("status", "-s").split() == ["M", "README.md", "??", "notes.txt"]
    assert project.git("diff", "--name-only", "HEAD", first["branch"]).split() == ["src/app.py", "src/draft.py"]
    assert project.git("show", f"{first['branch']}:src/app.py") == f"{FIXED}# Mine."
    assert (first["owners_edits"], second["owners_edits"]) == (["src/app.py"], [])
    assert project.git("diff", "--name-only", "--no-renames", "HEAD", "stash").split() == ["lib/app.py", "src/app.py"]
    assert "may hold your edits of `src/app.py`" in cli("task", "list").out


def test_a_task_whose_branch_is_deleted_starts_afresh_and_an_edit_that_it_removes_is_named(project, cli, run_queue):
    project.git("branch", "pinfold")
    cli("task", "add", "Draft.", "--check", "test -e later.txt")
    (failed,), _, _ = run_queue([[DRAFT, FINISH]])
    assert (failed["state"], failed["branch"], failed["displaced"]) == ("failed", "pinfold-1-draft", {})
    project.git("branch", "-D", failed["branch"])
    project.write("later.txt", "")
    project.commit()
    cli("task", "retry", "1")

    def save(_):
        project.write("README.md", "Mine.\n")
        return [FIX, DRAFT, call("run_shell", command="git stash -u"), FINISH]

    (done,), _, _ = run_queue([save])
    assert (done["state"], list(done["displaced"])) == ("done", ["README.md"])
    assert "removed your edits of `README.md`" in cli("task", "list").out


def test_a_second_run_is_refused_and_commits_on_a_detached_head_get_a_branch(project, cli, models, run_queue):
    cli("task", "add", "Draft.")
    other, beside = models(), []

    def stray(_):
        beside.append(cli(*flags(project, other)))
        return call("run_shell", command="git switch --detach HEAD~ && git commit --allow-empty -m Loose")

    ended, _, _ = run_queue([stray, [DRAFT, FINISH]])
    assert "another `pinfold run --queue`" in beside[0].err and not other.requests
    (done,) = ended
    assert project.git("log", "--format=%s", done["branch"]).split() == ["Draft.", "Loose", "Start"]
    assert project.git("status", "-sb") == "## main" and "200 tokens in, 14 out" in cli("report").out


def test_an_endpoint_that_fails_puts_a_task_off_and_twice_in_a_row_stops_the_run(project, cli, run_queue):
    for number in range(3):
        cli("task", "add", f"Task {number}.")
    ended, _, _ = run_queue([Http(500)] * 3, "--retries=0")
    assert [(it["id"], it["state"]) for it in ended] == [(1, "queued"), (2, "queued")]


def test_each_lane_has_its_model_its_time_and_its_costs(project, run):
    project.policy("""
[review]
lanes = ["code", "slow", "docs"]
lane.code.model = "critic"
lane.slow = { model = "snail", timeout_s = 1, advisory = true }
lane.docs.paths = ["docs/"]
""")
    ran = run([[FIX, FINISH]], "--review", critic=['{"verdict": "APPROVE"}'], snail=[HANG])
    usage = ran.result["usage"]
    assert ran.status == 0 and "gave no verdict in its 1 seconds" in ran.progress
    assert {name: it["input_tokens"] for name, it in usage["lanes"].items()} == {"code": 100, "slow": 0}
    assert (usage["input_tokens"], usage["output_tokens"]) == (200, 14)
