"""The AST of a command. Brace and tilde expansion are already applied to its words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from pinfold.guard.decision import Code, Refusal


class Position(NamedTuple):
    text: str
    offset: int

    def refusal(self, reason: str, hint: str) -> Refusal:
        line = self.text.count("\n", 0, self.offset) + 1
        column = self.offset - self.text.rfind("\n", 0, self.offset)
        return Refusal(Code.UNSUPPORTED_SYNTAX, f"{reason} (line {line}, column {column})", hint=hint)


class Text(NamedTuple):
    text: str
    quoted: bool


@dataclass(frozen=True)
class Subscript:
    """What stands in `a[…]`, read both ways: only running tells whether the array is associative."""

    index: Expression | None
    key: Word | None


class Parameter(NamedTuple):
    """`$name`, or `${name[index] operator operands}`. `${#name}` has the operator `length`, `${!a[@]}` `keys`."""

    name: str
    quoted: bool
    subscript: Subscript | str | None = None
    operator: str = ""
    operands: tuple[Word, ...] = ()
    bounds: tuple[Expression, ...] = ()


class CommandSubstitution(NamedTuple):
    """`$(…)`. The source is a redirect for `$(< file)` and `$(cat <<EOF …)`, which need no program."""

    source: Script | Redirect
    quoted: bool


class ArithmeticExpansion(NamedTuple):
    expression: Expression
    quoted: bool


class ProcessSubstitution(NamedTuple):
    """`<(…)`."""

    script: Script
    quoted: bool = True


class GroupOpening(NamedTuple):
    """The `(` of an extended glob that stands in the text, as in `!(*.md)`."""

    quoted: bool = False


Part = Text | GroupOpening | Parameter | CommandSubstitution | ArithmeticExpansion | ProcessSubstitution


@dataclass(frozen=True)
class Word:
    parts: tuple[Part, ...]
    source: str = ""
    plain: bool = False
    """The source is the value: no quote, expansion or glob."""


class Unary(NamedTuple):
    operator: str
    operand: Expression


class Chain(NamedTuple):
    """Binary operators, applied from left to right. Flat, so that a long sum is no deep tree."""

    first: Expression
    rest: tuple[tuple[str, Expression], ...]


class Ternary(NamedTuple):
    condition: Expression
    then: Expression
    otherwise: Expression


class Update(NamedTuple):
    """`name = value`, `name += value` (the operator is `+`) or `name++`."""

    name: str
    operator: str
    value: Expression
    gives_old_value: bool = False


Expression = Word | Unary | Chain | Ternary | Update


@dataclass
class Heredoc:
    """The one node that is filled in late: its body follows the line that names it."""

    delimiter: str
    expands: bool
    strips_tabs: bool
    body: Word = Word(())


class Redirect(NamedTuple):
    descriptor: int
    operator: str
    target: Word | Heredoc


class Assignment(NamedTuple):
    name: str
    value: Word | tuple[Word, ...]
    appends: bool
    subscript: Subscript | None = None
    keys: tuple[Word, ...] = ()
    """One for each value, in `a=([key]=value …)`."""


class SimpleCommand(NamedTuple):
    assignments: tuple[Assignment, ...]
    words: tuple[Word, ...]
    redirects: tuple[Redirect, ...]
    position: Position
    depth: int
    """Its nesting, from which the text of an `sh -c` counts on."""
    arrays: tuple[Assignment, ...] = ()
    """Those of `local a=(…)` and its like. Each leaves its bare name among the words."""


class Subshell(NamedTuple):
    body: Script


class If(NamedTuple):
    branches: tuple[tuple[Script, Script], ...]
    otherwise: Script


class While(NamedTuple):
    condition: Command
    body: Script
    until: bool = False
    step: ArithmeticCommand | None = None


class For(NamedTuple):
    name: str
    words: tuple[Word, ...]
    body: Script


class CaseArm(NamedTuple):
    patterns: tuple[Word, ...]
    body: Script
    ending: str


class Case(NamedTuple):
    subject: Word
    arms: tuple[CaseArm, ...]


class Comparison(NamedTuple):
    """One test of a `[[ ]]`, with one operand or two."""

    operator: str
    operands: tuple[Word, ...]


class Logic(NamedTuple):
    """`!`, `&&` or `||` in a `[[ ]]`."""

    operator: str
    operands: tuple[Logic | Comparison, ...]


class ArithmeticCommand(NamedTuple):
    expression: Expression


class Redirected(NamedTuple):
    command: Command
    redirects: tuple[Redirect, ...]


class Pipeline(NamedTuple):
    stages: tuple[Command, ...]
    negated: bool = False
    timed: str = ""
    """`time`, `time -p` or nothing."""


class AndOr(NamedTuple):
    first: Command
    rest: tuple[tuple[str, Command], ...]


class Script(NamedTuple):
    commands: tuple[Command, ...]


class Background(NamedTuple):
    """`command &`."""

    command: Command
    source: str


@dataclass(frozen=True, eq=False)
class Function:
    """A definition."""

    name: str
    body: Command
    source: str
    position: Position


Compound = Script | Subshell | If | While | For | Case | Logic | Comparison | ArithmeticCommand | Redirected
Command = SimpleCommand | Compound | Pipeline | AndOr | Background | Function
