"""What the server says of itself and lists, as plain JSON. The opening and the SDK's handlers both answer from here."""

from contextlib import suppress
from typing import Any

from pinfold import VERSION, data
from pinfold.connection import Connection
from pinfold.fronts.mcp.work import well_formed
from pinfold.guard.decision import Effect, Refusal
from pinfold.guard.registry import Tool
from pinfold.guard.result import Result

Json = dict[str, Any]
SERVER_INFO = {"name": "pinfold", "version": VERSION}
# name: its description, its one argument, and that argument's default
PROMPTS = {
    "implement": ("Carry out a goal as a checked task.", "goal", None),
    "review_code": ("Review what has changed.", "lane", "code"),
    "review_plan": ("Review the active task's plan.", "lane", "plan"),
}
RESOURCES = {
    "policy": "The effective policy.",
    "task": "The active task, or else the latest.",
    "review": "Each lane's state and the open findings.",
}
SCHEME = "pinfold://"
JSON_TYPE = "application/json"
FIXED_LISTS: dict[str, Json] = {
    "prompts/list": {
        "prompts": [
            {"name": name, "description": about, "arguments": [{"name": slot, "required": not default}]}
            for name, (about, slot, default) in PROMPTS.items()
        ]
    },
    "resources/list": {
        "resources": [
            {"name": name, "uri": SCHEME + name, "description": about, "mimeType": JSON_TYPE}
            for name, about in RESOURCES.items()
        ]
    },
    "resources/templates/list": {"resourceTemplates": []},
}


class Offer:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._tools = connection, connection.tools
        self.instructions: str = well_formed(_instructions(connection))
        self.tools_may_change = False
        """Only then is it offered: a client that listens keeps a request open, which closes the short way."""
        with suppress(Refusal):
            policy = connection.rules().policy
            self.tools_may_change = bool((policy.if_trusted or policy).servers)
        self.last_tools: Json | None = None

    def awaits_a_server(self) -> bool:
        """Whether another server has to start before its tools are known."""
        try:
            policy = self._connection.rules().policy
        except Refusal:
            return False
        return self._connection.servers.has_untried(policy)

    def tools(self) -> Json:
        try:
            policy = self._connection.rules().policy
            self._connection.servers.note_listing(policy)
            tools = self._tools.listed(policy)
        except Refusal:
            tools = self._tools.listed()
        self.last_tools = {"tools": [_listed(tool) for tool in tools]}
        return self.last_tools


def _listed(tool: Tool[Any]) -> Json:
    return {
        "name": tool.name,
        "title": tool.title,
        "description": tool.description(),
        # The SDK drops these nulls.
        "inputSchema": {key: part for key, part in well_formed(tool.input_schema()).items() if part is not None},
        "annotations": {
            "readOnlyHint": tool.read_only,
            "destructiveHint": tool.destructive,
            "idempotentHint": tool.idempotent,
            "openWorldHint": tool.open_world,
        },
        "_meta": {"anthropic/alwaysLoad": tool.always_load, "pinfold/effect": tool.effect.name},
    }


def _instructions(connection: Connection) -> str:
    try:
        paths = connection.rules()
    except Refusal as refusal:
        return data.prompt("broken_policy", root=connection.workspace.root.path, refusal=Result.of_error(refusal).text)
    policy = paths.policy
    asks = policy.ask_up_to > policy.max_effect
    return data.prompt(
        "instructions",
        root=connection.workspace.root.path,
        scope=paths.describe_scope() if policy.ask_up_to >= Effect.EDIT else "nothing",
        max_effect=policy.max_effect.name,
        asking=f"Calls up to {policy.ask_up_to.name} are queued for the owner." if asks else "Others are refused.",
        role=policy.role,
    )
