"""Finds the one place that an edit means, or else the most similar text, for the hint."""

import heapq
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal, NamedTuple

from pinfold.guard.decision import Code, Refusal
from pinfold.secrets.masking import MASK, Span, masked

_LISTED_MATCHES = 20
_Form = Literal["NFC", "NFD"]
_FORMS: tuple[_Form, ...] = ("NFC", "NFD")
_Swap = tuple[int, int, str]

_WORD = re.compile(r"\w+|[^\w\s]+")
_CANDIDATES = 12
_COMPARED_CHARS = 1500
_SHOWN_CHARS = 2000
_SHOWN_LINES = 40


class Match(NamedTuple):
    start: int
    end: int
    form: _Form | None = None
    """The Unicode normal form in which the file has the text, if the caller sent another."""


def find_once(text: str, old: str, hidden: list[Span], line_break: str, path: str) -> Match:
    """Where `old` stands in `text`. It may hold a hidden span whole, or its mask, but never a part of one."""
    for form, spelling in _normal_forms(old):
        for places in _searches(text, spelling, hidden, line_break):
            found = list(islice(places, _LISTED_MATCHES + 1))
            if len(found) == 1:
                return Match(*found[0], form)
            if found:
                raise _ambiguous([text.count(line_break, 0, start) + 1 for start, _ in found], path)
    hint = nearest_text(with_lf(masked(text, hidden), line_break), with_lf(old, line_break), "`old`")
    raise Refusal(Code.NO_MATCH, f"`old` does not occur in `{path}`", hint=hint)


def with_lf(text: str, line_break: str = "\n") -> str:
    return text.replace("\r\n", "\n").replace(line_break, "\n") if "\r" in text else text


def _normal_forms(old: str) -> Iterator[tuple[_Form | None, str]]:
    yield None, old
    for form in _FORMS:
        if not unicodedata.is_normalized(form, old):
            yield form, unicodedata.normalize(form, old)


def _searches(text: str, old: str, hidden: list[Span], line_break: str) -> Iterator[Iterator[Span]]:
    """Searches from the most exact on. A CR in `old` is first matched literally; an LF matches any line ending."""
    if "\r" in old:
        yield _occurrences(text, old, [], hidden)
    old = with_lf(old, line_break)
    endings: list[_Swap] = []
    if "\r" in text and "\n" in old:
        endings = [(*found.span(), "\n") for found in re.finditer("\r\n" if line_break == "\n" else "\r\n?", text)]
    if MASK in old:
        yield _occurrences(text, old, sorted(endings + [(start, end, MASK) for start, end in hidden]), hidden)
    else:
        yield _occurrences(text, old, endings, hidden)


def _occurrences(text: str, old: str, swaps: list[_Swap], hidden: list[Span]) -> Iterator[Span]:
    """Each span of `text` that reads `old` once `swaps` are made, overlapping ones included."""
    pieces, done = [], 0
    for start, end, stand_in in swaps:
        pieces += [text[done:start], stand_in]
        done = end
    view = "".join([*pieces, text[done:]])
    position = view.find(old)
    while position >= 0:
        start, end = _original(position, swaps), _original(position + len(old), swaps)
        # A match on part of a masked credential would let the agent guess it piece by piece.
        if not any(first < edge < last for first, last in hidden for edge in (start, end)):
            yield start, end
        position = view.find(old, position + 1)


def _original(position: int, swaps: list[_Swap]) -> int:
    for start, end, stand_in in swaps:
        if position <= start:
            break
        if position < start + len(stand_in):
            return start + 1
        position += end - start - len(stand_in)
    return position


def _ambiguous(lines: list[int], path: str) -> Refusal:
    times = f"more than {_LISTED_MATCHES}" if len(lines) > _LISTED_MATCHES else len(lines)
    listed = list(dict.fromkeys(lines[:_LISTED_MATCHES]))
    where = f"line{'s' if len(listed) > 1 else ''} {', '.join(map(str, listed))}"
    hint = "add neighbouring text to `old` and `new` until only one place fits"
    return Refusal(Code.AMBIGUOUS_MATCH, f"`old` occurs {times} times in `{path}`, on {where}", hint=hint)


def nearest_text(text: str, old: str, name: str) -> str:
    """A hint that quotes the lines of `text` most like `old`."""
    wanted = (old.strip("\n") or old).split("\n")[:_SHOWN_LINES]
    lines = text.split("\n")
    goal = "\n".join(wanted)
    starts = _likely_starts(lines, wanted)
    excerpts = {start: _excerpt("\n".join(lines[start : start + len(wanted)]), goal) for start in starts}
    similarity = {start: _similarity(excerpt, goal) for start, excerpt in excerpts.items()}
    best = max(starts, key=similarity.__getitem__, default=None)
    if best is None or similarity[best] < 0.3:
        return f"nothing in the file is like it; read the file again, and copy {name} from it"
    spacing = ", which differs only in white space," if excerpts[best].split() == old.split() else ""
    return f"the nearest text{spacing} starts on line {best + 1}:\n{excerpts[best]}"


def _likely_starts(lines: list[str], wanted: list[str]) -> list[int]:
    """Each word shared with `wanted` votes for a first line, and a rare word counts for more."""
    offsets = {word: offset for offset, line in enumerate(wanted) for word in _WORD.findall(line.lower())}
    holders = defaultdict(list)
    for number, line in enumerate(lines):
        for word in offsets.keys() & _WORD.findall(line.lower()):
            holders[word].append(number)
    votes: defaultdict[int, float] = defaultdict(float)
    for word, numbers in holders.items():
        for number in numbers:
            votes[max(0, number - offsets[word])] += len(word) / len(numbers)
    by_words = heapq.nlargest(_CANDIDATES, votes, key=lambda start: (votes[start], -start))
    # A misspelt name shares no word with its line, but most of its letters.
    pieces = {wanted[0][at : at + 3] for at in range(min(len(wanted[0]), 60))}
    shared = Counter({number: sum(map(line.__contains__, pieces)) for number, line in enumerate(lines[:20_000])})
    return by_words + [number for number, _ in shared.most_common(_CANDIDATES)]


def _excerpt(passage: str, goal: str) -> str:
    """Of a very long passage, the part around the longest word that it shares with `goal`."""
    if len(passage) <= _SHOWN_CHARS:
        return passage
    words = sorted(_WORD.findall(goal[:_SHOWN_CHARS]), key=len, reverse=True)
    start = next((passage.find(word) - goal.find(word) for word in words[:50] if word in passage), 0)
    return passage[max(0, start - 40) :][: min(len(goal) + 80, _SHOWN_CHARS)]


def _similarity(excerpt: str, goal: str) -> float:
    """Mostly how much of `goal` is there, since it may be a small part of a line."""
    first, second = (" ".join(text.lower().split())[:_COMPARED_CHARS] for text in (excerpt, goal))
    matcher = SequenceMatcher(None, first, second, autojunk=len(second) > 400)
    found = sum(block.size for block in matcher.get_matching_blocks() if block.size > 1)
    return (found / max(1, len(second)) + matcher.ratio()) / 2
