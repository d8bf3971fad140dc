"""Rates a parsed argv from the catalogue: its effect level, its traits, and reasons to ask or refuse."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pinfold.commands.marks import Flag, Kind, Marks
from pinfold.commands.reading import Argument, Reading, known_text
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Trait, Unknown

GIT_TRAITS = frozenset({Trait.WRITES_GIT, Trait.COMMITS, Trait.BRINGS_CHANGES, Trait.FETCHES, Trait.PUSHES})
_HELP = ("--help", "--version", "-help", "-version")


class Rating(NamedTuple):
    effect: Effect | None
    """None if the catalogue doesn't list it."""
    traits: frozenset[Trait] = frozenset()
    args: tuple[Argument, ...] = ()
    asks: tuple[str, ...] = ()
    """The options that always ask. An empty one is the program itself."""
    denies: tuple[str, ...] = ()
    cause: str = ""
    """The word that raises it to its level, if one does."""
    runs: str = ""
    """The word that makes it run code of the command's choosing."""


def rate(reading: Reading, *, complete: bool) -> Rating:
    """Unless the words are `complete`, a subcommand that is not known yet is taken to be harmless."""
    args = tuple(_with_cases(reading))
    own = reading.entry.rate or Marks()
    base = own.at_least
    if base is None and reading.entry.children:
        first = reading.operands[0].value if reading.operands else None
        base = Effect.OBSERVE if first is None or (isinstance(first, Unknown) and not complete) else None
    if base is not None and base < Effect.IRREVERSIBLE and _only_asks_for_help(reading):
        code = base is Effect.COMPUTE or bool(own.traits - GIT_TRAITS)
        return Rating(Effect.COMPUTE, frozenset({Trait.PROJECT_CODE})) if code else Rating(Effect.OBSERVE)
    # Below E3 the sandbox holds a program to its level, so an option that may have been misread can lower it too.
    outright = [
        level
        for arg in args
        if (level := arg.marks.outright) is not None
        and (not arg.doubtful or (Flag.ASK not in own.flags and (level if arg.option else base or 0) < Effect.FETCH))
    ]
    marked = list(args) if outright else [Argument(own, None), *args]
    levels = outright or [base or Effect.OBSERVE, *(arg.marks.usually or Effect.OBSERVE for arg in args)]
    runs = next((_label(arg) for arg in args if Flag.RUNS in arg.marks.flags), "")
    effect = max(
        *levels, *(arg.marks.at_least or Effect.OBSERVE for arg in args), Effect.COMPUTE if runs else Effect.OBSERVE
    )
    return Rating(
        None if base is None else effect,
        _traits(own, args, Effect.EDIT if base is None else effect),
        args,
        tuple(dict.fromkeys(_name(arg) for arg in marked if Flag.ASK in arg.marks.flags)),
        tuple(_label(arg) for arg in marked if Flag.DENY in arg.marks.flags),
        next((_label(arg) for arg in args if arg.marks.at_least is effect and effect is not base), ""),
        runs,
    )


def _with_cases(reading: Reading) -> Iterator[Argument]:
    edits = any(Flag.EDITS in arg.marks.flags for arg in reading.options)
    for arg in (*reading.options, *reading.operands):
        yield arg
        if edits and not arg.option and arg.marks.kind in (Kind.READ, Kind.MAYBE):
            yield arg._replace(marks=Marks(Kind.TREE))
        if arg.value is None or not arg.marks.cases:
            continue
        if isinstance(arg.value, str):
            if case := arg.marks.case_for(arg.value):
                yield arg._replace(marks=case[0], value=case[1])
        elif arg.value.prefix and (case := arg.marks.case_for(arg.value.prefix + "x")):
            # Its start may show a level, as in `+$branch`, but neither a path nor code.
            yield arg._replace(marks=replace(case[0], kind=None, flags=case[0].flags - {Flag.RUNS}))


def _traits(own: Marks, args: tuple[Argument, ...], effect: Effect) -> frozenset[Trait]:
    traits = set(own.traits).union(*(arg.marks.traits for arg in args))
    if own.at_least is Effect.COMPUTE or Trait.INSTALLS in traits:
        traits.add(Trait.PROJECT_CODE)
    if any(Flag.RESTORES in arg.marks.flags for arg in args):
        traits.discard(Trait.BRINGS_CHANGES)
    return frozenset(traits if effect >= Effect.EDIT else traits - GIT_TRAITS)


def _only_asks_for_help(reading: Reading) -> bool:
    if reading.operands or reading.wrapped or not reading.options:
        return False
    # `npm install --version` may still install, but then it does so without the network.
    return all(arg.option in _HELP and arg.value is None for arg in reading.options)


def _name(arg: Argument) -> str:
    """The name in an approval request, which stays the same whatever the values turn out to be."""
    return arg.option or known_text(arg.value or "")[:1]


def _label(arg: Argument) -> str:
    return " ".join(filter(None, (arg.option, known_text(arg.value or "")[:60])))
