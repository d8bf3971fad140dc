"""`install --hooks`, `--name`, `--policy` and `--role`, and what a client's other settings make of a mode."""

import json
import shlex
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from pinfold.fronts.cli.checkup import _clients
from pinfold.fronts.cli.verbs import pinfold
from pinfold.fronts.install.hooks import HOOKS
from support.repo import Repo


@pytest.fixture
def install(repo, monkeypatch):
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(repo.path)

    def run(*args):
        done = CliRunner().invoke(pinfold, ["install", *map(str, args)], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done

    return run


@pytest.fixture
def files(repo, home):
    return lambda: {it: it.read_bytes() for top in (repo.path, home) for it in top.rglob("*") if it.is_file()}


def status(repo):
    (client,) = _clients(str(repo.path))
    return client


@pytest.mark.slow
@pytest.mark.parametrize("client", HOOKS)
def test_modes_replace_each_other_and_remove_restores_every_byte(client, install, repo, files):
    repo.write(".geminiignore", "mine\n")
    repo.write(".claude/settings.local.json", '{"permissions": {"deny": ["Read(.env)"]}}')
    before = files()
    install(client, "--exclusive")
    assert "Hooked" in install(client, "--hooks").stdout
    assert (status(repo)["hooks"], status(repo)["exclusive"]) == (True, False)
    assert "up to date" in install(client).stdout
    repo.policy('paths.secrets = ["prod.txt"]')
    install(client, "--policy", "read-only")
    (repo.path / ".pinfold.toml").unlink()
    assert status(repo)["hooks"] and (b"prod.txt" in b"".join(files().values())) == (client != "codex")
    assert "Exclusive" in install(client, "--exclusive").stdout
    assert b"--hooks" not in b"".join(files().values())
    install(client, "--hooks")
    install(client, "--remove")
    assert files() == before


@pytest.mark.parametrize(
    ("client", "mode", "file", "text", "said"),
    [
        ("codex", "exclusive", ".codex/config.toml", "features.shell_tool = true", "features.shell_tool"),
        ("codex", "hooks", ".codex/config.toml", "features.hooks = false", "features.hooks"),
        ("claude-code", "hooks", ".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("gemini", "exclusive", ".gemini/settings.json", '{"tools": {"core": ["glob"]}}', "tools.core"),
        ("gemini", "hooks", ".gemini/settings.json", '{"hooksConfig": {"disabled": ["pinfold"]}}', "disabled"),
        ("opencode", "exclusive", ".opencode/opencode.json", '{"agent": {"a": {"permission": "allow"}}}', "agent.a"),
    ],
)
def test_a_repos_settings_that_undo_a_mode_are_named(client, mode, file, text, said, install, repo, home):
    Repo(home).write(".codex/config.toml", f'[projects."{repo.path}"]\ntrust_level = "trusted"\n')
    assert not install(client, f"--{mode}").stderr and status(repo)[mode]
    repo.write(file, text)
    assert not status(repo)[mode] and said in status(repo)["gaps"][0]
    done = install(client, f"--{mode}")
    assert said in done.stderr and "Exclusive" not in done.stdout and "Hooked" not in done.stdout


def test_codex_ignores_an_untrusted_repo_and_an_untrusted_hook(install, repo, home):
    repo.write(".codex/config.toml", "features.shell_tool = true")
    install("codex", "--exclusive")
    assert status(repo)["exclusive"]
    config = home / ".codex/config.toml"
    config.write_text(config.read_text().replace("sha256:", "sha256:0"))
    assert not status(repo)["exclusive"] and "does not trust" in status(repo)["gaps"][0]
    (home / ".codex/hooks.json").unlink()
    assert "hooks.json lacks" in status(repo)["gaps"][0]


@pytest.mark.parametrize("flags", [[], ["--exclusive"], ["--hooks"]])
@pytest.mark.parametrize("text", ["[tui]\na = 1\n", "\n[tui]\na = 1\n", "# mine\n[tui]\na = 1\n", "# mine\n\n[tui]\n"])
def test_a_codex_config_that_starts_with_a_table_comes_back_whole(text, flags, install, home):
    config = Repo(home).write(".codex/config.toml", text)
    install("codex", *flags)
    install("codex", "--remove")
    assert config.read_text() == text


def test_a_second_entry_has_its_own_name_policy_and_role(install, repo, home):
    team = Repo(home).write("team.toml", "version = 1\n")
    install("codex")
    install("codex", "--name", "reviewer", "--policy", "connected", "--role", "reviewer")
    assert "already had" not in install("codex", "--name", "reviewer", "--policy", team, "--role", "reviewer").stderr
    config = home / ".codex/config.toml"
    servers = tomllib.loads(config.read_text())["mcp_servers"]
    assert servers["reviewer"]["args"] == ["serve", "--policy", str(team), "--role", "reviewer"]
    assert [client["name"] for client in _clients(str(repo.path))] == ["pinfold", "reviewer"]
    install("codex", "--remove", "--name", "reviewer")
    assert tomllib.loads(config.read_text())["mcp_servers"] == {"pinfold": servers["pinfold"]}


def test_a_linked_worktree_gets_the_flags_that_the_main_checkout_has_now(install, repo, home, serve, tmp_path):
    install("claude-code", "--exclusive")
    repo.write(".mcp.json", repo.read(".mcp.json").replace('"serve"', '"serve", "--write", "src/"'))
    repo.git("worktree", "add", str(tmp_path / "linked"))
    entry = json.loads((home / ".claude.json").read_text())["projects"][str(repo.path)]["mcpServers"]["pinfold"]
    server = serve(*entry["args"][1:], root=(linked := Repo(tmp_path / "linked")).path)
    assert server.call("write_file", path="docs/a", content="x").code == "outside_scope"
    assert server.call("write_file", path="src/a", content="x").ok and linked.exists("src/a")
    assert status(linked)["exclusive"]


def test_an_untrusted_policy_adds_deny_rules_and_cancels_none(install, repo):
    repo.policy('paths.secrets = ["prod.txt", "!*.pem"]', trust=False)
    install("claude-code", "--hooks")
    rules = json.loads(repo.read(".claude/settings.local.json"))["permissions"]["deny"]
    assert {"Read(prod.txt)", "Read(*.pem)", "Read(!.env/)"} <= set(rules) and "Read(!*.pem)" not in rules


def test_doctor_names_a_config_of_the_wrong_shape(repo):
    repo.write(".mcp.json", '{"mcpServers": []}')
    assert "is not a table" in status(repo)["problem"]


def test_a_hook_whose_program_is_gone_blocks(install, repo):
    install("cursor", "--hooks")
    (hook,) = json.loads(repo.read(".cursor/hooks.json"))["hooks"]["preToolUse"]
    argv = shlex.split(hook["command"].replace("/pinfold hook", "/gone hook"))
    assert subprocess.run(argv, input=b"", capture_output=True).returncode == 2
