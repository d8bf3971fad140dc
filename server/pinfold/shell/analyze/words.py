"""Word expansion for the static analysis. Run-time values become UNKNOWN, and nested commands are analyzed."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import assert_never

from pinfold.guard import invocation
from pinfold.guard.invocation import FileUse, Invocation, Unknown
from pinfold.shell import limits, patterns
from pinfold.shell.expansion import Expander, Kind, Piece
from pinfold.shell.resolution import NULL, closes, descriptor_named
from pinfold.shell.state import UNKNOWN, ShellError, State, Value
from pinfold.shell.syntax import (
    Chain,
    Command,
    Comparison,
    Expression,
    Heredoc,
    Logic,
    Parameter,
    Redirect,
    Script,
    Subscript,
    Ternary,
    Text,
    Unary,
    Update,
    Word,
)

_COST_OF_A_WORD = 200
_UNKNOWN_PIECE = Piece(UNKNOWN, Kind.QUOTED)


class _UnknownField(str):
    """A field that holds UNKNOWN, with its source text and known prefix."""

    unknown: Unknown


def _describe(unknown: Unknown, text: str) -> str:
    field = _UnknownField(text)
    field.unknown = unknown
    return field


class StaticExpander(Expander):
    def __init__(self, state: State) -> None:
        self.state = state
        self.found: list[Invocation | FileUse] = []
        self._expanded = 0

    @abstractmethod
    def walk_subshell(self, command: Command) -> None:
        """Analyze a command that runs in a subshell."""

    def cwd(self) -> str | None:
        return None if UNKNOWN in self.state.cwd else self.state.cwd

    def word(self, field: str) -> invocation.Word:
        if UNKNOWN not in field:
            return field
        if isinstance(field, _UnknownField):
            return field.unknown
        return Unknown(field.replace(UNKNOWN, "…"), field.partition(UNKNOWN)[0])

    def fields(self, words: Iterable[Word]) -> list[str]:
        result: list[str] = []
        for word in words:
            for field in (word.source,) if word.plain else super().fields((word,)):
                bare = UNKNOWN in field and not isinstance(field, _UnknownField)
                result.append(
                    _describe(Unknown(word.source.replace(UNKNOWN, "…"), field.partition(UNKNOWN)[0]), field)
                    if bare
                    else field
                )
            limits.WORDS.check(len(result))
        self._spend(len(result) * _COST_OF_A_WORD)
        return result

    def pieces(self, word: Word) -> list[Piece]:
        pieces = super().pieces(word)
        self._spend(sum(len(piece.text) + 16 for piece in pieces))
        return pieces

    def _spend(self, characters: int) -> None:
        self._expanded += characters
        limits.ANALYSIS_TEXT.check(self._expanded)

    def redirect(self, redirects: Iterable[Redirect]) -> None:
        for redirect in redirects:
            operator = redirect.operator
            if isinstance(redirect.target, Heredoc):
                self.text(redirect.target.body)
                continue
            for path in self.fields((redirect.target,)):
                if path != NULL and descriptor_named(operator, path) is None and not closes(operator, path):
                    self.found.append(FileUse(self.word(path), self.cwd(), writes=operator not in ("<", "<&")))

    def condition(self, condition: Logic | Comparison) -> None:
        for operand in condition.operands:
            if isinstance(operand, Word):
                self.text(operand)
            else:
                self.condition(operand)
        if condition.operator == "=~":
            self.state.set("BASH_REMATCH", UNKNOWN)

    def substitute_command(self, source: Script | Redirect) -> str:
        if isinstance(source, Script):
            self.walk_subshell(source)
            return UNKNOWN
        outer, self.state = self.state, self.state.copy()
        text = UNKNOWN
        if isinstance(source.target, Heredoc):
            text = self.text(source.target.body)
        else:
            self.redirect((source,))
        self.state = outer
        return text

    def substitute_process(self, script: Script) -> str:
        self.walk_subshell(script)
        return "/dev/fd/63"  # or the next one down: the policy treats them all alike

    def calculate(self, expression: Expression) -> str:
        match expression:
            case Word():
                self.text(expression)
            case Unary():
                self.calculate(expression.operand)
            case Chain():
                for operand in (expression.first, *(operand for _, operand in expression.rest)):
                    self.calculate(operand)
            case Ternary():
                for operand in (expression.condition, expression.then, expression.otherwise):
                    self.calculate(operand)
            case Update():
                self.calculate(expression.value)
                self.state.set(expression.name, UNKNOWN)
            case _:
                assert_never(expression)
        return UNKNOWN

    def subscript(self, name: str, subscript: Subscript) -> str:
        if subscript.key:
            self.text(subscript.key)
        if subscript.index:
            self.calculate(subscript.index)
        return UNKNOWN

    def expand_glob(self, pattern: str, text: str) -> list[str]:
        prefix = patterns.literal_prefix(pattern).partition(UNKNOWN)[0]
        field = prefix + UNKNOWN
        return [field if UNKNOWN in text else _describe(Unknown(text, prefix, pattern), field)]

    def dynamic(self, name: str) -> Value:
        return UNKNOWN

    def parameter(self, part: Parameter) -> list[Piece]:
        self.state.options -= {"nounset"}  # it may be off on another path, where the operands are reached
        try:
            return super().parameter(part)
        except ShellError:
            return [_UNKNOWN_PIECE]

    def default(self, part: Parameter, value: Value | None) -> list[Piece]:
        operand = self.pieces(part.operands[0])  # whether or not it will be needed
        if part.operator[-1] == "=":
            self.state.set(part.name, UNKNOWN)
        if part.operator[-1] == "=" or UNKNOWN in "".join(value or "") or isinstance(value, tuple):
            return [_UNKNOWN_PIECE]
        if any(piece.kind is Kind.BOUNDARY for piece in operand):
            return [_UNKNOWN_PIECE]
        expanded = tuple(Text(text, kind is Kind.QUOTED) for text, kind in operand)
        return super().default(part._replace(operands=(Word(expanded),)), value)
