"""`pinfold install`, always in a throwaway HOME."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from pinfold.fronts.cli.verbs import pinfold
from pinfold.fronts.install import windows
from pinfold.fronts.install.clients import CLIENTS
from pinfold.fronts.install.jsonc import JsonDocument
from support.policies import rules_from
from support.repo import Repo

DESKTOP = "Library/Application Support/Claude" if sys.platform == "darwin" else ".config/Claude"
CONFIGS = {
    "claude-desktop": (f"~/{DESKTOP}/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".mcp.json", "mcpServers"),
    "codex": ("~/.codex/config.toml", "mcp_servers"),
    "gemini": ("~/.gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.json", "mcp"),
    "vscode": (".vscode/mcp.json", "servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
}
JSON = """\
// my servers
{
    "theme": "dark", /* é */
    "%s": {
        "other": { "command": "other", "args": ["https://example.test/a//b"] } // keep
    },
}
"""
TOML = """\
# my settings
sandbox_mode = "workspace-write" # keep

[%s.other]
command = "other"

# my features
[features]
view_image = false
"""
every_client = pytest.mark.parametrize("client", CONFIGS)


@pytest.fixture
def install(repo, monkeypatch):
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME", "WSL_DISTRO_NAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(repo.path)

    def run(*args, status=0):
        done = CliRunner().invoke(pinfold, ["install", *map(str, args)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


def config(client, content=None):
    path = Path(CONFIGS[client][0]).expanduser().absolute()
    if content is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def owners_config(client):
    return (TOML if client == "codex" else JSON) % CONFIGS[client][1]


def parsed(client, text=None):
    text = text or config(client).read_text("utf-8-sig")
    return tomllib.loads(text) if client == "codex" else JsonDocument(text).data


def entry(client, text=None):
    (found,) = [value for name, value in parsed(client, text)[CONFIGS[client][1]].items() if name.startswith("pinfold")]
    return found


def argv(entry):
    return entry["command"] if isinstance(entry["command"], list) else [entry["command"], *entry["args"]]


def files(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@every_client
def test_other_entries_and_comments_stay_and_remove_restores_every_byte(client, install, repo, home):
    config(client, owners_config(client))
    before = files(repo.path, home)
    done = install(client, "--exclusive")
    assert parsed(client)[CONFIGS[client][1]]["other"]["command"] == "other"
    for comment in re.findall(r"(?:# |// |/\* ).*", owners_config(client)):
        assert comment in config(client).read_text()
    assert Path(re.search("backup: (.*)", done.stdout)[1]).read_text() == owners_config(client)
    installed = files(repo.path, home)
    assert "up to date" in install(client, "--exclusive").stdout
    assert files(repo.path, home) == installed
    install(client, "--remove")
    assert files(repo.path, home) == before
    assert "not in the config" in install(client, "--remove").stdout


@every_client
def test_files_that_install_made_go_again_and_the_agent_cannot_write_them(client, install, repo, home):
    before = files(repo.path, home)
    install(client, "--exclusive")
    for path in files(repo.path).keys() - before.keys():
        assert rules_from().decide_write(str(path.relative_to(repo.path))).code == "protected_path"
    program, *args = argv(entry(client))
    assert os.path.isabs(program) and os.access(program, os.X_OK)
    assert (str(repo.path) in args) == (client == "claude-desktop")
    install(client, "--remove")
    assert files(repo.path, home) == before


@every_client
def test_print_shows_the_entry_and_touches_nothing(client, install, repo, home):
    config(client, "broken {")
    before = files(repo.path, home)
    printed = install(client, "--print").stdout
    assert files(repo.path, home) == before
    config(client).unlink()
    install(client)
    assert entry(client, printed) == entry(client)


@pytest.mark.parametrize(
    ("client", "content", "reason"),
    [
        ("gemini", '{\n"a": 1\n"b": 2}', "line 3"),
        ("gemini", '{"a": 1} {"b": 2}', "Unexpected text"),
        ("gemini", "{\u201ca\u201d: 1}", "straight double quotes"),
        ("gemini", "[]", "no JSON object"),
        ("gemini", '{"mcpServers": []}', "`mcpServers` is not a table"),
        ("gemini", '{"mcpServers": {"pinfold": "x"}}', "`mcpServers.pinfold` is not a table"),
        ("gemini", '{"mcpServers": {}, "mcpServers": {}}', "given twice"),
        ("gemini", b'{\n"a": "\xe9"}', "line 2 is not UTF-8"),
        ("codex", "a = 1\nb = \n", "line 2"),
    ],
)
def test_a_config_that_cannot_be_read_is_left_alone_with_the_reason(client, content, reason, install, home):
    config(client, content)
    before = files(home)
    assert reason in install(client, status=1).stderr
    assert files(home) == before


def test_one_broken_file_stops_the_edits_of_the_others(install, repo):
    repo.write(".claude/settings.local.json", '{"permissions": {"allow": "all"}}')
    assert "`permissions.allow` is not a list" in install("claude-code", status=1).stderr
    assert not repo.exists(".mcp.json")


@pytest.mark.parametrize("client", ["gemini", "codex"])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_encoding_line_endings_and_mode_survive(client, encoding, newline, install):
    original = owners_config(client).replace("\n", newline).encode(encoding)
    config(client, original).chmod(0o640)
    install(client)
    text = config(client).read_bytes().decode(encoding)
    assert entry(client, text) and text.count(newline) == text.count("\n")
    assert config(client).stat().st_mode & 0o777 == 0o640
    install(client, "--remove")
    assert config(client).read_bytes() == original


@pytest.mark.parametrize("content", ["", " \n", "// nothing yet"])
def test_an_empty_config_is_filled(content, install):
    config("gemini", content)
    install("gemini")
    assert entry("gemini")["trust"] is True
    assert config("gemini").read_text().startswith(content)


def test_a_dotfiles_link_is_followed_but_not_a_repos_link_that_leads_out(install, repo, home):
    target = home / "dotfile.json"
    target.write_text("{}")
    (repo.path / ".mcp.json").symlink_to(target)
    assert "out of the repo" in install("claude-code", status=1).stderr
    assert target.read_text() == "{}"
    config("gemini").parent.mkdir()
    config("gemini").symlink_to(target)
    install("gemini")
    assert config("gemini").is_symlink() and "pinfold" in target.read_text()


def test_a_second_install_mends_the_path_and_keeps_and_names_the_owners_settings(install):
    earlier = {"command": "/gone/pinfold", "args": ["serve", "--max-effect", "E1"], "trust": False}
    config("gemini", json.dumps({"mcpServers": {"pinfold": earlier}}))
    assert "--max-effect E1, trust" in install("gemini").stderr
    assert os.path.exists(entry("gemini")["command"])
    assert entry("gemini")["args"][-3:] == earlier["args"] and entry("gemini")["trust"] is False


def test_remove_keeps_what_the_owner_changed_since(install):
    install("codex", "--exclusive")
    config("codex", config("codex").read_text().replace('"disabled"', '"live"'))
    install("codex", "--remove")
    assert parsed("codex") == {"web_search": "live"}


def test_claude_desktop_gets_one_entry_a_repo(install, repo, tmp_path):
    namesake = Repo.create(tmp_path / "elsewhere/repo")
    install("claude-desktop")
    install("claude-desktop", "--root", namesake.path)
    assert len(parsed("claude-desktop")["mcpServers"]) == 2
    install("claude-desktop", "--remove")
    assert entry("claude-desktop")["args"][-2:] == ["--root", str(namesake.path)]


def test_a_package_of_a_monorepo_stays_the_root(install, repo):
    install("claude-code", "--root", repo.path / "src")
    assert entry("claude-code", repo.read("src/.mcp.json"))["args"][-2:] == ["--root", "."]


@pytest.mark.parametrize(
    ("client", "key", "flag", "usual"),
    [("claude-desktop", "args", "--reply-within", "45"), ("opencode", "command", "--page-lines", "1900")],
)
def test_a_clients_limit_is_set_unless_the_owner_has_set_it(install, client, key, flag, usual):
    assert flag in install(client, "--print").output
    install(client)
    words, written = entry(client)[key], config(client).read_text()
    assert words[words.index(flag) + 1] == usual and "keeps settings" not in install(client).output
    config(client).write_text(without := re.sub(rf',\s*"{flag}",\s*"{usual}"', "", written))  # as it was released
    assert flag not in without and "keeps settings" not in install(client).output and entry(client)[key] == words
    config(client).write_text(written.replace(f'"{usual}"', '"30"'))
    assert f"{flag} 30" in install(client).output and entry(client)[key].count(flag) == 1


def test_opencodes_other_file_name_and_short_permission_are_understood(install, repo):
    repo.write("opencode.jsonc", '{"permission": "ask"}')
    install("opencode", "--exclusive")
    rules = parsed("opencode", repo.read("opencode.jsonc"))["permission"]
    assert list(rules.items()) == [("*", "ask"), ("**", "deny"), ("pinfold_**", "allow")]
    assert not repo.exists("opencode.json")


def test_an_agent_file_of_the_owners_is_not_overwritten(install, repo):
    repo.write(".claude/agents/pinfold.md", "mine")
    assert "other content" in install("claude-code", "--exclusive", status=1).stderr
    install("claude-code", "--remove")
    assert repo.read(".claude/agents/pinfold.md") == "mine"


def test_cursors_hooks_deny(install, repo):
    install("cursor", "--exclusive")
    for (hook,) in json.loads(repo.read(".cursor/hooks.json"))["hooks"].values():
        done = subprocess.run(shlex.split(hook["command"]), capture_output=True, text=True)
        assert done.returncode == 2 and "pinfold" in done.stderr


@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "claude-desktop"])
def test_it_warns_while_the_clients_own_tools_are_on(client, install):
    assert f"pinfold install {client} --exclusive" in install(client).stderr
    assert not install(client, "--exclusive").stderr
    assert not install(client).stderr


def test_it_warns_if_pinfold_lies_inside_the_repo(install, repo, monkeypatch):
    assert "inside the repo" not in install("gemini").stderr
    monkeypatch.setattr(sys, "prefix", str(repo.path / ".venv"))
    assert "inside the repo" in install("gemini").stderr


def test_a_windows_client_reaches_the_server_through_wsl(install, repo, monkeypatch):
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    words = argv(entry("cursor", install("cursor", "--wsl", "--print").stdout))
    assert words[:4] == ["wsl.exe", "--distribution", "Ubuntu", "--exec"]
    assert subprocess.run(words[4:], cwd="/", stdin=subprocess.DEVNULL).returncode == 0
    assert words[-2:] == ["--root", str(repo.path)]


def test_native_windows_is_pointed_to_wsl():
    script = "import sys, pinfold.fronts.cli; sys.platform = 'win32'; pinfold.fronts.cli.main()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (2, windows.message())
    assert json.loads(done.stderr[done.stderr.index("{") :])["mcpServers"]["pinfold"]["command"] == "wsl.exe"
