"""What the gate needs of a tool, and the tools of one connection."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

from pinfold.guard.arguments import require_plain
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.policy.layers import Policy

Given = TypeVar("Given")


class Audience(Enum):
    EVERYONE = auto()
    EDITORS = auto()  # a reviewer is shown it only where reviewers may edit
    IMPLEMENTERS = auto()
    OWNER = auto()  # never listed, and unknown to an agent


class Tool(ABC, Generic[Given]):
    name: str
    title: str = ""
    effect: Effect = Effect.OBSERVE
    """The least that a call of it has."""
    audience: Audience = Audience.EVERYONE
    headline: str | None = None
    """The argument that a question to a person shows first, as plain text."""
    # MCP's annotations. They inform the client, and the gate relies on none.
    read_only = destructive = idempotent = open_world = False
    always_load = True

    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def input_schema(self) -> dict[str, Any]: ...

    @abstractmethod
    def parse(self, arguments: dict[str, Any]) -> Given:
        """Raises a Refusal unless they are valid."""

    @abstractmethod
    def prepare(self, call: Call, given: Given) -> Step:
        """Name the action, and change nothing: `pinfold check` stops after this."""


class Source(Protocol):
    """Tools that come and go with the policy."""

    def find(self, call: Call) -> Tool[Any] | None: ...

    def listed(self, policy: Policy) -> list[Tool[Any]]: ...


class Registry:
    def __init__(self, *tools: Tool[Any]) -> None:
        self.sources: list[Source] = []
        self._tools: dict[str, Tool[Any]] = {}
        self.add(*tools)

    def add(self, *tools: Tool[Any]) -> None:
        for tool in tools:
            if tool.name in self._tools:
                raise ValueError(f"two tools are named `{tool.name}`")
            self._tools[tool.name] = tool

    def find(self, call: Call) -> Tool[Any]:
        """The tool that the call names, if its caller may use it."""
        require_plain(call.tool, call.arguments)
        tool = self._tools.get(call.tool) or next(filter(None, (it.find(call) for it in self.sources)), None)
        if tool is None or (tool.audience is Audience.OWNER and not call.caller.is_owner):
            hint = f"the tools are {', '.join(tool.name for tool in self.listed(call.policy))}"
            raise Refusal(Code.INVALID_ARGUMENTS, f"there is no tool `{call.tool}`", hint=hint)
        if tool.audience is Audience.IMPLEMENTERS and call.policy.role == "reviewer":
            raise Refusal(Code.COMMAND_NOT_ALLOWED, f"`{tool.name}` is not for reviewers", rule="the reviewer role")
        return tool

    def listed(self, policy: Policy | None = None) -> list[Tool[Any]]:
        """The tools that an agent is shown. A reviewer is shown only those that it can use."""
        shown = {Audience.EVERYONE, Audience.EDITORS, Audience.IMPLEMENTERS}
        if policy and policy.role == "reviewer":
            shown = {Audience.EVERYONE, Audience.EDITORS} if policy.ask_up_to >= Effect.EDIT else {Audience.EVERYONE}
        more = [tool for source in self.sources for tool in source.listed(policy)] if policy else []
        return [tool for tool in (*self._tools.values(), *more) if tool.audience in shown]

    def least_effect(self, name: str) -> Effect:
        return self._tools[name].effect if name in self._tools else Effect.OBSERVE
