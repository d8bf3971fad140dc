"""What is known of each program and environment variable. A family of programs is loaded when first needed."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from pinfold.commands.marks import Kinds, Marks, parse_marks
from pinfold.guard.invocation import Trait, Word

Table = Mapping[str, Any]
_VERSIONED = re.compile(r"([\w+-]{0,40}[a-z+])(?:-?\d[\d.]{0,8}|@.*)")


class Option(NamedTuple):
    name: str
    """Its first long spelling, which stands for all of them."""
    marks: Marks


class OperandSlot(NamedTuple):
    marks: Marks
    repeats: bool


class _Definition(NamedTuple):
    """A table of the catalogue, with the subcommands that still lead to it."""

    steps: list[str]
    table: Table
    kinds: Kinds


@dataclass
class Entry:
    """A program or one of its subcommands. All the tables that name it add up."""

    definitions: list[_Definition] = field(default_factory=list)
    parent: "Entry | None" = None

    @property
    def is_listed(self) -> bool:
        return bool(self.definitions)

    @cached_property
    def rate(self) -> Marks | None:
        """Without a level in it, only its subcommands are listed."""
        return next((parse_marks(own.table["rate"], own.kinds) for own in self._own("rate")), None)

    @cached_property
    def options(self) -> dict[str, Option]:
        inherits = self.parent is not None and not self.parent.get("options_first", False)
        options = dict(self.parent.options) if self.parent and inherits else {}
        for own in reversed(self._own("options")):
            for text, groups in own.table["options"].items():
                marks = parse_marks(text, own.kinds)
                for spellings in (group.split("|") for group in groups.split()):
                    name = next((spelling for spelling in spellings if spelling.startswith("--")), spellings[0])
                    options.update(dict.fromkeys(spellings, Option(name, marks)))
        return options

    @cached_property
    def slots(self) -> tuple[OperandSlot, ...]:
        for own in self._own("operands"):
            texts = own.table["operands"]
            return tuple(
                OperandSlot(parse_marks(text.removesuffix("..."), own.kinds), text.endswith("...")) for text in texts
            )
        return ()

    @cached_property
    def children(self) -> dict[str, "Entry"]:
        children: dict[str, Entry] = {}
        for definition in self.definitions:
            for name in definition.steps[0].split("|") if definition.steps else ():
                child = children.setdefault(name, Entry(parent=self))
                child.definitions.append(_Definition(definition.steps[1:], definition.table, definition.kinds))
        return children

    @cached_property
    def may_escalate(self) -> bool:
        """Whether one more argument could make it write or run something."""
        return bool(self.children) or any(marks.may_escalate for marks in self._marks())

    @cached_property
    def possible_traits(self) -> frozenset[Trait]:
        """Those of any of its options and subcommands."""
        below = (child.possible_traits for child in self.children.values())
        return (self.rate or Marks()).traits.union(*(marks.traits for marks in self._marks()), *below)

    def get(self, key: str, default: Any) -> Any:
        return self._table.get(key, default)

    def inherited(self, key: str, default: Any) -> Any:
        return self.get(key, self.parent.inherited(key, default) if self.parent else default)

    @cached_property
    def _table(self) -> dict[str, Any]:
        return {key: value for own in self.definitions if not own.steps for key, value in own.table.items()}

    def _own(self, key: str) -> list[_Definition]:
        """The tables for exactly this entry that have the key, the last one first."""
        return [
            definition for definition in reversed(self.definitions) if not definition.steps and key in definition.table
        ]

    def _marks(self) -> Iterator[Marks]:
        yield from (option.marks for option in self.options.values())
        yield from (slot.marks for slot in self.slots)


class Catalogue:
    def __init__(self, families: Sequence[str], load: Callable[[str], Table], headings: Callable[[str], str]) -> None:
        """A program belongs to one family, which is loaded only if the program's name stands in its `headings`."""
        self._families = families
        self._load, self._headings = load, headings
        self._indexes: dict[str, dict[str, Entry]] = {}
        self.find = lru_cache(maxsize=4096)(self._find)

    def _find(self, name: str) -> tuple[str, Entry | None]:
        """A program's name in the catalogue, where `python3.12` is `python`, and its entry."""
        versioned = _VERSIONED.fullmatch(name)
        for family in self._families:
            if (versioned[1] if versioned else name) not in self._headings(family):
                continue
            programs = self.programs(family)
            if name in programs:
                return name, programs[name]
            if versioned and versioned[1] in programs:
                return versioned[1], programs[versioned[1]]
        return name, None

    def programs(self, family: str) -> dict[str, Entry]:
        if family not in self._indexes:
            tables = dict(self._load(family))
            kinds = tables.pop("kinds", {})
            everything = Entry([_Definition(key.split(), table, kinds) for key, table in tables.items()])
            self._indexes[family] = everything.children
        return self._indexes[family]


class EnvironmentVariables:
    """How far an environment variable that the command sets can change what a program does."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self._table = table
        self._patterns = cache(self._compile)  # most commands set no variable
        self._commands = set(table["commands"].split())
        self._idle = set(table["idle_commands"])

    def suspect(self, assigned: Mapping[str, Word | None]) -> list[str]:
        """The names that are not known to be harmless."""
        return sorted(name for name, value in assigned.items() if not self._is_harmless(name, value))

    def controls_execution(self, name: str) -> bool:
        """Whether it is known to choose code, configuration or where a connection goes."""
        return bool(name in self._commands or self._patterns("steering").match(name) or self.injects_code(name))

    def injects_code(self, name: str) -> bool:
        """Whether it loads code into any program, as `LD_PRELOAD` does."""
        return bool(self._patterns("loading").match(name))

    def _is_harmless(self, name: str, value: Word | None) -> bool:
        if name in self._commands:
            # If it is unset, programs fall back to a real editor, which can run commands from its input.
            return value in self._idle
        return bool(self._patterns("harmless").match(name))

    def _compile(self, key: str) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self._table[key].split())), re.IGNORECASE if key != "harmless" else 0)
