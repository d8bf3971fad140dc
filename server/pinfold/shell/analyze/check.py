"""Deciding on a command: the whole of it before it starts, and each part again as it runs."""

import math
import time
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from pinfold import data
from pinfold.commands.catalogue import Catalogue, EnvironmentVariables
from pinfold.commands.facts import Facts
from pinfold.commands.matching import check_rule
from pinfold.commands.ruling import rule_on_file_use, rule_on_invocation
from pinfold.commands.steps import RatingContext
from pinfold.guard.decision import Code, Decision, Effect, Refusal, strictest
from pinfold.guard.invocation import FileUse, Invocation, Ruling, Trait
from pinfold.guard.policy.schema import Rule
from pinfold.shell import limits
from pinfold.shell.analyze.analyzer import analyze
from pinfold.shell.parse.parser import parse
from pinfold.shell.syntax import Script

_MOST_USED_FAMILIES = ("core", "text", "git", "python")


class CheckedCommand(NamedTuple):
    script: Script | None
    """None if the text was not understood."""
    decision: Decision
    traits: frozenset[Trait] = frozenset()
    """All that the command may turn out to have."""
    read_only: bool = False
    """Every part only reads (E0), whatever its unknown words turn out to be."""
    sends: tuple[str, ...] = ()
    """Absolute paths of the files that it gives to programs with the network, which may upload them."""


def check_command(text: str, cwd: str, facts: Facts) -> CheckedCommand:
    context = _timed_context()
    decisions: list[Decision] = []
    rulings = []
    try:
        script = parse(text)
        for part in analyze(script, cwd, facts.variables):
            context.check_time()
            if isinstance(part, FileUse):
                decisions.append(rule_on_file_use(part, facts))
            else:
                rulings.append(rule_on_invocation(part, context, facts))
                decisions.append(rulings[-1].ruling.decision)
    except Refusal as refusal:
        return CheckedCommand(None, refusal.decision())
    decision = strictest(decisions)
    return CheckedCommand(
        script,
        decision,
        frozenset(trait for provisional in rulings for trait in provisional.possible_traits),
        decision.effect is Effect.OBSERVE and all(provisional.read_only for provisional in rulings),
        tuple(path for provisional in rulings for path in provisional.ruling.sends),
    )


def rule_on(invocation: Invocation, facts: Facts) -> Ruling:
    return rule_on_invocation(invocation, _timed_context(), facts).ruling


def decide_file_use(use: FileUse, facts: Facts) -> Decision:
    return rule_on_file_use(use, facts)


def check_examples(source_name: str, rules: Iterable[Rule]) -> None:
    """Refuse a rule that can't match what its writer meant."""
    for rule in rules:
        try:
            check_rule(rule, rating_context())
        except Refusal as problem:
            reason = f"`{source_name}` is broken: in the rule for `{rule.match}`, {problem.reason}"
            raise Refusal(Code.POLICY_ERROR, reason, hint=problem.hint) from None


@cache
def rating_context() -> RatingContext:
    families = sorted(data.policy_names("catalogue"), key=lambda family: family not in _MOST_USED_FAMILIES)
    catalogue = Catalogue([f"catalogue/{family}" for family in families], data.policy_data, data.policy_headings)
    return RatingContext(catalogue, EnvironmentVariables(data.policy_data("variables")), _analyze_text)


def _timed_context() -> RatingContext:
    """Each `sh -c` inside a wrapper has size limits of its own, so only a clock bounds them all together."""
    start = time.thread_time()
    return rating_context()._replace(
        check_time=lambda: limits.RATING_SECONDS.check(math.ceil(time.thread_time() - start))
    )


def _analyze_text(text: str, cwd: str | None, facts: Facts) -> list[Invocation | FileUse]:
    return analyze(parse(text), cwd, facts.variables, real_shell=True)
