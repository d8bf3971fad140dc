"""The effective policy: layers that a call must all pass, and the settings that come from the base."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

from pinfold.guard.decision import ApprovalKey, Asking, Code, Decision, Effect, allow, ask, deny, strictest
from pinfold.guard.globs import PathSet, Scope
from pinfold.guard.policy.schema import Approvals, Environment, Limits, Network, PolicyFile, Review, Rule, Server

Role = Literal["implementer", "reviewer"]
NOTHING = PathSet([])


class Layer(NamedTuple):
    """One source of restrictions: a policy file, a profile, a flag, the role or the task. The defaults allow all."""

    source: str
    is_file: bool = False
    max_effect: Effect = Effect.PUBLISH
    ask_up_to: Effect = Effect.PUBLISH
    write: Scope | None = None
    protect: PathSet = NOTHING
    secrets: PathSet = NOTHING
    unlisted: Literal["ask", "deny", "confine"] = "confine"
    only: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] = ()
    network: Network | None = None

    @classmethod
    def of_file(cls, source: str, file: PolicyFile) -> "Layer":
        return cls(
            source,
            is_file=True,
            max_effect=min(file.max_effect, Effect.PUBLISH),
            ask_up_to=min(max(file.ask_up_to, file.max_effect), Effect.PUBLISH),
            write=Scope(file.paths.write),
            protect=PathSet(file.paths.protect, folded=True),
            secrets=PathSet(file.paths.secrets, folded=True),
            unlisted=file.commands.unlisted,
            only=None if file.commands.only is None else tuple(file.commands.only),
            rules=tuple(file.commands.rule),
            network=file.network,
        )

    def cite(self, key: str) -> str:
        """How a refusal names one of this layer's settings."""
        return f"{key} in {self.source}" if self.is_file else self.source

    def decide_effect(self, effect: Effect, subject: str, key: str | None = None) -> Decision:
        """Hold a level against this layer's ceilings. `key` names the question, where `subject` is too exact."""
        if effect <= self.max_effect:
            return allow(effect)
        if effect <= self.ask_up_to:
            reason = f"`{subject}` is {effect.label}, above the {self.max_effect.label} that runs unasked"
            asked = ApprovalKey(Asking.USE, f"{key or subject} at {effect.name}")
            return ask(effect, asked, reason, self.cite("max_effect"))
        if effect is Effect.IRREVERSIBLE:
            reason = f"`{subject}` is {effect.label}, which never runs"
            return deny(effect, Code.EFFECT_TOO_HIGH, reason, "E5 never runs", "leave this step to the owner")
        reason = f"`{subject}` is {effect.label}, above the ceiling of {self.ask_up_to.label}"
        return deny(effect, Code.EFFECT_TOO_HIGH, reason, self.cite("ask_up_to"), "leave this step to the owner")


class Members(Protocol):
    """The repos in a root that is itself none. Each is named by its path from the root."""

    def member_at(self, path: str) -> str | None:
        """The one that holds this directory."""

    def own_layers(self, member: str) -> tuple[Layer, ...]:
        """Those of its own policy file, if it has one."""

    def policy_of(self, member: str, outer: "Policy") -> "Policy":
        """Its own policy, narrowed by the root's, for paths from its top."""


@dataclass(frozen=True)
class Policy:
    layers: tuple[Layer, ...]
    """The base comes first. Only its rules grant anything."""
    sealed: PathSet = NOTHING
    """Never written, whatever a `!` says: the policy files, and the server's own code and interpreter."""
    hidden: PathSet = NOTHING
    """Never read or written, whatever a `!` says: the state directory, if it lies inside the root."""
    scratch: PathSet = NOTHING
    owner_secrets: tuple[PathSet, ...] = ()
    """The secret patterns that still hold inside scratch: those that no profile brought."""
    loadable_secrets: PathSet = NOTHING
    allow_credentials: PathSet = NOTHING
    environment: Environment = field(default_factory=Environment)
    servers: dict[str, Server] = field(default_factory=dict)
    approvals: Approvals = field(default_factory=Approvals)
    review: Review = field(default_factory=Review)
    limits: Limits = field(default_factory=Limits)
    role: Role = "implementer"
    digest: str = ""
    members: Members | None = field(default=None, compare=False)
    if_trusted: "Policy | None" = None
    """What would hold after `pinfold trust`, when that differs."""
    needs_trust: tuple[str, ...] = ()
    """That difference, in words."""
    warnings: tuple[str, ...] = ()
    """The patterns that can't match as they are written."""

    @property
    def max_effect(self) -> Effect:
        return min(layer.max_effect for layer in self.layers)

    @property
    def ask_up_to(self) -> Effect:
        return min(layer.ask_up_to for layer in self.layers)

    @property
    def lists_hosts(self) -> bool:
        """Programs reach the network only through the proxy."""
        return any(layer.network for layer in self.layers)

    def decide_effect(self, effect: Effect, subject: str) -> Decision:
        return strictest(layer.decide_effect(effect, subject) for layer in self.layers)

    def narrowed(self, *layers: Layer) -> "Policy":
        if_trusted = self.if_trusted and self.if_trusted.narrowed(*layers)
        return replace(self, layers=self.layers + layers, if_trusted=if_trusted)
