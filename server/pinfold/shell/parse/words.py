"""Reads words: quotes, and everything that starts with `$` or a backtick."""

import re

from pinfold.guard.decision import Code, Refusal
from pinfold.shell.escapes import unescape
from pinfold.shell.parse.arithmetic import ArithmeticReader, starts_arithmetic
from pinfold.shell.parse.scanner import NAME, USE_A_SCRIPT, Scanner
from pinfold.shell.parse.word_forms import expand_tilde
from pinfold.shell.syntax import (
    ArithmeticExpansion,
    CommandSubstitution,
    Expression,
    GroupOpening,
    Parameter,
    Part,
    ProcessSubstitution,
    Redirect,
    Script,
    SimpleCommand,
    Subscript,
    Text,
    Word,
)

_PLAIN_WORD = re.compile(r"""[^ \t\n;&|<>()\\'"$`*?\[{~]++(?=[ \t\n;&|>)]|\Z)""")
_IN_WORD = re.compile(r"""[^ \t\n;&|<>()\\'"$`]+""")
_IN_GROUP = re.compile(r"""[^()\\'"$`]+""")
_IN_KEY = re.compile(r"""[^\]\n\\'"$`]+""")
_KEYS = re.compile(rf"!({NAME})\[([@*])\]\}}")
_IN_OPERAND = re.compile(r"""[^}\\'"$`]+""")
_IN_SEARCH = re.compile(r"""[^}/\\'"$`]+""")
_IN_QUOTES = re.compile(r"""[^\\"$`]+""")
_IN_QUOTED_OPERAND = re.compile(r"""[^}\\"$`]+""")
_IN_DOCUMENT = re.compile(r"[^\\$`]+")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ESCAPE_QUOTED = re.compile(r"\$'((?>(?:[^'\\]++|\\.)*))'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?>(?:[^`\\]++|\\.)*))`", re.DOTALL)
_SHORT_NAME = re.compile(rf"{NAME}|[0-9@*#?$!-]")
_BRACED_NAME = re.compile(rf"(#(?=[\w@*]))?({NAME}|[0-9]{{1,9}}|[@*#?$!-])")
_EVERY_ITEM = re.compile(r"\[([@*])\]")
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?(?=\})|,,?(?=\})|:")


def read_word(scanner: Scanner, ordinary: re.Pattern[str] = _IN_WORD) -> Word | None:
    """The word at the cursor, if one starts there. `ordinary` matches the characters that are only text."""
    scanner.count(1)
    if ordinary is _IN_WORD and (plain := scanner.match(_PLAIN_WORD)):
        return Word((Text(plain[0], False),), plain[0], True)
    start = scanner.at
    parts = _read_unquoted(scanner, ordinary, groups=ordinary is _IN_WORD)
    return Word(tuple(parts), scanner.text[start : scanner.at]) if parts else None


def require_word(scanner: Scanner, wanted: str = "a word") -> Word:
    scanner.skip_blanks()
    word = read_word(scanner)
    if word is None:
        raise scanner.unexpected(wanted)
    return word


def read_heredoc_body(scanner: Scanner) -> Word:
    """The body of a heredoc whose delimiter is not quoted."""
    return Word(tuple(_read_quoted(scanner, _IN_DOCUMENT, "$`\\")))


def read_arithmetic(scanner: Scanner) -> Expression:
    return ArithmeticReader(scanner, _read_operand_part, read_subscript).read()


def read_subscript(scanner: Scanner) -> Subscript:
    """From after the `[` to after the `]`."""
    before = scanner.text, scanner.at, scanner.depth, scanner.pending, scanner.in_substitution
    with scanner.nested():
        try:
            index: Expression | None = read_arithmetic(scanner)
            scanner.expect("]")
        except Refusal as refusal:
            if refusal.code is not Code.UNSUPPORTED_SYNTAX:
                raise
            index = None
    end = scanner.at
    scanner.text, scanner.at, scanner.depth, scanner.pending, scanner.in_substitution = before
    with scanner.nested():
        key = read_word(scanner, _IN_KEY)
    if index is None:
        scanner.expect("]")
    elif scanner.at + 1 != end:  # brackets within brackets
        key, scanner.at = None, end
    else:
        scanner.at = end
    return Subscript(index, key)


def _read_operand_part(scanner: Scanner) -> list[Part]:
    return _read_double_quotes(scanner) if scanner.sees('"') else [_read_expansion(scanner, True)]


def _read_unquoted(scanner: Scanner, ordinary: re.Pattern[str], *, groups: bool = False) -> list[Part]:
    parts: list[Part] = []
    while True:
        if text := scanner.match(ordinary):
            parts.append(Text(text[0], False))
            if groups and text[0][-1] in "?*+@!" and scanner.take("("):
                parts += [GroupOpening(), *_read_group(scanner)]
        elif scanner.take("\\\n"):
            continue
        elif special := _read_special(scanner):
            scanner.count(1)
            parts += special
        else:
            return parts


def _read_group(scanner: Scanner) -> list[Part]:
    """The rest of an extended glob, with its `)`."""
    with scanner.nested():
        parts = _read_unquoted(scanner, _IN_GROUP, groups=True)
        while scanner.take("("):
            parts += [Text("(", False), *_read_group(scanner), *_read_unquoted(scanner, _IN_GROUP, groups=True)]
    scanner.expect(")")
    return [*parts, Text(")", False)]


def _read_special(scanner: Scanner) -> list[Part]:
    char = scanner.peek()
    if char == "'":
        return [Text(_read_enclosed(scanner, _SINGLE_QUOTED, "`'`"), True)]
    if char == '"' or (scanner.sees('$"') and scanner.take("$")):
        return _read_double_quotes(scanner)
    if scanner.sees("$'"):
        text, _ = unescape(_read_enclosed(scanner, _ESCAPE_QUOTED, "`$'`"), "quote")
        return [Text(text.partition("\0")[0], True)]
    if char in ("$", "`"):
        return [_read_expansion(scanner, False)]
    if scanner.take("\\"):
        escaped = scanner.peek()
        scanner.at += len(escaped)
        return [Text(escaped or "\\", True)]
    if scanner.take("<("):
        return [ProcessSubstitution(_read_commands(scanner))]
    if scanner.sees(">("):
        raise scanner.refusal("`>(…)` is not supported", "write to a file, then run the second command on it")
    return []


def _read_enclosed(scanner: Scanner, pattern: re.Pattern[str], opening: str) -> str:
    found = scanner.match(pattern)
    if not found:
        raise scanner.refusal(f"{opening} is never closed")
    return found[1]


def _read_double_quotes(scanner: Scanner) -> list[Part]:
    start = scanner.at
    scanner.at += 1
    parts = _read_quoted(scanner, _IN_QUOTES, '$`\\"')
    if not scanner.take('"'):
        raise scanner.refusal('`"` is never closed', at=start)
    return parts or [Text("", True)]


def _read_quoted(scanner: Scanner, ordinary: re.Pattern[str], escapable: str) -> list[Part]:
    parts: list[Part] = []
    while True:
        if text := scanner.match(ordinary):
            parts.append(Text(text[0], True))
        if scanner.take("\\\n"):
            continue
        if scanner.take("\\"):
            scanner.count(1)
            char = scanner.peek()
            parts.append(Text(char if char and char in escapable and scanner.take(char) else "\\", True))
        elif scanner.peek() in ("$", "`"):
            scanner.count(1)
            parts.append(_read_expansion(scanner, True))
        else:
            return parts


def _read_expansion(scanner: Scanner, quoted: bool) -> Part:
    if scanner.sees("`"):
        return _read_backticks(scanner, quoted)
    scanner.at += 1
    if starts_arithmetic(scanner):
        scanner.at += 2
        expression = read_arithmetic(scanner)
        scanner.expect("))")
        return ArithmeticExpansion(expression, quoted)
    if scanner.take("("):
        return CommandSubstitution(_source_of(_read_commands(scanner)), quoted)
    if scanner.take("{"):
        with scanner.nested():
            return _read_braced(scanner, quoted)
    if scanner.sees("[") and not quoted:
        raise scanner.refusal("`$[…]` is not supported", "write `$((…))`")
    name = scanner.match(_SHORT_NAME)
    return Parameter(name[0], quoted) if name else Text("$", quoted)


def _read_commands(scanner: Scanner) -> Script:
    outer = scanner.pending, scanner.in_substitution
    scanner.pending, scanner.in_substitution = [], True
    script = scanner.read_script(scanner)
    if scanner.pending:
        raise scanner.refusal("a heredoc has no body before its `)`", "put the `)` on the line after the delimiter")
    scanner.expect(")")
    scanner.pending, scanner.in_substitution = outer
    return script


def _read_backticks(scanner: Scanner, quoted: bool) -> CommandSubstitution:
    start = scanner.at
    text = _read_enclosed(scanner, _BACKTICKS, "a backtick")
    with scanner.reading(re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", text), start):
        script = scanner.read_script(scanner)
        if scanner.peek():
            raise scanner.unexpected()
    return CommandSubstitution(_source_of(script), quoted)


def _source_of(script: Script) -> Script | Redirect:
    match script.commands:
        case (SimpleCommand((), (), (Redirect(0, "<") as redirect,)),):
            return redirect
        case (SimpleCommand((), (Word(_, "cat"),), (Redirect(0, "<<") as redirect,)),):
            return redirect
    return script


def _read_braced(scanner: Scanner, quoted: bool) -> Parameter:
    start = scanner.at - 2
    if keys := scanner.match(_KEYS):
        return Parameter(keys[1], quoted, keys[2], "keys")
    if scanner.sees("!") and not scanner.sees("!}") and not scanner.sees("!:"):
        hint = "name the variable itself, or use `printenv NAME`"
        raise scanner.refusal("`${!…}` is not supported", hint, start)
    name = scanner.match(_BRACED_NAME)
    if name:
        parameter = Parameter(name[2], quoted, _read_index(scanner), "length" if name[1] else "")
        if not name[1] and (operator := scanner.match(_OPERATOR)):
            parameter = _read_operands(scanner, parameter._replace(operator=operator[0]))
        if scanner.take("}"):
            return parameter
    shown = scanner.text[start : scanner.at + 1][:40]
    raise scanner.refusal(
        f"`{shown}` starts no supported `${{…}}` form", f"put literal text in single quotes, or {USE_A_SCRIPT}", start
    )


def _read_index(scanner: Scanner) -> Subscript | str | None:
    if every := scanner.match(_EVERY_ITEM):
        return every[1]
    return read_subscript(scanner) if scanner.take("[") else None


def _read_operands(scanner: Scanner, parameter: Parameter) -> Parameter:
    operator = parameter.operator
    if operator == ":":
        offset = read_arithmetic(scanner)
        return parameter._replace(bounds=(offset, read_arithmetic(scanner)) if scanner.take(":") else (offset,))
    if operator[0] == "/":
        slash: list[Part] = [Text("/", False)] if operator == "//" and scanner.take("/") else []
        search = Word(tuple(slash + _read_unquoted(scanner, _IN_SEARCH)))
        replacement = Word(tuple(_read_unquoted(scanner, _IN_OPERAND)) if scanner.take("/") else ())
        return parameter._replace(operands=(expand_tilde(search, scanner), expand_tilde(replacement, scanner)))
    if parameter.quoted and operator[-1] in "-=+?":
        parts = _read_quoted(scanner, _IN_QUOTED_OPERAND, '$`\\"}')
        while scanner.sees('"'):
            parts += _read_double_quotes(scanner) + _read_quoted(scanner, _IN_QUOTED_OPERAND, '$`\\"}')
        return parameter._replace(operands=(Word(tuple(parts)),))
    return parameter._replace(operands=(expand_tilde(Word(tuple(_read_unquoted(scanner, _IN_OPERAND))), scanner),))
