"""Parses a program's argv as the program would: subcommands, options, operands and wrapped commands."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pinfold.commands.catalogue import Entry, OperandSlot, Option
from pinfold.commands.marks import WRAPPED, Flag, Kind, Marks
from pinfold.guard.decision import Effect
from pinfold.guard.invocation import Unknown, Word

ADDED = Unknown("{}")
"""Stands for the words that `xargs` or `find -exec` puts in."""
_TEXT = Marks(Kind.TEXT)


class Argument(NamedTuple):
    """An option or an operand, with what the catalogue says of it."""

    marks: Marks
    value: Word | None
    option: str = ""
    doubtful: bool = False
    """It follows an option that the catalogue doesn't know, so it may be that option's value."""


@dataclass(frozen=True)
class Wrapped:
    argv: tuple[Word, ...]
    marks: Marks
    assigned: dict[str, Word | None] = field(default_factory=dict)


@dataclass
class Reading:
    """A parsed argv."""

    entry: Entry
    subcommands: list[str] = field(default_factory=list)
    options: list[Argument] = field(default_factory=list)
    operands: list[Argument] = field(default_factory=list)
    wrapped: list[Wrapped] = field(default_factory=list)
    unknown_option: str = ""
    """The first option of which it is not known whether it takes the next word."""
    ambiguous: bool = False
    """It came before a subcommand or a wrapped program, which may therefore be another."""
    has_open_word: bool = False
    """A word that is not known yet stands where an option could."""

    @property
    def takes_options_that_run(self) -> bool:
        """Whether such a word could be an option that starts another program."""
        return self.has_open_word and any(option.marks.may_run for option in self.entry.options.values())


def known_text(word: Word) -> str:
    return word if isinstance(word, str) else word.prefix


def read_arguments(entry: Entry, arguments: Sequence[Word]) -> Reading:
    return _ArgvParser(entry, arguments).read()


def _after(word: Word, count: int) -> Word:
    return word[count:] if isinstance(word, str) else Unknown(word.source, word.prefix[count:])


def _replaced(word: Word, marker: str) -> Word:
    """What is known of a word once `xargs` or `find` has put its input in. Shell text is rated as it is written."""
    if isinstance(word, Unknown) or marker not in word or (" " in word and word != marker):
        return word
    return ADDED if word == marker else Unknown(word, word[: word.index(marker)])


class _ArgvParser:
    def __init__(self, entry: Entry, arguments: Sequence[Word]) -> None:
        self.reading = Reading(entry)
        self.words = deque(arguments)
        self.single_dash: bool = entry.get("single_dash", False)
        self.options_end = False
        self.doubt = False
        self.has_double_dash = "--" in arguments

    def read(self) -> Reading:
        while self.words:
            word = self.words.popleft()
            text = known_text(word)
            doubtful, self.doubt = self.doubt, False
            self.reading.has_open_word |= not (self.options_end or isinstance(word, str) or text.strip("-"))
            if self.options_end:
                self._operand(word, doubtful)
            elif word == "--":
                self._double_dash(doubtful)
            elif text.startswith("--") or (self.single_dash and text.startswith("-") and word != "-"):
                self._long_option(word, doubtful)
            elif text.startswith("-") and word != "-":
                self._short_options(word, doubtful)
            elif text[:1] in ("+", "-") and text[0] in self.reading.entry.options:
                self._option(self.reading.entry.options[text[0]], _after(word, 1), doubtful)
            else:
                self._operand(word, doubtful)
        self._name_operands()
        return self.reading

    @property
    def _parses_both_ways(self) -> bool:
        """The sandbox can't tell a fetch from a push, so from E3 up an ambiguous word counts in both meanings."""
        rate = self.reading.entry.rate
        return rate is not None and (rate.at_least or Effect.OBSERVE) >= Effect.FETCH

    def _double_dash(self, doubtful: bool) -> None:
        self.options_end = not (doubtful and self._parses_both_ways)
        if option := self.reading.entry.options.get("--"):
            self._option(option, None, doubtful)

    def _long_option(self, word: Word, doubtful: bool) -> None:
        name, equals, _ = known_text(word).partition("=")
        value = _after(word, len(name) + 1) if equals else None
        options = self.reading.entry.options
        if self.single_dash and name not in options:
            name = "-" + name.lstrip("-")
        if name in options:
            self._option(options[name], value, doubtful)
            return
        whole = isinstance(word, str) or equals
        meant = [options[full] for full in options if whole and name.startswith("--") and full.startswith(name)]
        self._unknown(name, value)
        # An abbreviation counts as all that it could stand for, though never to lower a level.
        for option in dict.fromkeys(meant):
            if option.marks.kind not in WRAPPED:
                guess = self.words[0] if value is None and self._takes_next(option.marks) else value
                self.reading.options.append(Argument(option.marks, guess, option.name, doubtful=True))

    def _short_options(self, word: Word, doubtful: bool) -> None:
        text = known_text(word)
        for letter in dict.fromkeys(text[1:]):
            option = self.reading.entry.options.get("-" + letter)
            if option is None:
                self._unknown("-" + letter, None)
                doubtful = True
            elif option.marks.kind is None:
                self._option(option, None, doubtful)
            else:
                rest = _after(word, text.index(letter, 1) + 1)
                self._option(option, None if rest == "" else rest, doubtful)
                return

    def _unknown(self, name: str, value: Word | None) -> None:
        others = self.reading.entry.options.get("*")
        self.reading.options.append(Argument(others.marks if others else Marks(), value, name))
        if value is None:
            self.doubt = True
            self.reading.unknown_option = self.reading.unknown_option or name

    def _takes_next(self, marks: Marks) -> bool:
        if marks.kind is None or not self.words:
            return False
        if Flag.OPTIONAL in marks.flags:
            return Flag.EDITS in marks.flags and self.words[0] == ""  # BSD's `sed -i ''`
        return Flag.NUMBER not in marks.flags or isinstance(self.words[0], Unknown) or self.words[0].isdecimal()

    def _option(self, option: Option, value: Word | None, doubtful: bool) -> None:
        marks = option.marks
        if marks.kind in WRAPPED:
            if value is not None:
                self.words.appendleft(value)
            self._wrap(marks)
            value = None
        elif value is None and self._takes_next(marks):
            if Flag.PAIR in marks.flags:
                self.words.popleft()
            value = self.words.popleft() if self.words else None
            if (
                doubtful
                and self._parses_both_ways
                and value is not None
                and known_text(value).startswith(("-", "+", ":"))
            ):
                self.words.appendleft(value)
                self.doubt = True
        self.reading.options.append(Argument(marks, value, option.name, doubtful))
        if Flag.LAST in marks.flags:
            self.options_end = True

    def _operand(self, word: Word, doubtful: bool) -> None:
        reading = self.reading
        if not reading.operands and isinstance(word, str) and reading.entry.children:
            name = reading.entry.get("aliases", {}).get(word, word)
            if name in reading.entry.children:
                reading.entry = reading.entry.children[name]
                reading.subcommands.append(name)
                reading.ambiguous = bool(reading.unknown_option)
                return
        slots = reading.entry.slots
        marks = slots[len(reading.operands)].marks if len(reading.operands) < len(slots) else _TEXT
        if Flag.VERSIONS in marks.flags and not self.options_end and self.has_double_dash:
            return
        if marks.kind in WRAPPED:
            self.words.appendleft(word)
            self._wrap(marks)
            return
        reading.operands.append(Argument(_TEXT, word, doubtful=doubtful))
        if Flag.LAST in marks.flags:
            self.options_end = True

    def _wrap(self, marks: Marks) -> None:
        assigned: dict[str, Word | None] = {}
        while Flag.ASSIGNS in marks.flags and self.words and "=" in known_text(self.words[0]):
            word = self.words.popleft()
            name = known_text(word).partition("=")[0]
            assigned[name] = _after(word, len(name) + 1)
        markers = [arg.value or "{}" for arg in self.reading.options if Flag.REPLACES in arg.marks.flags]
        marker = known_text(markers[-1]) if markers else "{}"
        argv: list[Word] = []
        while self.words:
            word = self.words.popleft()
            if marks.kind is Kind.EXEC and (word == ";" or (word == "+" and argv[-1:] == [ADDED])):
                break
            argv.append(_replaced(word, marker) if Flag.BLIND in marks.flags else word)
        if argv:
            added = [ADDED] if Flag.BLIND in marks.flags and ADDED not in argv else []
            self.reading.wrapped.append(Wrapped((*argv, *added), marks, assigned))
            self.reading.ambiguous = bool(self.reading.unknown_option)
            if marks.cases:
                self.reading.options.append(Argument(marks, argv[0]))

    def _name_operands(self) -> None:
        flags = {flag for arg in self.reading.options for flag in arg.marks.flags}
        slots = [slot for slot in self.reading.entry.slots if Flag.GIVEN not in flags & slot.marks.flags]
        operands = self.reading.operands
        spread = _spread(slots, len(operands))
        doubts = 0
        for index, operand in enumerate(operands):
            operands[index] = operand._replace(marks=spread[index] if index < len(spread) else _TEXT)
            # Each doubtful operand before it may be an option's value, which would shift this one to an earlier slot.
            for earlier in dict.fromkeys(spread[index - doubts : index - doubts + min(doubts, len(slots))]):
                self.reading.options.append(Argument(earlier, operand.value, doubtful=True))
            doubts += operand.doubtful and self._parses_both_ways
        if Flag.INLINE in flags and operands:
            operands[0] = operands[0]._replace(marks=Marks(Kind.SHELL))


def _spread(slots: list[OperandSlot], count: int) -> list[Marks]:
    """The marks of each operand. The slot that repeats takes all that the others leave."""
    spare = max(count - len(slots) + 1, 1)
    return [slot.marks for slot in slots for _ in range(spare if slot.repeats else 1)][:count]
