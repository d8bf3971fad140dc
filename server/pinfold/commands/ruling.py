"""The ruling on one invocation: every program in it, under every layer of the policy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pinfold.commands.facts import Facts
from pinfold.commands.files import decide_path
from pinfold.commands.grants import combined, grant_for, guard_grant
from pinfold.commands.hosts import named_hosts
from pinfold.commands.layers import CATALOGUE, LayerView
from pinfold.commands.marks import Kind
from pinfold.commands.steps import RatingContext, Step, build_step
from pinfold.guard.decision import Code, Decision, Effect, Refusal, deny, strictest
from pinfold.guard.invocation import FileUse, Grant, Invocation, Reach, Ruling, Trait
from pinfold.guard.paths import is_beneath
from pinfold.guard.policy.layers import Layer


class ProvisionalRuling(NamedTuple):
    """A ruling, and what may still change once every word is known."""

    ruling: Ruling
    possible_traits: frozenset[Trait] = frozenset()
    read_only: bool = False


def rule_on_invocation(call: Invocation, context: RatingContext, facts: Facts) -> ProvisionalRuling:
    try:
        top = build_step(call, context, facts)
        layers = (*facts.paths.policy.layers, *_layers_of_members(top, facts))
    except Refusal as refusal:
        return ProvisionalRuling(Ruling(refusal.decision()))
    steps = list(top.walk())
    for step in steps:
        _rate_injected_code(step, context)
    views = [LayerView(layer, top, context.catalogue, facts) for layer in layers]
    grants = [grant_for(step, views[0]) for step in steps]
    decision = strictest(
        part for step, grant in zip(steps, grants, strict=True) for part in _decide(step, grant, views, context, facts)
    )
    grant = combined(grants)
    traits = frozenset(trait for step in steps for trait in _traits(step))
    if decision.answer == "ask" and grant.network and Trait.PROJECT_CODE in traits:
        decision = replace(decision, reason=f"{decision.reason}; project code will run with the network")
    if decision.answer == "deny":
        grant = Grant()
    sends = tuple(dict.fromkeys(path for step in steps for path in step.reads if grant.network))
    pushes = tuple(step.call for step in steps if Trait.PUSHES in step.rating.traits)
    reach = _reach(steps, views[0]) if grant.network else Reach()
    open_ended = [step.reading.entry for step in steps if not step.is_known and not step.shadows_listed]
    possible = traits.union(*(entry.possible_traits for entry in open_ended))
    if any(step.wrappers.adds_arguments for step in steps):
        traits = possible
    read_only = decision.effect is Effect.OBSERVE and not any(entry.may_escalate for entry in open_ended)
    return ProvisionalRuling(
        Ruling(decision, top.executable.path, grant, traits, _argv(top, grant), sends, reach, pushes=pushes),
        possible,
        read_only,
    )


def rule_on_file_use(use: FileUse, facts: Facts) -> Decision:
    decision = decide_path(use.path, Kind.WRITE if use.writes else Kind.READ, use.cwd, facts)
    if not decision.allowed:
        return decision
    subject = f"> {use.path if isinstance(use.path, str) else use.path.source}"
    layers = facts.paths.policy.layers
    return strictest(layer.decide_effect(decision.effect, subject, "a redirect") for layer in layers)


def _layers_of_members(top: Step, facts: Facts) -> Iterator[Layer]:
    """In a folder of repos, git is held to the policy of the one that it works in."""
    if members := facts.paths.policy.members:
        for step in top.walk():
            if step.program == "git" and step.directory:
                place = facts.resolve(step.directory)
                member = is_beneath(place, facts.root) and members.member_at(place[len(facts.root) + 1 :])
                yield from members.own_layers(member) if member else ()


def _rate_injected_code(step: Step, context: RatingContext) -> None:
    """A variable such as `LD_PRELOAD` makes a read-only program run code, and so may an option that `xargs` adds."""
    if step.call.builtin or (step.rating.effect or 0) >= Effect.FETCH:
        return
    steering = next(filter(context.variables.controls_execution, context.variables.suspect(step.call.assigned)), "")
    if step.wrappers.adds_arguments and step.reading.takes_options_that_run:
        steering = steering or f"words from {step.wrappers.adds_arguments}"
    if steering and not step.rating.runs:
        effect = step.rating.effect
        step.rating = step.rating._replace(
            effect=None if effect is None else max(effect, Effect.COMPUTE), runs=steering
        )


def _decide(
    step: Step, grant: Grant, views: list[LayerView], context: RatingContext, facts: Facts
) -> Iterator[Decision]:
    rated = max(view.effect(step) for view in views if view.layer.is_file or view is views[0])
    effect = max([rated, *(decision.effect for decision in step.files)])
    for word in step.rating.denies:
        subject = f"{step.name} {word}".rstrip()
        reason = f"`{subject}` never runs: {step.reading.entry.inherited('why', 'it is for the owner')}"
        hint = step.reading.entry.get("hint", "leave this step to the owner")
        yield deny(effect, Code.COMMAND_NOT_ALLOWED, reason, CATALOGUE, hint)
    by_layers = [decision for view in views for decision in view.decide(step, effect)]
    # Of equal denials the first is reported, and being irreversible matters more than a bad path.
    yield from by_layers if effect is Effect.IRREVERSIBLE else ()
    yield from (decision for decision in step.files if not decision.allowed)
    yield from by_layers
    yield from guard_grant(step, grant, effect, context.variables, facts)


def _reach(steps: list[Step], base: LayerView) -> Reach:
    hosts = (host for step in steps if base.effect(step) >= Effect.FETCH for host in named_hosts(step))
    return Reach(max(map(base.effect, steps)), tuple(dict.fromkeys(hosts)))


def _traits(step: Step) -> frozenset[Trait]:
    traits = step.rating.traits
    if step.untrusted_repo and step.reading.entry.inherited("logins", ()):
        # The agent may have set this repo up: its hooks are project code, and its commits don't count as fetched.
        return (traits | {Trait.PROJECT_CODE}) - {Trait.FETCHES}
    return traits | {Trait.PROJECT_CODE} if step.runs else traits


def _argv(top: Step, grant: Grant) -> tuple[str, ...]:
    """Pin wrapped programs to the paths that were checked. A wrapper's own PATH search would be a TOCTOU race."""
    argv = [word if isinstance(word, str) else word.source for word in top.call.argv]
    for step in top.walk() if grant != Grant() else ():
        if (
            step is not top
            and step.executable.path
            and not step.wrappers.project_code
            and not step.wrappers.adds_arguments
        ):
            argv[-len(step.call.argv)] = step.executable.path
    return tuple(argv)
