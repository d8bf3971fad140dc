"""Brace expansion, tilde expansion and the `NAME=` of an assignment: what bash does before it reads a variable."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise

from pinfold.shell import limits
from pinfold.shell.parse.scanner import NAME, Scanner
from pinfold.shell.syntax import Parameter, Part, Text, Word

ASSIGNMENT = re.compile(rf"({NAME})(\+?)=")

_PUNCTUATION = re.compile(r"([{,}])")
_NUMBERS = re.compile(r"([-+]?[0-9]{1,18})\.\.([-+]?[0-9]{1,18})(?:\.\.[-+]?([0-9]{1,18}))?")
_LETTERS = re.compile(r"([A-Za-z])\.\.([A-Za-z])(?:\.\.[-+]?([0-9]{1,18}))?")
_TILDE = re.compile(r"^~([\w.+-]*)(?=[/:]|\Z)")
_TILDE_IN_LIST = re.compile(r"(?:^|(?<=:))~([\w.+-]*)(?=[/:]|\Z)")
_DIRECTORIES = {"": "HOME", "+": "PWD", "-": "OLDPWD"}
_OPEN, _COMMA, _CLOSE = (Text(mark, False) for mark in "{,}")


def as_arguments(word: Word, scanner: Scanner) -> list[Word]:
    """The words that one written argument stands for."""
    if word.plain:
        return [word]
    words = [word]
    if any(isinstance(part, Text) and not part.quoted and "{" in part.text for part in word.parts):
        tokens = list(_split(word.parts))
        scanner.count(len(tokens))
        words = [Word(_join(parts), word.source) for parts in _expand(tokens, scanner)]
    return [expand_tilde(word, scanner) for word in words]


def unsplit(word: Word) -> Word:
    """The word as an argument of `export`: one field, with no globs."""
    return Word(tuple(part._replace(quoted=True) for part in word.parts), word.source)


def expand_tilde(word: Word, scanner: Scanner, *, assigned: bool = False) -> Word:
    """Turn a leading `~` into `"$HOME"`; in an assignment, also one that follows the `=` or a `:`."""
    if not any(isinstance(part, Text) and not part.quoted and "~" in part.text for part in word.parts):
        return word
    parts, first = list(word.parts), word.parts[0]
    result: list[Part] = []
    if not assigned and isinstance(first, Text) and not first.quoted and (name := ASSIGNMENT.match(first.text)):
        assigned, result, parts[0] = True, [Text(name[0], False)], Text(first.text[name.end() :], False)
    for number, part in enumerate(parts):
        if isinstance(part, Text) and not part.quoted and (assigned or number == 0):
            pattern = _TILDE_IN_LIST if assigned else _TILDE
            result += _tildes(part.text, pattern, number == 0, number == len(parts) - 1, scanner)
        else:
            result.append(part)
    return Word(tuple(result), word.source)


def _tildes(text: str, pattern: re.Pattern[str], first: bool, last: bool, scanner: Scanner) -> Iterable[Part]:
    done = 0
    for tilde in pattern.finditer(text):
        if (tilde.start() == 0 and not first) or (tilde.end() == len(text) and not last):
            continue
        if tilde[1][:1].isalpha():
            raise scanner.refusal(f"`{tilde[0][:40]}` is not supported", "write the folder's path, or quote the `~`")
        if tilde[1] in _DIRECTORIES:
            scanner.count(1)
            yield Text(text[done : tilde.start()], False)
            yield Parameter(_DIRECTORIES[tilde[1]], True)
            done = tilde.end()
    yield Text(text[done:], False)


def _split(parts: Iterable[Part]) -> Iterable[Part]:
    for part in parts:
        if isinstance(part, Text) and not part.quoted:
            yield from (Text(piece, False) for piece in _PUNCTUATION.split(part.text) if piece)
        else:
            yield part


def _join(parts: list[Part]) -> tuple[Part, ...]:
    joined: list[Part] = []
    for bare, run in groupby(parts, lambda part: isinstance(part, Text) and not part.quoted):
        group = list(run)
        joined += [Text("".join(part.text for part in group if isinstance(part, Text)), False)] if bare else group
    return tuple(joined)


def _expand(tokens: list[Part], scanner: Scanner) -> list[list[Part]]:
    results: list[list[Part]] = [[]]
    groups, at = _groups(tokens), 0
    while at < len(tokens):
        choices = _choices(tokens, groups[at], scanner) if at in groups else None
        if choices is None:
            for result in results:
                result.append(tokens[at])
            scanner.count(0, len(results) * 16)  # what a token costs, in characters, whatever its length
            at += 1
            continue
        count = len(results) * len(choices)
        limits.WORDS.check(count)
        scanner.count(0, count * 16 * (len(results[0]) + len(choices[-1])))
        results = [result + choice for result in results for choice in choices]
        at = groups[at][-1] + 1
    scanner.count(len(results) - 1, sum(len(p.text) for result in results for p in result if isinstance(p, Text)))
    return results


def _groups(tokens: list[Part]) -> dict[int, list[int]]:
    """For each `{` that is closed, the places of itself, its commas and its `}`."""
    groups: dict[int, list[int]] = {}
    unclosed: list[list[int]] = []
    for at, token in enumerate(tokens):
        if token == _OPEN:
            unclosed.append([at])
        elif unclosed and token in (_COMMA, _CLOSE):
            unclosed[-1].append(at)
            if token == _CLOSE:
                marks = unclosed.pop()
                groups[marks[0]] = marks
    return groups


def _choices(tokens: list[Part], marks: list[int], scanner: Scanner) -> list[list[Part]] | None:
    if len(marks) > 2:
        with scanner.nested():
            spans = pairwise(marks)
            return [choice for start, end in spans for choice in _expand(tokens[start + 1 : end], scanner)]
    inner = tokens[marks[0] + 1]
    if marks[1] != marks[0] + 2 or not isinstance(inner, Text) or inner.quoted:
        return None
    return [[Text(item, True)] for item in _sequence(inner.text)] or None


def _sequence(text: str) -> list[str]:
    if letters := _LETTERS.fullmatch(text):
        return [chr(code) for code in _steps(ord(letters[1]), ord(letters[2]), letters[3])]
    if numbers := _NUMBERS.fullmatch(text):
        ends = numbers[1], numbers[2]
        width = max(map(len, ends)) if any(re.match("-?0[0-9]", end) for end in ends) else 0
        return [str(number).zfill(width) for number in _steps(int(ends[0]), int(ends[1]), numbers[3])]
    return []


def _steps(first: int, last: int, stride: str | None) -> range:
    direction = 1 if first <= last else -1
    steps = range(first, last + direction, direction * (int(stride or 1) or 1))
    limits.WORDS.check(len(steps))
    return steps
