"""Word expansion: parameters, substitutions, field splitting and globs.

The evaluator and the static analysis share this, so they can't disagree about a word.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from pinfold.shell import limits, patterns, special
from pinfold.shell.declarations import Arrays
from pinfold.shell.state import DEFAULT_IFS, UNKNOWN, BadOperand, ShellError, State, Table, Value
from pinfold.shell.syntax import (
    ArithmeticExpansion,
    Assignment,
    CommandSubstitution,
    Expression,
    GroupOpening,
    Parameter,
    Part,
    ProcessSubstitution,
    Redirect,
    Script,
    Subscript,
    Text,
    Word,
)

_DEFAULTING = frozenset({"-", ":-", "=", ":=", "+", ":+", "?", ":?"})


class Kind(Enum):
    QUOTED = auto()  # only text
    WRITTEN = auto()  # may hold globs
    EXPANDED = auto()  # may hold globs, and is split
    GROUP = auto()  # opens an extended glob, whether or not `extglob` is on
    BOUNDARY = auto()  # between two items of `$@`; its text joins them where there are no fields


class Piece(NamedTuple):
    text: str
    kind: Kind


def as_text(pieces: Iterable[Piece]) -> str:
    return "".join([piece.text for piece in pieces])


def as_pattern(pieces: Iterable[Piece], *, extglob: bool) -> str:
    def convert(text: str, kind: Kind) -> str:
        if kind is Kind.QUOTED:
            return patterns.quote(text)
        return text if extglob or kind is Kind.GROUP else patterns.without_groups(text)

    return "".join([convert(*piece) for piece in pieces])


def _may_be_glob(pieces: Iterable[Piece]) -> bool:
    return any(kind is not Kind.QUOTED and any(mark in text for mark in "*?[(") for text, kind in pieces)


@lru_cache(maxsize=16)
def separator_pattern(separators: str) -> re.Pattern[str]:
    """One separator. Its group is set unless it is white space alone, which makes no empty field."""
    distinct = set(separators)
    limits.PATTERN.check(len(distinct))
    white, other = (
        f"[{re.escape(''.join(chars))}]" if chars else r"[^\s\S]"
        for chars in (distinct & set(DEFAULT_IFS), distinct - set(DEFAULT_IFS))
    )
    return re.compile(f"{white}*+({other}){white}*+|{white}++")


def split(pieces: Iterable[Piece], separators: str) -> Iterator[list[Piece]]:
    field: list[Piece] = []
    for piece in pieces:
        if piece.kind is Kind.BOUNDARY:
            if field:
                yield field
            field = []
        elif piece.kind is not Kind.EXPANDED:
            field += [piece] if piece.text or piece.kind is Kind.QUOTED else []
        elif UNKNOWN in separators:
            field.append(Piece(UNKNOWN, Kind.QUOTED))
        else:
            done = 0
            for separator in separator_pattern(separators).finditer(piece.text):
                field += _nonempty(piece.text[done : separator.start()])
                if field or separator[1]:
                    yield field
                field, done = [], separator.end()
            field += _nonempty(piece.text[done:])
    if field:
        yield field


def _nonempty(text: str) -> list[Piece]:
    return [Piece(text, Kind.EXPANDED)] if text else []


class Expander(ABC):
    state: State

    @abstractmethod
    def substitute_command(self, source: Script | Redirect) -> str:
        """The output of a `$(…)`."""

    @abstractmethod
    def substitute_process(self, script: Script) -> str:
        """The path that stands for a `<(…)`."""

    @abstractmethod
    def calculate(self, expression: Expression) -> str: ...

    @abstractmethod
    def expand_glob(self, pattern: str, text: str) -> list[str]:
        """The fields that a glob gives. `text` is the field as written."""

    @abstractmethod
    def dynamic(self, name: str) -> Value:
        """The value of one of the `special.DYNAMIC` names."""

    def fields(self, words: Iterable[Word]) -> list[str]:
        result: list[str] = []
        size, extglob = 0, "extglob" in self.state.options
        for word in words:
            if word.plain:
                result.append(word.source)
                continue
            for field in split(self.pieces(word), self.separators()):
                text = as_text(field)
                wild = _may_be_glob(field) and patterns.is_glob(pattern := as_pattern(field, extglob=extglob))
                found = self.expand_glob(pattern, text) if wild else [text]
                result += found
                size += sum(map(len, found))
                limits.WORDS.check(len(result))
                limits.EXPANSION.check(size)
        return result

    def text(self, word: Word) -> str:
        return word.source if word.plain else as_text(self.pieces(word))

    def pattern(self, word: Word, *, extglob: bool = False) -> str:
        return as_pattern(self.pieces(word), extglob=extglob or "extglob" in self.state.options)

    def separators(self) -> str:
        separators = self.state.get("IFS")
        return DEFAULT_IFS if separators is None else separators

    def pieces(self, word: Word) -> list[Piece]:
        result: list[Piece] = []
        size = 0
        for part in word.parts:
            for piece in self._expand(part):
                result.append(piece)
                size += len(piece.text) + 1
            limits.EXPANSION.check(size)
        return result

    def assign(self, assignment: Assignment) -> None:
        name, value = assignment.name, assignment.value
        expanded = self.text(value) if isinstance(value, Word) else self._array(value, assignment.keys)
        if assignment.subscript and isinstance(expanded, str):
            key = self.subscript(name, assignment.subscript)
            self.state.assign_item(name, key, expanded, appends=assignment.appends)
        else:
            self.state.assign(name, expanded, appends=assignment.appends)

    def arrays(self, assignments: Iterable[Assignment]) -> Arrays:
        return {
            it.name: (self._array(it.value, it.keys), it.appends) for it in assignments if isinstance(it.value, tuple)
        }

    def _array(self, words: tuple[Word, ...], keys: tuple[Word, ...]) -> tuple[str, ...]:
        if not keys:
            return tuple(self.fields(words))
        entries, size = {}, 0
        for key, word in zip(keys, words, strict=True):
            name, value = self.text(key), self.text(word)
            entries[name], size = value, size + len(name) + len(value)
            limits.EXPANSION.check(size)
        return Table(entries)

    def subscript(self, name: str, subscript: Subscript) -> str:
        """The key, or the index as a number."""
        if isinstance(self.state.values.get(name), Table):
            if subscript.key and (key := self.text(subscript.key)):
                return key
        elif subscript.index:
            return self.calculate(subscript.index)
        raise BadOperand(f"{name}: bad array subscript")

    @contextmanager
    def assigning(self, assignments: Iterable[Assignment]) -> Iterator[None]:
        """The `NAME=value` words before a command, which hold for that command only."""
        saved = {a.name: self.state.save(a.name) for a in assignments}
        try:
            for assignment in assignments:
                self.assign(assignment)
                self.state.export(assignment.name)
            yield
        finally:
            for name, variable in saved.items():
                self.state.restore(name, variable)

    def _expand(self, part: Part) -> list[Piece]:
        kind = Kind.QUOTED if part.quoted else Kind.EXPANDED
        match part:
            case Text():
                return [Piece(part.text, Kind.QUOTED if part.quoted else Kind.WRITTEN)]
            case GroupOpening():
                return [Piece("(", Kind.QUOTED if part.quoted else Kind.GROUP)]
            case Parameter():
                return self.parameter(part)
            case CommandSubstitution():
                return [Piece(self.substitute_command(part.source).rstrip("\n"), kind)]
            case ArithmeticExpansion():
                return [Piece(self.calculate(part.expression), kind)]
            case ProcessSubstitution():
                return [Piece(self.substitute_process(part.script), kind)]

    def parameter(self, part: Parameter) -> list[Piece]:
        value = self.look_up(part)
        if part.operator in _DEFAULTING:
            return self.default(part, value)
        if value is None and "nounset" in self.state.options:
            raise ShellError(f"{'$' * part.name.isdigit()}{part.name}: unbound variable")
        value = "" if value is None else value
        return self._spread(part, self._operate(part, value) if part.operator else value)

    def look_up(self, part: Parameter) -> Value | None:
        """A tuple for `$@` and `${name[@]}`."""
        name, state = part.name, self.state
        if name in ("@", "*"):
            return state.arguments
        if name == "#" or name.isdigit():
            return self._argument(name)
        items = self.items(name)
        if isinstance(part.subscript, str):
            return items
        index = "0" if part.subscript is None else self.subscript(name, part.subscript)
        if isinstance(items, Table):
            return items.entries.get(index)
        if index == UNKNOWN:
            return UNKNOWN
        return items[int(index)] if -len(items) <= int(index) < len(items) else None

    def items(self, name: str) -> tuple[str, ...]:
        """A variable's items, be it one of bash's own."""
        if name not in self.state.values or name in ("RANDOM", "SECONDS"):
            special.check_read(name)
            if name in special.DYNAMIC:
                value = self.dynamic(name)
                return value if isinstance(value, tuple) else (value,)
        return self.state.items(name)

    def default(self, part: Parameter, value: Value | None) -> list[Piece]:
        """`${x:-y}`, `${x:=y}`, `${x:+y}` and `${x:?y}`, with or without the colon."""
        absent = value in (None, ()) or (part.operator[0] == ":" and value in ("", ("",)))
        action, operand = part.operator[-1], part.operands[0]
        if absent == (action == "+"):
            return self._spread(part, value if value is not None and not absent else () if value == () else "")
        if action == "?":
            reason = "parameter null or not set" if part.operator == ":?" else "parameter not set"
            raise ShellError(f"{part.name}: {self.text(operand) or reason}")
        if action == "=":
            if not part.name.isidentifier() or part.subscript is not None:
                raise ShellError(f"${part.name}: cannot assign in this way")
            self.state.assign(part.name, self.text(operand))
            return self._spread(part, self.state.get(part.name) or "")
        kind = Kind.QUOTED if part.quoted else Kind.EXPANDED
        pieces = self.pieces(operand) if operand.parts else [Piece("", kind)]
        return [Piece(text, kind if old in (Kind.WRITTEN, Kind.EXPANDED) else old) for text, old in pieces]

    def _argument(self, name: str) -> str | None:
        arguments = self.state.arguments
        if name == "#":
            return UNKNOWN if _is_unknown(arguments) else str(len(arguments))
        number = int(name)
        if _is_unknown(arguments[:number]):
            return UNKNOWN
        return (self.state.name, *arguments[:number])[number] if number <= len(arguments) else None

    def _operate(self, part: Parameter, value: Value) -> Value:
        operator = part.operator
        bounds = [self.calculate(bound) for bound in part.bounds]
        pattern = self.pattern(part.operands[0]) if part.operands else ""
        replacement = self.text(part.operands[1]) if operator[0] == "/" else ""
        if _is_unknown(value) or _is_unknown((*bounds, pattern, replacement)):
            return UNKNOWN
        if operator == "keys":
            return tuple(value.entries if isinstance(value, Table) else map(str, range(len(value))))
        if operator == "length":
            return str(len(value))
        if operator == ":":
            whole = (self.state.name, *value) if part.name in ("@", "*") else value
            return _substring(whole, *map(int, bounds))
        results, size = [], 0
        for item in value if isinstance(value, tuple) else (value,):
            if operator[0] == "/":
                results.append(_replace_pattern(item, operator, pattern, replacement))
            else:
                results.append(
                    _remove_affix(item, operator, pattern) if operator[0] in "#%" else _change_case(item, operator)
                )
            size += len(results[-1])
            limits.EXPANSION.check(size)
        return tuple(results) if isinstance(value, tuple) else results[0]

    def _spread(self, part: Parameter, value: Value) -> list[Piece]:
        kind = Kind.QUOTED if part.quoted else Kind.EXPANDED
        if isinstance(value, str):
            return [Piece(value, kind)]
        joined = "*" in (part.name, part.subscript)
        glue = self.separators()[:1] if joined else " "
        if joined and part.quoted:
            return [Piece(glue.join(value), kind)]
        return [piece for item in value for piece in (Piece(glue, Kind.BOUNDARY), Piece(item, kind))][1:]


def _is_unknown(value: Value) -> bool:
    return UNKNOWN in value if isinstance(value, str) else any(UNKNOWN in item for item in value)


def _remove_affix(text: str, operator: str, pattern: str) -> str:
    longest = len(operator) == 2
    if operator[0] == "#":
        return text[patterns.prefix_length(pattern, text, longest=longest) or 0 :]
    return text[: len(text) - (patterns.suffix_length(pattern, text, longest=longest) or 0)]


def _replace_pattern(text: str, operator: str, pattern: str, replacement: str) -> str:
    if operator == "/#":
        length = patterns.prefix_length(pattern, text, longest=True)
        return text if length is None else replacement + text[length:]
    if operator == "/%":
        length = patterns.suffix_length(pattern, text, longest=True)
        return text if length is None else text[: len(text) - length] + replacement
    kept, done = [], 0
    while pattern and (span := patterns.search(pattern, text, done)):
        kept.append(text[done : span[0]])
        done = span[1]
        limits.EXPANSION.check(len(kept) * max(len(replacement), 16))
        if operator == "/" or done == len(text):
            break
    return replacement.join([*kept, text[done:]])


def _change_case(text: str, operator: str) -> str:
    end = len(text) if len(operator) == 2 else 1
    return (text[:end].upper() if operator[0] == "^" else text[:end].lower()) + text[end:]


def _substring(value: Value, offset: int, length: int | None = None) -> Value:
    start = offset if offset >= 0 else len(value) + offset
    if not 0 <= start <= len(value):
        return value[:0]
    end = len(value) if length is None else start + length if length >= 0 else len(value) + length
    if end < start:
        raise ShellError(f"{length}: substring expression < 0")
    return value[start:end]
