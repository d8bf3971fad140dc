"""The settings of `install --hooks`: each client's hooks, its shell turned off, and its own deny rules for secrets."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pinfold.data import prompt
from pinfold.fronts.hook.events import TIMEOUT_S, TOOL
from pinfold.fronts.install import entries
from pinfold.fronts.install.clients import Client, Setting
from pinfold.fronts.install.server import Server

CALL_THE_SERVER = ("claude-code", "codex")
_POLICY_FLAGS = ("--root", "--policy", "--max-effect", "--write", "--allow", "--role")
_FIELDS = ("hook_event_name", "session_id", "cwd", "permission_mode", "tool_name", "tool_input", "tool_use_id")
_CODEX_EVENTS = {"PreToolUse": "pre_tool_use", "PostToolUse": "post_tool_use", "UserPromptSubmit": "user_prompt_submit"}


class Hooking(NamedTuple):
    root: Path
    client: Client
    hook: Server
    """`pinfold hook`, under the server's policy."""
    secrets: Sequence[str]

    @property
    def script(self) -> str:
        """Only status 2 blocks in every client, and a crash or a kill has another."""
        words = ["env", *(f"{name}={value}" for name, value in self.hook.env.items())] * bool(self.hook.env)
        failed = shlex.quote("Pinfold's hook failed, so the call is blocked. `pinfold doctor` checks the set-up.")
        return f"{shlex.join([*words, *self.hook.argv])} || {{ echo {failed} >&2; exit 2; }}"

    def group(self, matcher: str | None, *fields: str) -> dict[str, Any]:
        """In the form of Claude Code and Codex. With `fields`, it calls the running server."""
        call = {"server": self.client.name, "tool": TOOL, "input": {name: f"${{{name}}}" for name in fields}}
        handler = {"type": "mcp_tool", **call} if fields else {"type": "command", "command": self.script}
        hooks = {"hooks": [handler | {"timeout": TIMEOUT_S, "onFailure": "block"}]}
        return hooks if matcher is None else {"matcher": matcher, **hooks}


def settings(kind: str, root: Path, client: Client, server: Server, secrets: Sequence[str]) -> list[Setting]:
    """`server` is the entry as it stands, with its flags."""
    program, flags = server.argv[: server.argv.index("serve")], _policy_flags(server.flags, root)
    return HOOKS[kind](Hooking(root, client, Server((*program, "hook", kind, *flags), server.env), secrets))


def _policy_flags(flags: Sequence[str], root: Path) -> list[str]:
    words = [part for word in flags for part in (word.split("=", 1) if word.startswith("--") else [word])]
    pairs = [(flag, value) for flag, value in pairwise(words) if flag in _POLICY_FLAGS]
    return [word for flag, value in pairs for word in (flag, str(root) if flag == "--root" else value)]


def _claude_code(it: Hooking) -> list[Setting]:
    local, edits = it.root / ".claude/settings.local.json", "Write|Edit|MultiEdit|NotebookEdit"
    groups = [
        ("PreToolUse", it.group(".*", *_FIELDS)),
        ("PostToolUse", it.group(edits, *_FIELDS)),
        ("PostToolUse", it.group("Grep", *_FIELDS, "tool_response")),
        ("PostToolUseFailure", it.group(edits, *_FIELDS)),
        # The first prompt can come before the server is up.
        ("UserPromptSubmit", it.group(None)),
    ]
    denied = ["Bash", "PowerShell", "Monitor", *(f"Read({pattern})" for pattern in it.secrets)]
    return [
        *(Setting(local, ("hooks", event), group, is_list_item=True) for event, group in groups),
        *(Setting(local, ("permissions", "deny"), rule, is_list_item=True, **_SPARE) for rule in denied),
    ]


def _codex(it: Hooking) -> list[Setting]:
    groups = {
        "PreToolUse": it.group(".*", *_FIELDS),
        "PostToolUse": it.group("^apply_patch$", *_FIELDS),
        "UserPromptSubmit": it.group(None),
    }
    off = {keys: value for keys, value in entries.CODEX_OFF.items() if keys != ("sandbox_mode",)}
    return [
        *(
            Setting(entries.codex_hooks(), ("hooks", event), group, is_list_item=True)
            for event, group in groups.items()
        ),
        *(Setting(it.client.file, keys, value, keep_if_preexisting=True) for keys, value in off.items()),
    ]


def codex_trust(hook: Setting, index: int) -> Setting:
    """Codex skips a hook in silence unless its config holds this digest, of the hook with its defaults filled in."""
    event = _CODEX_EVENTS[str(hook.keys[-1])]
    handlers = [it | ({"async": False} if it["type"] == "command" else {}) for it in hook.value["hooks"]]
    identity = hook.value | {"event_name": event, "hooks": handlers}
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())
    file = hook.file.parent.resolve() / hook.file.name if os.environ.get("CODEX_HOME") else hook.file
    keys = ("hooks", "state", f"{file}:{event}:{index}:0", "trusted_hash")
    return Setting(entries.codex_config(), keys, f"sha256:{digest.hexdigest()}")


def _gemini(it: Hooking) -> list[Setting]:
    file = it.client.file
    hooks = {"hooks": [{"name": it.client.name, "type": "command", "command": it.script, "timeout": TIMEOUT_S * 1000}]}
    groups = {
        "BeforeTool": {"matcher": ".*", **hooks},
        "AfterTool": {"matcher": "^(write_file|replace|grep_search|search_file_content)$", **hooks},
        "BeforeAgent": hooks,
    }
    return [
        *(Setting(file, ("hooks", event), group, is_list_item=True) for event, group in groups.items()),
        Setting(entries.gemini_home() / f"policies/{it.client.name}.toml", (), prompt("clients/gemini_policy") + "\n"),
        _ignore_file(it.root / ".geminiignore", it.secrets),
    ]


def _opencode(it: Hooking) -> list[Setting]:
    plugin = prompt("clients/opencode_plugin")
    for name, value in {"ARGV": it.hook.argv, "ENV": it.hook.env, "TIMEOUT_MS": TIMEOUT_S * 1000}.items():
        plugin = plugin.replace(f"const {name} = null", f"const {name} = {json.dumps(value)}", 1)
    rules = {glob: "allow" if text.startswith("!") else "deny" for text in it.secrets for glob in _wildcards(text)}
    return [
        Setting(it.root / f".opencode/plugins/{it.client.name}.js", (), plugin + "\n"),
        Setting(it.client.file, ("permission", "bash"), "deny", keep_if_preexisting=True),
        *(Setting(it.client.file, ("permission", "read", glob), rule, **_SPARE) for glob, rule in rules.items()),
    ]


def _wildcards(pattern: str) -> list[str]:
    """A gitignore pattern for opencode, whose `*` also matches `/`."""
    body = pattern.removeprefix("!")
    glob = body.removeprefix("**/").removeprefix("/").replace("**", "*") + "*" * body.endswith("/")
    is_anchored = "/" in body.rstrip("/") and not body.startswith("**/")
    return [glob] if is_anchored or glob.startswith("*") else [glob, f"*/{glob}"]


def _cursor(it: Hooking) -> list[Setting]:
    file = it.root / ".cursor/hooks.json"
    hook = {"command": shlex.join(["sh", "-c", it.script]), "timeout": TIMEOUT_S, "failClosed": True}
    before = ("preToolUse", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile", "beforeSubmitPrompt")
    after = hook | {"matcher": "^(Write|Edit|StrReplace|Delete)$"}
    hooks = dict.fromkeys(before, hook) | dict.fromkeys(("postToolUse", "postToolUseFailure"), after)
    return [
        Setting(file, ("version",), 1, keep_if_preexisting=True),
        *(Setting(file, ("hooks", event), value, is_list_item=True) for event, value in hooks.items()),
        _ignore_file(it.root / ".cursorignore", it.secrets),
    ]


def _ignore_file(file: Path, secrets: Sequence[str]) -> Setting:
    lines = ["# Secrets, from `pinfold install`", *secrets, "# End of `pinfold install`", ""]
    return Setting(file, (), "\n".join(lines), is_list_item=True, **_SPARE)


_SPARE = {"keep_if_preexisting": True, "is_spare": True}

HOOKS: dict[str, Callable[[Hooking], list[Setting]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
    "cursor": _cursor,
}
