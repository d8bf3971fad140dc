"""The clients that `pinfold install` knows: where each keeps its config, and what Pinfold needs there."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_config_path

from pinfold.data import prompt
from pinfold.fronts.install import entries
from pinfold.fronts.install.documents import Keys
from pinfold.fronts.install.server import NAME, Server
from pinfold.guard.root import find_git_directories, find_top_level


class Setting(NamedTuple):
    file: Path
    keys: Keys
    """With none, `value` is the text of a whole file."""
    value: Any
    is_list_item: bool = False
    """The value is one item of the list at `keys`, or with no keys some lines of the file."""
    keep_if_preexisting: bool = False
    """People set this for their own reasons too, so it is taken out only if `install` put it in."""
    is_spare: bool = False
    """A second line of defence, so the mode holds without it."""


class Client(NamedTuple):
    file: Path
    keys: Keys
    """Where the server's entry goes."""
    form: Callable[[Server], dict[str, Any]]
    own_tools: str
    """What `exclusive` does, or else what the owner can do."""
    root: str | None = None
    """The value of `--root`, where the directory that the server starts in won't do."""
    needs: tuple[Setting, ...] = ()
    exclusive: tuple[Setting, ...] = ()
    note: str = ""
    flags: tuple[tuple[str, str], ...] = ()
    """Those of `serve` that keep a result within this client's limits, unless the owner has set them."""

    @property
    def name(self) -> str:
        return str(self.keys[-1])


def _claude_desktop(root: Path, name: str) -> Client:
    label = re.sub(r"[^A-Za-z0-9-]", "-", root.name)[:20]
    # On a Mac, platformdirs heeds XDG_CONFIG_HOME, and the app does not.
    folder = Path.home() / "Library/Application Support" if sys.platform == "darwin" else user_config_path()
    return Client(
        folder / "Claude" / "claude_desktop_config.json",
        ("mcpServers", f"{name}-{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:4]}"),
        entries.plain,
        "in its settings, turn off each other extension and connector that reaches your files or runs commands",
        root=str(root),
        flags=(("--reply-within", "45"),),  # it is reported to cancel a call at about 60 s
        note="Quit Claude Desktop and open it again.",
    )


def _claude_code(root: Path, name: str) -> Client:
    local = root / ".claude/settings.local.json"
    return Client(
        root / ".mcp.json",
        ("mcpServers", name),
        entries.claude_code,
        "sessions in this repo start as an agent that has Pinfold's tools alone",
        root=_if_subdirectory(root, "."),
        needs=(
            Setting(local, ("enabledMcpjsonServers",), name, is_list_item=True),
            Setting(local, ("permissions", "allow"), f"mcp__{name}", is_list_item=True),
        ),
        exclusive=(
            Setting(root / f".claude/agents/{name}.md", (), prompt("clients/claude_agent").replace(NAME, name) + "\n"),
            Setting(local, ("agent",), name),
        ),
    )


def _codex(root: Path, name: str) -> Client:
    file = entries.codex_config()
    # `--yolo` lifts its sandbox, and a repo's config can bring its shell back.
    deny = {"type": "command", "command": _denial(), "timeout": 60, "onFailure": "block"}
    hook = {"matcher": "^(apply_patch|Bash)$", "hooks": [deny]}
    return Client(
        file,
        ("mcp_servers", name),
        entries.codex,
        "in every project, its shell, browser and web search are off, and a hook denies its patch tool",
        exclusive=(
            *(Setting(file, keys, value, keep_if_preexisting=True) for keys, value in entries.CODEX_OFF.items()),
            Setting(entries.codex_hooks(), ("hooks", "PreToolUse"), hook, is_list_item=True),
        ),
        note="Pinfold guards whichever repo you start Codex in. Codex now won't start in your home folder itself.",
    )


def _gemini(root: Path, name: str) -> Client:
    file = entries.gemini_home() / "settings.json"
    return Client(
        file,
        ("mcpServers", name),
        entries.gemini,
        "in every project, it loads Pinfold's tools alone",
        exclusive=(Setting(file, ("tools", "core"), entries.gemini_tools(name)),),
        note="Pinfold guards whichever repo you start Gemini CLI in, once you have told it to trust that folder.",
    )


def _opencode(root: Path, name: str) -> Client:
    file = root / ("opencode.jsonc" if (root / "opencode.jsonc").exists() else "opencode.json")
    # Its read-only agents know only which of its own tools write.
    reading = {f"{name}_*": "deny"} | {f"{name}_{tool}": "allow" for tool in ("read_file", "read_job", "review_status")}
    permissions = entries.opencode_permissions(name)
    return Client(
        file,
        ("mcp", name),
        entries.opencode,
        "in this repo, every tool but Pinfold's is denied",
        root=_if_subdirectory(root, "."),
        needs=tuple(
            Setting(file, ("agent", agent, "permission", tool), rule)
            for agent in ("plan", "explore")
            for tool, rule in reading.items()
        ),
        exclusive=tuple(Setting(file, ("permission", key), rule) for key, rule in permissions.items()),
        flags=(entries.OPENCODE_PAGE,),
    )


def _vscode(root: Path, name: str) -> Client:
    return Client(
        root / ".vscode/mcp.json",
        ("servers", name),
        entries.stdio,
        "the custom agent `Pinfold` has Pinfold's tools alone; you must pick it in the chat view",
        root=_if_subdirectory(root, "${workspaceFolder}"),
        exclusive=(
            Setting(
                root / f".github/agents/{name}.agent.md", (), prompt("clients/vscode_agent").replace(NAME, name) + "\n"
            ),
        ),
        note="VS Code shows a model about 8 KB of a result: set `limits.output_chars = 7500` in the policy.",
    )


def _cursor(root: Path, name: str) -> Client:
    hooks = root / ".cursor/hooks.json"
    deny = {"command": shlex.join(["sh", "-c", _denial()]), "failClosed": True}
    own_tools = "^(Shell|Read|Grep|Write|Edit|StrReplace|Delete|WebFetch)$"
    return Client(
        root / ".cursor/mcp.json",
        ("mcpServers", name),
        entries.stdio,
        "in this repo, hooks deny its shell and file tools",
        root="${workspaceFolder}",
        exclusive=(
            Setting(hooks, ("version",), 1, keep_if_preexisting=True),
            Setting(hooks, ("hooks", "beforeShellExecution"), deny, is_list_item=True),
            Setting(hooks, ("hooks", "preToolUse"), deny | {"matcher": own_tools}, is_list_item=True),
        ),
    )


def _denial() -> str:
    """A hook that exits with 2 denies the call."""
    return f"echo {shlex.quote(prompt('clients/own_tool_denied'))} >&2; exit 2"


def main_checkout(root: Path) -> Path:
    """For a worktree that `git worktree add` made, the one that it was made from."""
    own, common = find_git_directories(str(root)) or (None, None)
    return common.parent if common and own != common and common.name == ".git" else root


def _if_subdirectory(root: Path, spelling: str) -> str | None:
    """Left to itself, the server would guard the whole repository around a package."""
    return None if find_top_level(str(root)) in (None, root) else spelling


CLIENTS: dict[str, Callable[[Path, str], Client]] = {
    "claude-desktop": _claude_desktop,
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "vscode": _vscode,
    "cursor": _cursor,
}
