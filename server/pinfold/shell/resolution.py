"""What a simple command names: a builtin, a nested shell or a program, and a file or a descriptor to redirect to."""

import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from pinfold.guard.decision import Refusal
from pinfold.shell import declarations
from pinfold.shell.parse.parser import parse
from pinfold.shell.parse.scanner import USE_A_SCRIPT
from pinfold.shell.state import UNKNOWN, State
from pinfold.shell.syntax import Position, Script, SimpleCommand

# Builtins that stand in for programs, so the policy's command rules apply to them too.
CHECKED_BUILTINS = frozenset({"echo", "printf", "pwd"})
STATE_BUILTINS = frozenset(
    {":", "[", "break", "cd", "command", "continue", "exec", "exit", "export", "false", "mapfile", "read"}
    | {"readarray", "set", "shift", "shopt", "test", "true", "type", "unset"}
    | {".", "deactivate", "declare", "dirs", "disown", "hash", "jobs", "local", "popd", "pushd", "readonly", "return"}
    | {"source", "trap", "typeset", "wait"}
)
SET_LETTERS = {"a": "allexport", "e": "errexit", "f": "noglob", "u": "nounset", "x": "xtrace", "C": "noclobber"}
SHOPT_OPTIONS = frozenset({"dotglob", "extglob", "globstar", "nullglob"})

_SET_OPTIONS = frozenset({*SET_LETTERS.values(), "pipefail", "errtrace"})
_SHELL = re.compile(r"(?:(?:/usr(?:/local)?)?/bin/)?(?:ba)?sh")
_UNSUPPORTED = {
    name: hint
    for names, hint in {
        "eval": "write out the command itself",
        "alias unalias": "write out the command itself",
        "let": "write `((…))`",
        "fg bg": "use `wait`, or `kill -CONT`",
        "builtin caller compgen complete enable getopts history times ulimit umask": USE_A_SCRIPT,
    }.items()
    for name in names.split()
}
_INSTEAD_OF_OPTION = {
    "f": "define the function again in the text of `bash -c`",
    "i": "drop it, and write `n=$((…))`",
    "l": "drop it, and write `${NAME,,}`",
    "u": "drop it, and write `${NAME^^}`",
}

# Redirect targets that the evaluator serves itself, with no file opened in the sandbox.
NULL = "/dev/null"

_STANDARD = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_NUMBERED = re.compile(r"/dev/fd/([0-9]{1,9})")
_COPY = re.compile(r"([0-9]{1,9})-?")


class Resolved(NamedTuple):
    argv: Sequence[str]
    """Without any leading `command` or `exec`."""
    replaces_shell: bool = False
    shell: tuple[Script, State] | None = None
    """For `sh -c`: its text, and the state in which that starts."""


def resolve(argv: Sequence[str], command: SimpleCommand, state: State) -> Resolved:
    start, replaces_shell = 0, False
    while start < len(argv) and argv[start] in ("command", "exec"):
        following = argv[start + 1] if start + 1 < len(argv) else ""
        if argv[start] == "command" and following in ("-v", "-V"):
            break
        if following.startswith("-") and following != "--":
            raise command.position.refusal(f"`{argv[start]} {_shown(following)}` is not supported", "drop the option")
        replaces_shell |= argv[start] == "exec"
        start += 2 if following == "--" else 1
    argv = argv[start:]
    if argv:
        _refuse_unsupported(argv, command)
        _refuse_unsupported_options(argv, command)
    nested = _nested_shell(argv, command, state) if argv and _SHELL.fullmatch(argv[0]) else None
    return Resolved(argv, replaces_shell, nested)


def read_options(words: Sequence[str], ignored: str = "") -> tuple[dict[str, bool], str, Sequence[str] | None]:
    """The options of `set` or `sh`, the `ignored` letters that were met, and the operands if any are given.

    Raises KeyError with an option that we don't have.
    """
    options: dict[str, bool] = {}
    met, at = "", 0
    while at < len(words) and words[at][:1] in ("-", "+") and UNKNOWN not in words[at]:
        word, at = words[at], at + 1
        if word in ("--", "-"):
            return options, met, words[at:]
        for letter in word[1:]:
            name = SET_LETTERS.get(letter, "errtrace" if letter == "E" else word)
            if letter == "o" and at < len(words):
                name, at = words[at], at + 1
            if letter in ignored:
                met += letter
            elif name in _SET_OPTIONS:
                options[name] = word[0] == "-"
            else:
                raise KeyError(name)
    return options, met, words[at:] or None


def set_options(state: State, options: dict[str, bool]) -> None:
    state.options = state.options.difference(options).union(name for name, on in options.items() if on)


def _refuse_unsupported(argv: Sequence[str], command: SimpleCommand) -> None:
    name = argv[0]
    # A computed name can't be checked before the command starts.
    if UNKNOWN in name:
        hint = "write the program's name or path itself; find it first with `command -v NAME`"
        raise command.position.refusal("the program's name is computed", hint)
    if name in _UNSUPPORTED:
        raise command.position.refusal(f"`{name}` is not supported", _UNSUPPORTED[name])
    if name == "printf" and argv[1:2] and argv[1].startswith("-v"):
        raise command.position.refusal("`printf -v` is not supported", "write `NAME=$(printf …)`")
    if name == "shopt" and not (argv[2:] and argv[1] in ("-s", "-u") and SHOPT_OPTIONS.issuperset(argv[2:])):
        hint = f"`shopt -s` and `shopt -u` take {', '.join(sorted(SHOPT_OPTIONS))}"
        raise command.position.refusal(f"`{_shown(' '.join(argv))}` is not supported", hint)
    if name == "set":
        try:
            read_options(argv[1:])
        except KeyError as error:
            hint = f"`set` takes -{''.join(SET_LETTERS)} and `-o pipefail`"
            raise command.position.refusal(f"`set` option `{_shown(error.args[0])}` is not supported", hint) from None


def _refuse_unsupported_options(argv: Sequence[str], command: SimpleCommand) -> None:
    name = argv[0]
    if name in declarations.OPTIONS:
        on, off, _ = declarations.split_options(argv)
        for option in (*(f"-{letter}" for letter in on), *(f"+{letter}" for letter in off)):
            if option[1] not in (declarations.OPTIONS[name] if option[0] == "-" else "x"):
                hint = _INSTEAD_OF_OPTION.get(option[1], USE_A_SCRIPT)
                raise command.position.refusal(f"`{name} {option}` is not supported", hint)
    if name in ("pushd", "popd", "dirs", "hash"):
        known = {"pushd": "--|-|[^-+].*|", "popd": "--", "dirs": "-[clpv]", "hash": "-r|[^-].*"}[name]
        for word in argv[1:]:
            if not re.fullmatch(known, word, re.DOTALL):
                raise command.position.refusal(f"`{name} {_shown(word)}` is not supported", "drop it, or use `cd`")


def signal_number(word: str) -> int | None:
    if re.fullmatch("[0-9]{1,2}", word):
        return int(word) if int(word) < signal.NSIG else None
    name = word.upper().removeprefix("SIG")
    return 0 if name == "EXIT" else signal.Signals.__members__.get(f"SIG{name}")


def read_trap(argv: Sequence[str], position: Position, depth: int) -> tuple[str, Script, bool]:
    """The action of a `trap` as text and parsed, and whether it is for the shell's exit."""
    words = argv[2:] if list(argv[1:2]) == ["--"] else argv[1:]
    if not words or words[0] in ("-l", "-p"):
        raise position.refusal("listing traps is not supported", "write `trap 'COMMAND' EXIT`")
    text, *conditions = words if words[1:] else ["-", *words]
    for condition in conditions:
        if signal_number(condition) is None:
            hint = "use `trap '…' EXIT`, where `$?` is the status; with `set -e` it runs at the first failure"
            raise position.refusal(f"a trap for `{_shown(condition)}` is not supported", hint)
    try:
        script = parse("" if text == "-" else text, depth, partly_known=True)
    except Refusal as refusal:
        raise Refusal(
            refusal.code, f"in the text of `trap`: {_shown(refusal.reason, 200)}", hint=refusal.hint
        ) from None
    return text, script, 0 in map(signal_number, conditions)


def _nested_shell(argv: Sequence[str], command: SimpleCommand, state: State) -> tuple[Script, State] | None:
    words = [word for word in argv[1:4] if word not in ("--login", "--noprofile", "--norc")] + list(argv[4:])
    try:
        options, letters, operands = read_options(words, ignored="cl")
    except KeyError as error:
        if any(re.fullmatch("-[A-Za-z]*c[A-Za-z]*", word) for word in words):
            reason = f"`{argv[0]} -c` with `{_shown(error.args[0])}` is not supported"
            raise command.position.refusal(reason, "drop the option") from None
        return None
    if "c" not in letters:
        return None
    if not operands or UNKNOWN in operands[0]:
        hint = 'write the text out, and pass values after it: `sh -c \'cat "$1"\' sh "$file"`'
        raise command.position.refusal(f"the text of `{argv[0]} -c` is computed or missing", hint)
    try:
        script = parse(operands[0], command.depth)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"in the text of `{argv[0]} -c`: {refusal.reason}", hint=refusal.hint) from None
    name = operands[1] if operands[1:] else argv[0]
    child = state.new_shell(name, (UNKNOWN,) if UNKNOWN in name else tuple(operands[2:]))
    set_options(child, options)
    return script, child


def _shown(text: str, most: int = 60) -> str:
    return text.replace(UNKNOWN, "…")[:most]


def descriptor_named(operator: str, target: str) -> int | None:
    """The descriptor that a redirect copies, as in `>&2` or `>/dev/stderr`."""
    found = (_COPY if operator.endswith("&") else _NUMBERED).fullmatch(target)
    return int(found[1]) if found else _STANDARD.get(target)


def closes(operator: str, target: str) -> bool:
    return operator.endswith("&") and target == "-"
