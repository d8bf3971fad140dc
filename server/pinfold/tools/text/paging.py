"""One page of a file, read in constant memory."""

import codecs
import os
from collections.abc import Iterator
from typing import NamedTuple

from pinfold.encoding import HEAD_BYTES, Encoding, detect, not_text
from pinfold.guard.decision import Code, Refusal
from pinfold.secrets.masking import CONTEXT, Finder, Span, find_nothing, masked

PAGE_BYTES = 38_000
_CLOSING_ROOM = 120
_CHUNK = 2**18


class Page(NamedTuple):
    text: str
    next: dict[str, int] | None = None


class Bounds(NamedTuple):
    start_line: int = 1
    start_char: int = 0
    """Characters to skip in that line, counted in the unmasked text."""
    max_lines: int | None = None
    max_chars: int = 30_000


def lines_left(page_lines: int | None, for_notes: int) -> int | None:
    """What `--page-lines` leaves for a result's content."""
    return None if page_lines is None else max(page_lines - for_notes, 1)


def has_more_lines(text: str, most: int | None) -> bool:
    return most is not None and text.removesuffix("\n").count("\n") >= most


def read_page(descriptor: int, path: str, bounds: Bounds, mask: Finder = find_nothing) -> Page:
    size = os.fstat(descriptor).st_size
    head = os.pread(descriptor, HEAD_BYTES, 0)
    if not (encoding := detect(head, size)):
        raise not_text(path, size)
    try:
        return page_of(_chunks(descriptor, head, encoding), path, bounds, mask, encoding.line_break)
    except UnicodeDecodeError:
        raise not_text(path, size) from None


def page_of(chunks: Iterator[str], path: str, bounds: Bounds, mask: Finder, line_break: str = "\n") -> Page:
    """A page of any text that comes in pieces. Unless it is the last, its closing line says how to go on."""
    start_line, start_char, max_chars = bounds.start_line, bounds.start_char, min(bounds.max_chars, PAGE_BYTES)
    window = _Window(chunks, line_break)
    window.skip_lines(start_line, path)
    window.skip_characters(start_char, start_line, path)
    # Credentials are looked for well beyond the page, so that no choice of its edges shows a part of one.
    window.fill(max_chars + CONTEXT)
    text, start = window.text[: window.position + max_chars + CONTEXT], window.position
    hidden = mask(text)
    end = _after_lines(text, start, bounds.max_lines, line_break)
    if end == len(text) and _fitting_end(text, hidden, start, end, max_chars, PAGE_BYTES) == end:
        return Page(masked(text, hidden, start))
    fitting = _fitting_end(text, hidden, start, end, max_chars - _CLOSING_ROOM, PAGE_BYTES - _CLOSING_ROOM)
    end = text.rfind(line_break, start, fitting) + 1 or fitting
    body = masked(text, hidden, start, end)
    if lines := text.count(line_break, start, end):
        line = start_line + lines
        closing = f"[lines {start_line}-{line - 1} shown; go on with start_line={line}]"
        return Page(body + closing, {"start_line": line})
    offset = start_char + end - start
    closing = f"\n[the line is cut here; go on with start_line={start_line}, start_char={offset}]"
    return Page(body + closing, {"start_line": start_line, "start_char": offset})


class _Window:
    """A position in a long text, and what lies near it."""

    def __init__(self, chunks: Iterator[str], line_break: str) -> None:
        self._chunks, self._line_break = chunks, line_break
        self.text, self.position = "", 0

    def fill(self, ahead: int) -> bool:
        """Read on until `ahead` characters follow the position, and say whether any do."""
        dropped = max(0, self.position - CONTEXT)
        self.text, self.position = self.text[dropped:], self.position - dropped
        while len(self.text) - self.position < ahead and (chunk := next(self._chunks, None)) is not None:
            self.text += chunk
        return self.position < len(self.text)

    def skip_lines(self, start_line: int, path: str) -> None:
        line = 1
        while line < start_line and self.fill(1):
            here = min(self.text.count(self._line_break, self.position), start_line - line)
            line += here
            reached = line == start_line
            self.position = _after_lines(self.text, self.position, here if reached else None, self._line_break)
        if start_line > 1 and not self.fill(1):
            count = line if self.text and not self.text.endswith(self._line_break) else line - 1
            reason = f"`start_line` is {start_line}, but `{path}` has {count} line{'' if count == 1 else 's'}"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint=f"start at line {max(1, count)} or before")

    def skip_characters(self, start_char: int, line: int, path: str) -> None:
        left = start_char
        while left and self.fill(1) and self.text[self.position] != self._line_break:
            piece = self.text[self.position : self.position + left].partition(self._line_break)[0]
            self.position += len(piece)
            left -= len(piece)
        if left:
            reason = f"`start_char` is {start_char}, but line {line} of `{path}` has {start_char - left} characters"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="count from 0, within the line")


def _chunks(descriptor: int, head: bytes, encoding: Encoding) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding.codec)(encoding.errors)
    yield encoding.show(decoder.decode(head[len(encoding.bom) :]))
    offset = len(head)
    while offset >= HEAD_BYTES and (data := os.pread(descriptor, _CHUNK, offset)):
        offset += len(data)
        yield encoding.show(decoder.decode(data))
    yield encoding.show(decoder.decode(b"", final=True))


def _after_lines(text: str, position: int, count: int | None, line_break: str) -> int:
    if count is None:
        return len(text)
    for _ in range(count):
        position = text.find(line_break, position) + 1
        if not position:
            return len(text)
    return position


def _fitting_end(text: str, hidden: list[Span], start: int, end: int, max_chars: int, max_bytes: int) -> int:
    """How far a page from `start` can reach. It ends inside no hidden span, and a mask may outgrow what it hides."""
    end = min(end, start + max_chars)
    end = next((last for first, last in hidden if first < end < last), end)
    while True:
        body = masked(text, hidden, start, end)
        excess = max(len(body) / max_chars, len(body.encode()) / max_bytes)
        if excess <= 1:
            return end
        end = start + int((end - start) / excess)
        end = next((first for first, last in hidden if start < first < end < last), end)
