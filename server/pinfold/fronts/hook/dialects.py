"""Each client's words: its events, the names of its tools, and the form of an answer."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pinfold.fronts.hook.edits import Deleting, Editing, Patching, Replacing, ReplacingSeveral, Writing
from pinfold.fronts.hook.events import Answer, Event, Phase, Verdict, malformed, text_in
from pinfold.fronts.hook.tools import (
    PATH_KEYS,
    ClientTool,
    Delegating,
    Fetching,
    FetchingByPrompt,
    Habits,
    Listing,
    Reading,
    Searching,
    Shell,
    WebSearching,
    mentions_in,
)
from pinfold.fronts.install.effective import claude_read_denials
from pinfold.fronts.install.entries import claude_home, gemini_home

_GEMINI_ATTACHES = "--- Content from referenced files ---"
_CURSOR_TOOLS = {"beforeShellExecution": "Shell", "beforeReadFile": "Read"}
_NOTE = r"/plans/[\w-][\w.-]*\.md"


class Dialect(NamedTuple):
    phases: dict[str, Phase]
    tools: dict[str, type[ClientTool]]
    harmless: str
    """A regex for the tools that touch nothing."""
    mcp_prefix: str
    """What comes before the name of a tool of the server `{}`."""
    say: Callable[[Event, Answer], dict[str, Any]]
    habits: Callable[[str], Habits]
    """In the repo at this root."""

    def event(self, payload: object, root: str) -> Event:
        if not isinstance(payload, dict):
            raise malformed("is no JSON object")
        if (phase := self.phases.get(name := text_in(payload, "hook_event_name"))) is None:
            raise malformed(f"is the event `{name[:40]}`, which is not one of {', '.join(self.phases)}")
        session = str(payload.get("session_id") or payload.get("conversation_id") or "")
        cwd = os.path.join(root, text_in(payload, "cwd", default=""))
        if phase is Phase.PROMPT:
            text = text_in(payload, "prompt")
            attached = [_attached(part) for part in payload.get("attachments") or ()]
            mentions = {"mentions": [*mentions_in(text), *filter(None, attached)]}
            return Event(phase, name, session, cwd, "prompt", mentions, response=text.partition(_GEMINI_ATTACHES)[2])
        if name in _CURSOR_TOOLS:
            arguments = {key: payload[key] for key in ("command", "file_path") if key in payload}
            return Event(phase, name, session, cwd, _CURSOR_TOOLS[name], arguments)
        if not isinstance(arguments := _decoded(payload.get("tool_input")), dict):
            raise malformed("has no object as `tool_input`")
        tool, response = text_in(payload, "tool_name"), _decoded(payload.get("tool_response"))
        server = (payload.get("mcp_context") or {}).get("server_name")
        if name == "beforeMCPExecution":
            tool, server = f"MCP:{tool}", str(payload.get("mcp_server_name") or payload.get("command") or "")
        if isinstance(response, dict) and "llmContent" in response:
            phase, response = Phase.FAILED if response.get("error") else phase, response["llmContent"]
        call_id, is_planning = str(payload.get("tool_use_id") or ""), payload.get("permission_mode") == "plan"
        return Event(phase, name, session, cwd, tool, arguments, call_id, response, server, is_planning)


def _decoded(value: Any) -> Any:
    """Through an MCP call, Claude Code sends an object as its JSON."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    except ValueError:
        return value


def _attached(part: dict[str, Any]) -> str:
    url = urlsplit(text_in(part, "url", default=""))
    return unquote(url.path) if url.scheme == "file" else text_in(part, "file_path", default="")


def _say_codex(event: Event, answer: Answer) -> dict[str, Any]:
    """It takes a bare `allow` for a failure."""
    if answer.verdict is not Verdict.DENY:
        return _specific(event, additionalContext=answer.text) if answer.text else {}
    if event.phase is Phase.BEFORE:
        return _specific(event, permissionDecision="deny", permissionDecisionReason=answer.text)
    return {"decision": "block", "reason": answer.text}


def _say_claude(event: Event, answer: Answer) -> dict[str, Any]:
    if answer.verdict is Verdict.REPLACE:
        return _specific(event, updatedToolOutput=answer.output)
    if answer.verdict is Verdict.ALLOW and not event.is_planning:
        return _specific(event, permissionDecision="allow")
    # A block leaves the tool's output in place.
    if answer.verdict is Verdict.DENY and event.phase is Phase.AFTER and event.tool == "Grep":
        nothing = {"mode": "content", "filenames": [], "numFiles": 0, "content": answer.text}
        return _specific(event, updatedToolOutput=nothing)
    return _say_codex(event, answer)


def _say_gemini(event: Event, answer: Answer) -> dict[str, Any]:
    """A denial is its one way to replace a result."""
    if answer.verdict is Verdict.REPLACE:
        return {"decision": "deny", "reason": f"the search ran, and this is all of it but secrets:\n{answer.output}"}
    if answer.verdict is Verdict.DENY:
        return {"decision": "deny", "reason": answer.text}
    return _specific(event, additionalContext=answer.text) if answer.text else {}


def _say_opencode(event: Event, answer: Answer) -> dict[str, Any]:
    """For the plugin that `install` writes."""
    if answer.verdict is Verdict.DENY:
        return {"decision": "deny", "reason": answer.text}
    return {"decision": "allow", "note": answer.text} | ({"output": answer.output} if answer.output else {})


def _say_cursor(event: Event, answer: Answer) -> dict[str, Any]:
    denies = answer.verdict is Verdict.DENY
    if event.phase is Phase.PROMPT:
        return {"continue": not denies, "user_message": answer.text}
    if event.phase is not Phase.BEFORE:
        return {"additional_context": answer.text} if answer.text else {}
    if denies:
        return {"permission": "deny", "agent_message": answer.text, "user_message": answer.text}
    return {"permission": "allow"}


def _specific(event: Event, **fields: Any) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event.name, **fields}}


def _skills(*homes: Path) -> tuple[str, ...]:
    return tuple(str(home / "skills") for home in (*homes, Path.home() / ".agents"))


def _claude_habits(root: str) -> Habits:
    home = claude_home()
    reading = (*_skills(home), str(home / "plugins/cache"))
    imports = ("claude", "agents", ".claude/")
    return Habits(reading, re.escape(str(home)) + _NOTE, imports, withheld=claude_read_denials(Path(root)))


def _gemini_habits(root: str) -> Habits:
    plans = re.escape(str(gemini_home())) + r"/tmp(?:/[\w-]+){1,2}" + _NOTE
    return Habits(_skills(gemini_home()), plans, ("gemini", "agent", "context"), folder_keys=("dir_path",))


def _opencode_habits(root: str) -> Habits:
    return Habits(_skills(Path.home() / ".config/opencode", claude_home()))


_PHASES = {
    "PreToolUse": Phase.BEFORE,
    "PostToolUse": Phase.AFTER,
    "PostToolUseFailure": Phase.FAILED,
    "UserPromptSubmit": Phase.PROMPT,
}

DIALECTS = {
    "claude-code": Dialect(
        _PHASES,
        {
            "Read": Reading,
            "Glob": Listing,
            "LS": Listing,
            "Grep": Searching,
            "Write": Writing,
            "Edit": Replacing,
            "MultiEdit": ReplacingSeveral,
            "NotebookEdit": Editing,
            "WebFetch": Fetching,
            "WebSearch": WebSearching,
            **dict.fromkeys(("Agent", "Task", "Skill"), Delegating),
            **dict.fromkeys(("Bash", "PowerShell", "Monitor"), Shell),
        },
        "Todo(Write|Read)|Task(Create|Get|List|Update|Output|Stop)|(Enter|Exit)PlanMode|AskUserQuestion|ToolSearch"
        "|ListAgents|ReportFindings|ScheduleWakeup|StructuredOutput|SubagentHandback|WaitForMcpServers",
        "mcp__{}__",
        _say_claude,
        _claude_habits,
    ),
    "codex": Dialect(
        _PHASES,
        {"apply_patch": Patching, "view_image": Reading, "web_search": WebSearching}
        | dict.fromkeys(("Bash", "shell", "exec_command", "write_stdin"), Shell),
        r"(?!mcp__)[a-z_0-9.]*?((spawn|wait|close|resume|interrupt)_agent|list_agents|list_agent_models|send_input"
        r"|followup_task|send_message|(create|get|update)_goal|request_user_input(_async)?|curr_time|sleep)"
        r"|update_plan|tool_search|wait|send_message_to_user_async|list_mcp_resource(s|_templates)",
        "mcp__{}__",
        _say_codex,
        lambda root: Habits(expands_mentions=False),
    ),
    "gemini": Dialect(
        {"BeforeTool": Phase.BEFORE, "AfterTool": Phase.AFTER, "BeforeAgent": Phase.PROMPT},
        {
            "read_file": Reading,
            "glob": Listing,
            "list_directory": Listing,
            "grep_search": Searching,
            "search_file_content": Searching,
            "write_file": Writing,
            "replace": Replacing,
            "invoke_agent": Delegating,
            "web_fetch": FetchingByPrompt,
            "google_web_search": WebSearching,
            "run_shell_command": Shell,
        },
        r"write_todos|update_topic|ask_user|activate_skill|complete_task|(enter|exit)_plan_mode|get_internal_docs"
        r"|tracker_\w+|list_mcp_resources|list_background_processes",
        "mcp_{}_",
        _say_gemini,
        _gemini_habits,
    ),
    "opencode": Dialect(
        {"tool.execute.before": Phase.BEFORE, "tool.execute.after": Phase.AFTER, "chat.message": Phase.PROMPT},
        {
            "read": Reading,
            "glob": Listing,
            "list": Listing,
            "grep": Searching,
            "write": Writing,
            "edit": Replacing,
            "multiedit": ReplacingSeveral,
            "apply_patch": Patching,
            "webfetch": Fetching,
            "websearch": WebSearching,
            "task": Delegating,
            "bash": Shell,
        },
        "todo(write|read)|question|skill|plan_(enter|exit)|invalid",
        "{}_",
        _say_opencode,
        _opencode_habits,
    ),
    "cursor": Dialect(
        {
            **dict.fromkeys(("preToolUse", "beforeMCPExecution", *_CURSOR_TOOLS), Phase.BEFORE),
            "postToolUse": Phase.AFTER,
            "postToolUseFailure": Phase.FAILED,
            "beforeSubmitPrompt": Phase.PROMPT,
        },
        {
            "Read": Reading,
            "Glob": Listing,
            "LS": Listing,
            "List": Listing,
            "Grep": Searching,
            "Write": Writing,
            "Edit": Replacing,
            "StrReplace": Replacing,
            "Delete": Deleting,
            "WebFetch": Fetching,
            "WebSearch": WebSearching,
            "Task": Delegating,
            "Shell": Shell,
        },
        "TodoWrite|AskQuestion|SwitchMode|CreatePlan|ReadLints",
        "MCP:",
        _say_cursor,
        lambda root: Habits(_skills(Path.home() / ".cursor"), folder_keys=PATH_KEYS, screens_searches=False),
    ),
}
