"""CI's own files are protected for what a push makes of them. Checking out a commit that has them runs nothing here."""

from dataclasses import replace

from pinfold import data
from pinfold.guard.globs import PathSet
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.layers import Layer


def may_arrive(paths: PathRules, names: list[str]) -> set[str]:
    """Those of the files that git may bring from another commit unasked: all that closes them is being CI's."""
    if not names or paths.policy.approvals.undoable != "run":
        return set()
    opened = replace(paths, policy=replace(paths.policy, layers=tuple(map(_without_ci, paths.policy.layers))))
    return {name for name in names if opened.decide_write(name).allowed}


def _without_ci(layer: Layer) -> Layer:
    patterns = list(layer.protect.patterns)
    for pattern in data.policy_data("workflows")["patterns"]:
        if pattern in patterns:
            patterns.remove(pattern)  # only the profile's: an owner who names it again means it
    return layer._replace(protect=PathSet(patterns, folded=True))
