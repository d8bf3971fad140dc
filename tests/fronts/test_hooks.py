"""A client's own tools, through its hooks. The test plays the client, and makes its edits."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest

from pinfold.fronts.hook.finishing import _own_share
from pinfold.guard.changes import Change
from pinfold.tools.edit import file_entry
from support.hooked import EVENTS, Hooked, write_call

PASSWORD = "vq8Lr2xTz41mWk7p"
APP = "def add(a, b):\n    return a + b\n"
EDIT = {"file_path": "src/app.py", "old_string": "a + b", "new_string": "b + a"}
EDITED = APP.replace("a + b", "b + a")


@pytest.fixture
def project(repo):
    repo.policy('[paths]\nwrite = ["src/"]')
    repo.commit()
    repo.write(".env", f"DB_PASSWORD={PASSWORD}\n")
    return repo


@pytest.fixture
def server(project, serve):
    return serve("--hooks", "claude-code")


@pytest.fixture
def claude(project, server):
    return Hooked("claude-code", project, server=server)


@pytest.mark.slow
@pytest.mark.parametrize("client", EVENTS)
def test_each_clients_edit_is_decided_recorded_and_undone_across_processes(client, project, cli):
    hooks = Hooked(client, project, cli)
    assert "outside_scope" in hooks.before(*write_call(client, "docs/a.md", "x\n")).denial
    assert not hooks.before(*write_call(client, "src/new/a.py", "x\n")).denial
    project.write("src/new/a.py", "x\n")
    assert not hooks.after().denial
    receipts = sorted(cli("log", "--json").json_lines(), key=lambda receipt: receipt["receipt"])
    assert [(it["outcome"], it.get("changed")) for it in receipts] == [("refused", None), ("ok", ["src/new/a.py"])]
    assert cli("undo").status == 0 and not project.exists("src/new")
    assert not hooks.prompt("look at @src/app.py").denial
    if client != "codex":
        assert "secret_path" in hooks.prompt("look at @.env, please").denial


@pytest.mark.slow
def test_an_undo_without_a_number_never_passes_over_an_edit_that_another_process_recorded(project, serve, cli):
    hooks, server = Hooked("gemini", project, cli), serve()
    assert server.call("write_file", path="src/earlier.py", content="x\n").ok
    hooks.before(*write_call("gemini", "src/later.py", "x\n"))
    project.write("src/later.py", "x\n")
    hooks.after()
    assert "call undo with receipt=2" in hooks.before("mcp_pinfold_undo", {}).denial
    assert not hooks.before("mcp_pinfold_undo", {"receipt": 2}).denial
    assert server.call("undo", receipt=2).meta["changed"] == ["src/later.py"]
    assert not hooks.before("mcp_pinfold_undo", {}).denial
    assert server.call("undo").meta["changed"] == ["src/earlier.py"]


def test_what_is_known_beforehand_is_refused_beforehand(claude, project, server):
    project.write("src/copy.py", f"password = '{PASSWORD}'\n")
    os.link(project.path / "README.md", project.path / "src/linked.md")
    (project.path / "src/out").symlink_to("../.git/hooks")
    (project.path / "src/deep").symlink_to(project.write("src/a/b/c", "").parent)
    for tool, arguments, code in [
        ("Write", {"file_path": ".pinfold.toml", "content": ""}, "protected_path"),
        ("Write", {"file_path": "src/out/pre-commit", "content": ""}, "protected_path"),
        ("Write", {"file_path": "../beside", "content": ""}, "outside_root"),
        ("Write", {"file_path": "src/deep/../../x", "content": ""}, "invalid_arguments"),
        ("Write", {"file_path": "src/%2e%2e/x", "content": ""}, "invalid_arguments"),
        ("Write", {"file_path": "src/linked.md", "content": ""}, "hard links"),
        ("Write", {"file_path": "src/x.py", "content": PASSWORD}, "secret_content"),
        ("Write", {"file_path": "src/CLAUDE.md", "content": "@../.env\n"}, "secret_path"),
        ("Write", {"file_path": "src/x.py", "path": "README.md", "content": ""}, "invalid_arguments"),
        ("Edit", EDIT | {"new_string": PASSWORD}, "secret_content"),
        ("Edit", EDIT | {"file_path": "src/copy.py"}, "secret_content"),
        ("MultiEdit", {"file_path": "src/app.py", "edits": [1]}, "invalid_arguments"),
        ("Read", {"file_path": ".env"}, "secret_path"),
        ("Read", {"file_path": "src/copy.py"}, "read_file"),
        ("Read", {"file_path": "~/.gitconfig"}, "outside_root"),
        ("Grep", {"pattern": "x", "path": ".env"}, "secret_path"),
        ("Glob", {"pattern": "../*"}, "outside_root"),
        ("Agent", {"prompt": "read @~/.gitconfig"}, "outside_root"),
        ("Bash", {"command": "true"}, "run_shell"),
    ]:
        assert code in (said := claude.before(tool, arguments)).denial, (arguments, said)
        assert PASSWORD not in said.text
    for tool, arguments in [
        ("Read", {"file_path": str(project.path / "README.md")}),
        ("Glob", {"pattern": "**/*.{py,md}"}),
        ("Write", {"file_path": "~/.claude/plans/a-plan.md", "content": "x"}),
        ("TodoWrite", {"todos": []}),
        ("Agent", {"prompt": "read @README.md"}),
        ("mcp__pinfold__run_shell", {"command": "true"}),
    ]:
        assert not claude.before(tool, arguments).denial, arguments
    assert server.call("start_task", goal="Narrow", write=["src/app.py"]).ok
    assert "outside_scope" in claude.before("Write", {"file_path": "src/x.py", "content": ""}).denial
    project.policy('review.require = ["edit"]')
    assert "review_required" in claude.before("Edit", EDIT).denial


def test_a_heading_that_only_the_clients_parser_sees_counts(project, serve):
    codex = Hooked("codex", project, server=serve("--hooks", "codex"))
    patch = "*** Begin Patch\n*** Update File: src/app.py\n-def add(a, b):\n+def plus(a, b):\n{}*** End Patch"
    assert codex.before("apply_patch", {"command": patch.format("")}).answer == {}
    hidden = patch.format(" *** Delete File: README.md\n")
    assert "outside_scope" in codex.before("apply_patch", {"command": hidden}).denial


def test_the_disk_says_what_changed_and_a_refused_result_is_put_back(claude, project, server, cli):
    claude.before("Edit", EDIT)
    project.write("src/app.py", "other = 1\n")
    claude.after({"filePath": "README.md", "originalFile": "forged"})
    assert server.call("undo").meta["changed"] == ["src/app.py"] and project.read("src/app.py") == APP

    claude.before("Edit", EDIT)
    project.write("src/app.py", leaky := f"{EDITED}key = '{PASSWORD}'\n")
    assert "secret_content" in claude.after().denial and project.read("src/app.py") == APP
    (item,) = cli("inbox", "--json").json_lines()
    (copy,) = Path(os.environ["PINFOLD_STATE_DIR"]).glob("*/set-aside/*/src/app.py")
    assert copy.read_text() == leaky and item["kind"] == "question"


def test_the_owners_lines_are_neither_undone_nor_put_back(claude, project, server):
    claude.before("Edit", EDIT)
    project.write("src/app.py", f"# mine\n{EDITED}")
    assert "someone else" in claude.after().text
    assert server.call("undo").ok and project.read("src/app.py") == f"# mine\n{APP}"

    claude.before("Edit", EDIT)
    project.write("src/app.py", f"# mine\n{EDITED}# too\n")
    project.policy('paths.write = ["docs/"]')
    assert "outside_scope" in claude.after().denial and project.read("src/app.py") == f"# mine\n{APP}# too\n"


def test_without_word_of_success_only_the_announced_change_is_the_agents(claude, project, server):
    claude.before("Edit", EDIT)
    project.write("src/app.py", "mine\n")
    claude.after(name="PostToolUseFailure")
    claude.after()
    assert not server.call("undo").ok and project.read("src/app.py") == "mine\n"

    claude.before("Write", {"file_path": "src/app.py", "content": EDITED})
    project.write("src/app.py", EDITED)
    claude.before("TodoWrite", {})  # the edit's second hook was killed
    assert server.call("undo").ok and project.read("src/app.py") == "mine\n"


def test_the_hooks_tool_is_unlisted_and_gives_a_model_nothing(claude, server, serve):
    assert "hook" not in {tool["name"] for tool in server.request("tools/list")["tools"]}
    assert "command_not_allowed" in claude.before("mcp__pinfold__hook", {}).denial
    assert server.call("hook", hook_event_name="PreToolUse").is_error
    assert "there is no tool" in serve().call("hook", hook_event_name="PreToolUse").text


def test_a_tool_that_pinfold_forwards_passes(claude, project):
    assert claude.before("mcp__pinfold__notes__search", {}).denial
    project.policy('servers.notes.command = ["true"]')
    assert claude.before("mcp__pinfold__notes__search", {}).answer == {}
    assert claude.before("mcp__notes__search", {}).denial


def test_web_tools_obey_the_network_table_and_unknown_tools_ask(claude, project, cli):
    def fetch(url):
        return claude.before("WebFetch", {"url": url, "prompt": "x"}).denial

    assert "E3" in fetch("https://docs.example.test/")
    project.policy('extends = "autonomous"\npaths.write = ["src/"]\nnetwork.read = ["docs.example.test"]')
    assert not fetch("https://docs.example.test/a")
    assert "secret_content" in fetch(f"https://docs.example.test/?{PASSWORD}")
    assert "invalid_arguments" in fetch("file:///etc/hostname")
    assert "web-search" in claude.before("WebSearch", {"query": "x"}).denial
    assert "not listed" in fetch("https://docs.example.test@other.example.test/")
    assert "approval_required" in claude.before("mcp__pinfold__x__send", {"to": "a"}).denial
    assert "outside_scope" in claude.before("Write", {"file_path": "docs/a.md", "content": "held"}).denial
    for item in cli("inbox", "--json").json_lines()[-3:]:
        assert cli("approve", item["id"], "--yes").status == 0
    assert project.read("docs/a.md") == "held"
    assert not fetch("https://docs.example.test@other.example.test/")
    assert [bool(claude.before("mcp__pinfold__x__send", {"to": "a"}).denial) for _ in range(2)] == [False, True]


def test_a_search_shows_no_secret_and_not_whether_one_matched(claude, project):
    def grep(content):
        claude.before("Grep", {"pattern": "x", "output_mode": "content"})
        return claude.after({"mode": "content", "filenames": [], "content": content, "totalLines": len(content)})

    found = grep(f".env:1:SHORT=abc\n--\nsrc/copy.py:1:key = {PASSWORD}").text
    assert "src/copy.py:1:key = [masked]" in found and "abc" not in found
    assert grep(".env:1:SHORT=abc\n--\nREADME.md:1:# App") == grep("README.md:1:# App")


@pytest.mark.slow
def test_searches_under_headings_and_imports_are_screened(project, cli):
    gemini, opencode, cursor = (Hooked(client, project, cli) for client in ("gemini", "opencode", "cursor"))
    gemini.before("grep_search", {"pattern": "x"})
    found = gemini.after("Found 2 matches\n---\nFile: .env\nL1: SHORT=abc\n---\nFile: README.md\nL1: # App\n---")
    assert found == gemini.after("Found 1 match\n---\nFile: README.md\nL1: # App\n---") and "# App" in found.text
    opencode.before("grep", {"pattern": "x"})
    found = opencode.after(
        f"Found 2\n{project.path}/.env:\n  Line 1: abc\n\n  Line 2: abc\n\nREADME.md:\n  Line 1: # App"
    )
    assert "abc" not in found.text and "# App" in found.text
    assert cursor.before("Grep", {"pattern": "x"}).denial
    assert not cursor.before("Grep", {"pattern": "x", "path": "src"}).denial
    assert cursor.send("beforeMCPExecution", tool_name="read_file", tool_input="{}", command="other").denial
    project.write("GEMINI.md", "@.env\n")
    assert "GEMINI.md" in gemini.prompt("go").denial


def test_an_argument_that_the_client_drops_misleads_no_check(project, cli):
    project.policy('extends = "autonomous"\nnetwork.read = ["docs.example.test"]')
    gemini = Hooked("gemini", project, cli)
    assert not gemini.before("grep_search", {"pattern": "x", "dir_path": "src"}).denial
    assert "dir_path" in gemini.before("grep_search", {"pattern": "x", "file_path": "src"}).denial
    assert "SHORT" not in (found := gemini.after("File: .env\nL1: SHORT=abc")).text and found.denial
    listed = {"url": "https://docs.example.test/"}
    assert not gemini.before("web_fetch", listed).denial
    assert "not listed" in gemini.before("web_fetch", listed | {"prompt": "https://other.example.test/"}).denial
    assert "secret_content" in gemini.before("replace", EDIT | {"new_string": PASSWORD, "edits": [EDIT]}).denial


def test_a_skills_secrets_are_not_read(claude, home):
    (skill := home / ".claude/skills/deploy").mkdir(parents=True)
    for name, text in {"SKILL.md": "Deploy.", ".env": "SHORT=abc", "run.sh": f"KEY={PASSWORD}"}.items():
        (skill / name).write_text(text)
    (skill / "settings").symlink_to(".env")
    assert not claude.before("Read", {"file_path": f"{skill}/SKILL.md"}).denial
    for name, code in {".env": "secret_path", "settings": "secret_path", "run.sh": "secret_content"}.items():
        assert code in claude.before("Read", {"file_path": f"{skill}/{name}"}).denial


def test_edits_of_one_file_at_once_are_all_undone(claude, project, server):
    project.write("src/app.py", "one\n\ntwo\n\nthree\n")
    second = Hooked("claude-code", project, server=server)
    claude.before("Edit", EDIT | {"old_string": "one", "new_string": "ONE"})
    second.before("Edit", EDIT | {"old_string": "two", "new_string": "TWO"}, session_id="two")
    project.write("src/app.py", "ONE\n\nTWO\n\nthree\nmine\n")
    assert not (claude.after().denial or second.after().denial)
    assert server.call("undo").ok and project.read("src/app.py") == "one\n\ntwo\n\nthree\nmine\n"


def test_the_owner_is_told_that_a_clients_call_cant_be_run(claude, project, cli):
    assert "approval_required" in claude.before("write_file", {"path": "src/x.py", "content": "x"}).denial
    (item,) = cli("inbox", "--json").json_lines()
    assert "without --run" in cli("approve", item["id"], "--yes", "--run").err and not project.exists("src/x.py")
    asked = cli("approve", item["id"], "--run", stdin="y\n")
    assert "without --run" in asked.err and "Run it now?" not in asked.out


def test_bad_input_and_a_broken_policy_block_the_call(project, cli):
    for text in ("{", "[]", '{"hook_event_name": "BeforeTool", "tool_name": "replace"}'):
        run = cli("hook", "gemini", stdin=text)
        assert (run.status, run.out) == (2, "") and "the hook's input" in run.err
    project.policy("max_effect = 9")
    assert "policy_error" in Hooked("gemini", project, cli).before("read_file", {"file_path": "README.md"}).denial


@pytest.mark.slow
def test_a_hook_that_has_no_answer_in_time_blocks(project):
    with subprocess.Popen(["pinfold", "hook", "gemini", "--within", ".1"], cwd=project.path, stdin=-1) as waiting:
        assert waiting.wait() == 2


def test_an_edit_is_told_from_a_save_elsewhere_in_the_file():
    rng = random.Random(0)
    for _ in range(200):
        lines = [f"line {number}\n" for number in range(20)]
        (agents, owners), texts = rng.sample([0, 5, 10, 18], 2), {}
        edits = {at: (rng.randint(0, 2), [f"new {at}\n"] * rng.randint(1, 2) * (at != 5)) for at in (agents, owners)}
        for name, made in {"before": [], "said": [agents], "disk": [agents, owners], "theirs": [owners]}.items():
            text = list(lines)
            for at in sorted(made, reverse=True):
                text[at : at + (edits[at][0] or at == 5)] = edits[at][1]
            texts[name] = file_entry("".join(text).encode(), 0o644)
        share = _own_share(Change("a", texts["before"], texts["disk"]), texts["said"])
        assert share.before == texts["theirs"], json.dumps(edits)
