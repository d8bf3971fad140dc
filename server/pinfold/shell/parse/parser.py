"""Turns a command's text into a `Script`, or refuses it with a position and a workaround."""

import re
from collections.abc import Callable

from pinfold.shell import limits
from pinfold.shell.parse.arithmetic import ONE, starts_arithmetic
from pinfold.shell.parse.redirects import STDERR_TO_STDOUT, read_redirect, skip_lines
from pinfold.shell.parse.scanner import NAME, USE_A_SCRIPT, WORD_END, Scanner
from pinfold.shell.parse.word_forms import ASSIGNMENT, as_arguments, expand_tilde, unsplit
from pinfold.shell.parse.words import read_arithmetic, read_subscript, read_word, require_word
from pinfold.shell.syntax import (
    AndOr,
    ArithmeticCommand,
    Assignment,
    Background,
    Case,
    CaseArm,
    Command,
    Comparison,
    For,
    Function,
    If,
    Logic,
    Parameter,
    Part,
    Pipeline,
    Redirect,
    Redirected,
    Script,
    SimpleCommand,
    Subshell,
    Text,
    While,
    Word,
)

_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_OPENER = re.compile(rf"(?:if|while|until|for|case|function|select|coproc|\{{|\[\[){WORD_END}")
_CLOSER = re.compile(rf"(?:then|elif|else|fi|do|done|esac|\}}){WORD_END}|\)|;;|;&|\Z")
_KEYWORD = re.compile(rf"(?:[a-z]+|\}}){WORD_END}")
_PREFIX = re.compile(rf"(?:!|time(?:[ \t]+-p)?){WORD_END}")
_AND_OR = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|&|\|(?!\|)")
_SEMICOLON = re.compile(r";(?![;&])")
_ARM_END = re.compile(r";;&|;;|;&")
_VARIABLE = re.compile(rf"{NAME}{WORD_END}")
_SUBSCRIPT = r"""(?>(?:[^\[\]\s'";&|<>]|"[^"\n]*"|'[^'\n]*'|\[[^\]\s]*\]){1,200})\]"""
_ITEM_ASSIGNMENT = re.compile(rf"({NAME})\[(?={_SUBSCRIPT}\+?=)")
_KEYED_ITEM = re.compile(rf"\[(?={_SUBSCRIPT}=)")
_FUNCTION = re.compile(r"function[ \t]+([\w:.-]++)(?:[ \t]*\([ \t]*\))?|([\w:.-]++)[ \t]*\([ \t]*\)")
_DECLARING = frozenset({"declare", "export", "local", "readonly", "typeset"})
_ARRAY = re.compile(rf"{NAME}\+?=\(")
_CONDA_HOOK = re.compile(
    r"""eval[ \t]+"\$\([\w/~.$-]*(?:conda|mamba) shell[. ](?:bash hook|posix hook|hook (?:-s |--shell[ =])bash)"""
    r"""(?: 2> ?/dev/null)?\)\""""
)

_NOT = re.compile(rf"!{WORD_END}")
_END = re.compile(rf"\]\]{WORD_END}")
_UNARY = re.compile(r"-[abcdefghknprstuvwxzLS](?=[ \t])")
_BINARY = re.compile(rf"(?:==|=~|!=|=|-(?:eq|ne|lt|le|gt|ge|nt|ot|ef)){WORD_END}|[<>]")
_IN_REGEX = re.compile(r"""[^ \t\n;&<>()\\'"$`]+""")
_IN_REGEX_GROUP = re.compile(r"""[^()\\'"$`]+""")


def parse(text: str, depth: int = 0, *, partly_known: bool = False) -> Script:
    """`depth` is the nesting at which the text stands, as in an `sh -c`. If `partly_known`, it may hold UNKNOWN."""
    limits.LENGTH.check(len(text))
    scanner = Scanner(text, depth, _read_script)
    if bad := _NOT_TEXT.search(text.replace("\0", " ") if partly_known else text):
        hint = "write such bytes with escapes, as in `printf '\\0'`"
        raise scanner.refusal(f"the character U+{ord(bad[0]):04X} can't be part of a command", hint, bad.start())
    script = _read_script(scanner)
    if scanner.peek():
        raise scanner.unexpected()
    return script


def _read_script(scanner: Scanner) -> Script:
    """Commands up to the end, or to a word that closes something, which is left for the caller."""
    commands = []
    with scanner.nested():
        skip_lines(scanner)
        while not _CLOSER.match(scanner.text, scanner.at):
            start = scanner.at
            commands.append(_read_and_or(scanner))
            if scanner.take("&"):
                commands[-1] = Background(commands[-1], scanner.text[start : scanner.at - 1].strip())
            elif not scanner.match(_SEMICOLON) and not scanner.sees("\n"):
                break
            skip_lines(scanner)
    return Script(tuple(commands))


def _read_and_or(scanner: Scanner) -> Command:
    first, rest = _read_pipeline(scanner), []
    while operator := scanner.match(_AND_OR):
        skip_lines(scanner)
        rest.append((operator[0], _read_pipeline(scanner)))
    return AndOr(first, tuple(rest)) if rest else first


def _read_pipeline(scanner: Scanner) -> Command:
    negated, timed = False, ""
    while prefix := scanner.match(_PREFIX):
        negated, timed = (not negated, timed) if prefix[0] == "!" else (negated, " ".join(prefix[0].split()))
        scanner.skip_blanks()
    stages = [_read_command(scanner)]
    while pipe := scanner.match(_PIPE):
        if pipe[0] == "|&":
            stages[-1] = _with_errors(stages[-1])
        skip_lines(scanner)
        stages.append(_read_command(scanner))
        limits.STAGES.check(len(stages))
    return Pipeline(tuple(stages), negated, timed) if len(stages) > 1 or negated or timed else stages[0]


def _with_errors(command: Command) -> Command:
    if isinstance(command, SimpleCommand | Redirected):
        return command._replace(redirects=(*command.redirects, STDERR_TO_STDOUT))
    return Redirected(command, (STDERR_TO_STDOUT,))


def _read_command(scanner: Scanner) -> Command:
    if header := scanner.match(_FUNCTION):
        return _read_function(scanner, header)
    if scanner.match(_CONDA_HOOK):  # it only makes `conda activate` work, which is built in
        command: Command = Script(())
    elif scanner.sees("("):
        command = _read_brackets(scanner)
    elif opener := scanner.match(_OPENER):
        if opener[0] not in _COMPOUNDS:
            if opener[0] == "function":
                raise scanner.refusal("`function` needs a plain name", "write `NAME() { …; }`", opener.start())
            raise scanner.refusal(f"`{opener[0]}` is not supported", USE_A_SCRIPT, opener.start())
        command = _COMPOUNDS[opener[0]](scanner)
    elif _CLOSER.match(scanner.text, scanner.at):
        raise scanner.unexpected("a command")
    else:
        return _read_simple(scanner)
    redirects: list[Redirect] = []
    scanner.skip_blanks()
    while more := read_redirect(scanner):
        redirects += more
        scanner.skip_blanks()
    return Redirected(command, tuple(redirects)) if redirects else command


def _read_function(scanner: Scanner, header: re.Match[str]) -> Function:
    skip_lines(scanner)
    if not (scanner.sees("(") or _OPENER.match(scanner.text, scanner.at)):
        raise scanner.unexpected("the `{` of a function")
    with scanner.nested():
        body = _read_command(scanner)
    start = header.start()
    return Function(header[1] or header[2], body, scanner.text[start : scanner.at].strip(), scanner.position(start))


def _read_simple(scanner: Scanner) -> SimpleCommand:
    start = scanner.at
    assignments: list[Assignment] = []
    words: list[Word] = []
    redirects: list[Redirect] = []
    arrays: list[Assignment] = []
    while True:
        declares = bool(words) and words[0].source in _DECLARING
        if more := read_redirect(scanner):
            redirects += more
        elif not words and (assignment := _read_assignment(scanner)):
            assignments.append(assignment)
        elif declares and _ARRAY.match(scanner.text, scanner.at) and (array := _read_assignment(scanner)):
            arrays.append(array)
            words.append(Word((Text(array.name, False),), array.name, True))
        elif word := read_word(scanner):
            exported = declares and ASSIGNMENT.match(word.source)
            words += map(unsplit, as_arguments(word, scanner)) if exported else as_arguments(word, scanner)
        else:
            break
        scanner.skip_blanks()
    if scanner.at == start:
        raise scanner.unexpected("a command")
    position = scanner.position(start)
    return SimpleCommand(tuple(assignments), tuple(words), tuple(redirects), position, scanner.depth, tuple(arrays))


def _read_assignment(scanner: Scanner) -> Assignment | None:
    if item := scanner.match(_ITEM_ASSIGNMENT):
        subscript, appends = read_subscript(scanner), scanner.take("+")
        scanner.expect("=")
        return Assignment(item[1], _read_value(scanner), appends, subscript)
    target = scanner.match(ASSIGNMENT)
    if not target:
        return None
    if not scanner.take("("):
        return Assignment(target[1], _read_value(scanner), bool(target[2]))
    keys, values = [], []
    skip_lines(scanner)
    while scanner.match(_KEYED_ITEM):
        keys.append(read_subscript(scanner).key or Word(()))
        scanner.expect("=")
        values.append(_read_value(scanner))
        skip_lines(scanner)
    items = tuple(values) or _read_words(scanner, skip_lines)
    scanner.expect(")")
    return Assignment(target[1], items, bool(target[2]), keys=tuple(keys))


def _read_value(scanner: Scanner) -> Word:
    return expand_tilde(read_word(scanner) or Word(()), scanner, assigned=True)


def _read_words(scanner: Scanner, skip: Callable[[Scanner], None]) -> tuple[Word, ...]:
    words: list[Word] = []
    skip(scanner)
    while word := read_word(scanner):
        words += as_arguments(word, scanner)
        skip(scanner)
    return tuple(words)


def _take_keyword(scanner: Scanner, keyword: str) -> bool:
    found = _KEYWORD.match(scanner.text, scanner.at)
    return found is not None and found[0] == keyword and scanner.take(keyword)


def _expect_keyword(scanner: Scanner, keyword: str) -> None:
    if not _take_keyword(scanner, keyword):
        raise scanner.unexpected(f"`{keyword}`")


def _read_block(scanner: Scanner, closer: str = "") -> Script:
    script = _read_script(scanner)
    if not script.commands:
        raise scanner.unexpected("a command")
    if closer:
        _expect_keyword(scanner, closer)
    return script


def _read_brackets(scanner: Scanner) -> Command:
    if starts_arithmetic(scanner):
        scanner.expect("((")
        return _read_calculation(scanner, "))")
    scanner.expect("(")
    body = _read_block(scanner)
    scanner.expect(")")
    return Subshell(body)


def _read_calculation(scanner: Scanner, closer: str) -> ArithmeticCommand:
    expression = read_arithmetic(scanner)
    scanner.expect(closer)
    return ArithmeticCommand(expression)


def _read_if(scanner: Scanner) -> If:
    branches: list[tuple[Script, Script]] = []
    while not branches or _take_keyword(scanner, "elif"):
        branches.append((_read_block(scanner, "then"), _read_block(scanner)))
    otherwise = _read_block(scanner) if _take_keyword(scanner, "else") else Script(())
    _expect_keyword(scanner, "fi")
    return If(tuple(branches), otherwise)


def _read_for(scanner: Scanner) -> Command:
    scanner.skip_blanks()
    if scanner.take("(("):
        start, condition, step = (_read_calculation(scanner, closer) for closer in (";", ";", "))"))
        condition = ArithmeticCommand(ONE) if condition.expression == Word(()) else condition
        loop = While(condition, _read_loop_body(scanner), step=step)
        # Negated, so that `set -e` doesn't take a start of zero for a failure.
        return Script((Pipeline((start,), negated=True), loop))
    name = scanner.match(_VARIABLE)
    if not name:
        raise scanner.unexpected("the name of a variable")
    skip_lines(scanner)
    listed = _take_keyword(scanner, "in")
    words = _read_words(scanner, Scanner.skip_blanks) if listed else (Word((Parameter("@", True),), '"$@"'),)
    return For(name[0], words, _read_loop_body(scanner))


def _read_loop_body(scanner: Scanner) -> Script:
    scanner.skip_blanks()
    scanner.match(_SEMICOLON)
    skip_lines(scanner)
    _expect_keyword(scanner, "do")
    return _read_block(scanner, "done")


def _read_case(scanner: Scanner) -> Case:
    subject, arms = expand_tilde(require_word(scanner), scanner), []
    skip_lines(scanner)
    _expect_keyword(scanner, "in")
    skip_lines(scanner)
    while not _take_keyword(scanner, "esac"):
        scanner.take("(")
        patterns: list[Word] = []
        while not patterns or scanner.take("|"):
            patterns.append(expand_tilde(require_word(scanner, "a pattern or `esac`"), scanner))
            scanner.skip_blanks()
        scanner.expect(")")
        body, ending = _read_script(scanner), scanner.match(_ARM_END)
        arms.append(CaseArm(tuple(patterns), body, ending[0] if ending else ";;"))
        if not ending:
            _expect_keyword(scanner, "esac")
            break
        skip_lines(scanner)
    return Case(subject, tuple(arms))


def _read_condition(scanner: Scanner) -> Logic | Comparison:
    """What stands between `[[` and `]]`."""
    condition = _read_joined(scanner, "||")
    if not scanner.match(_END):
        raise scanner.unexpected("`]]`")
    return condition


def _read_joined(scanner: Scanner, operator: str) -> Logic | Comparison:
    operands: list[Logic | Comparison] = []
    while not operands or scanner.take(operator):
        operands.append(_read_joined(scanner, "&&") if operator == "||" else _read_term(scanner))
        skip_lines(scanner)
    return Logic(operator, tuple(operands)) if len(operands) > 1 else operands[0]


def _read_term(scanner: Scanner) -> Logic | Comparison:
    skip_lines(scanner)
    with scanner.nested():
        if scanner.match(_NOT):
            return Logic("!", (_read_term(scanner),))
        if scanner.take("("):
            inner = _read_joined(scanner, "||")
            scanner.expect(")")
            return inner
    if unary := scanner.match(_UNARY):
        return Comparison(unary[0], (_read_operand(scanner),))
    left = _read_operand(scanner)
    scanner.skip_blanks()
    if binary := scanner.match(_BINARY):
        return Comparison(binary[0], (left, _read_regex(scanner) if binary[0] == "=~" else _read_operand(scanner)))
    return Comparison("-n", (left,))


def _read_operand(scanner: Scanner) -> Word:
    scanner.skip_blanks()
    if _END.match(scanner.text, scanner.at):
        raise scanner.unexpected("an operand")
    return expand_tilde(require_word(scanner, "an operand"), scanner)


def _read_regex(scanner: Scanner) -> Word:
    scanner.skip_blanks()
    parts: list[Part] = []
    depth = 0
    while True:
        if word := read_word(scanner, _IN_REGEX_GROUP if depth else _IN_REGEX):
            parts += word.parts
        bracket = scanner.peek()
        if not (scanner.take("(") or (depth and scanner.take(")"))):
            break
        depth += 1 if bracket == "(" else -1
        parts.append(Text(bracket, False))
    if not parts:
        raise scanner.unexpected("a regular expression")
    return Word(tuple(parts))


_COMPOUNDS: dict[str, Callable[[Scanner], Command]] = {
    "{": lambda scanner: _read_block(scanner, "}"),
    "[[": _read_condition,
    "if": _read_if,
    "while": lambda scanner: While(_read_block(scanner, "do"), _read_block(scanner, "done")),
    "until": lambda scanner: While(_read_block(scanner, "do"), _read_block(scanner, "done"), until=True),
    "for": _read_for,
    "case": _read_case,
}
