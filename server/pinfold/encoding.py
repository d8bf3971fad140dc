"""How a file's bytes become text, and the same bytes again."""

import codecs
import re
from functools import cache
from typing import NamedTuple

from pinfold.guard.decision import Code, Refusal

HEAD_BYTES = 2**16
"""The encoding is detected from this much of a file, so that a read and an edit agree on it."""

_BINARY_PROBE = 8000  # as in git
_WESTERN = "cp1252"
_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROLS = bytes([*range(7), *range(14, 26), *range(28, 32)])
_DECLARATION = re.compile(rb"(?i)(?:coding|charset)\s*[:=]?\s*[\"']?([a-z][\w.-]{2,20})")
_SINGLE_BYTE = re.compile(r"iso8859-\d+|cp125\d|cp(?:437|8[5-7]\d)|koi8-\w|mac-\w+|tis-620")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Encoding(NamedTuple):
    """Decodes to *raw* text, in which an invalid byte becomes a lone surrogate (surrogateescape)."""

    codec: str = "utf-8"
    bom: bytes = b""
    legacy: str = _WESTERN
    """The 8-bit encoding in which such invalid bytes are shown."""
    line_break: str = "\n"
    """The character that ends a line: CR only in a file that has no LF."""

    @property
    def errors(self) -> str:
        return "surrogatepass" if _width(self.codec) > 1 else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.codec, self.errors)

    def encode(self, raw: str) -> bytes:
        return self.bom + raw.encode(self.codec, self.errors)

    def show(self, raw: str) -> str:
        """What a reader sees: one real character for each of `raw`."""
        if is_unicode(raw):
            return raw
        if _width(self.codec) > 1:
            return _SURROGATE.sub("\ufffd", raw)
        return raw.translate(escaped_byte_characters(self.legacy))


_USUAL = Encoding()


def detect(head: bytes, size: int) -> Encoding | None:
    """The encoding of a file of `size` bytes that starts with `head`, or None if it is binary."""
    head = head[:HEAD_BYTES]
    if head.isascii() and b"\n" in head and b"\0" not in head:
        return _USUAL
    bom, codec = next(((bom, codec) for bom, codec in _BOMS if head.startswith(bom)), (b"", "utf-8"))
    if not bom and b"\0" in head[:_BINARY_PROBE]:
        codec = _utf16_without_bom(head[:_BINARY_PROBE]) or codec
    if size % _width(codec):
        return None
    try:
        raw = codecs.getincrementaldecoder(codec)(Encoding(codec).errors).decode(head[len(bom) :], len(head) == size)
    except UnicodeDecodeError:
        return None
    if "\0" in raw[:_BINARY_PROBE]:
        return None
    legacy = _WESTERN
    if codec == "utf-8" and not is_unicode(raw):
        if len(head.translate(None, _CONTROLS)) < 0.95 * len(head):
            return None
        legacy = _declared_single_byte(head) or _WESTERN
        codec = legacy if not bom and is_mostly_legacy(raw) else codec
    return Encoding(codec, bom, legacy, "\r" if "\n" not in raw and "\r" in raw[: HEAD_BYTES - 1] else "\n")


def readable(data: bytes) -> str | None:
    """The text that `read_file` shows for these bytes, or None if they are binary."""
    encoding = detect(data, len(data))
    try:
        return encoding.show(encoding.decode(data)) if encoding else None
    except UnicodeDecodeError:
        return None


def not_text(path: str, size: int) -> Refusal:
    hint = "it has NUL bytes, or others that no text has; inspect it with a command such as `file` or `xxd`"
    return Refusal(Code.NOT_TEXT, f"`{path}` is a binary file of {size} bytes", hint=hint)


def is_unicode(text: str) -> bool:
    """Whether `text` is free of lone surrogates."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def is_mostly_legacy(raw: str) -> bool:
    """Whether text decoded as UTF-8 has more invalid bytes than characters beyond ASCII."""
    plain = len(raw.encode("ascii", "ignore"))
    valid = len(raw.encode("utf-8", "ignore").decode())
    return len(raw) - valid > valid - plain


@cache
def escaped_byte_characters(codec: str) -> dict[int, str]:
    """The character shown for each invalid byte's surrogate. One that `codec` doesn't define is read as Latin-1."""
    return {0xDC00 + byte: bytes([byte]).decode(codec, "ignore") or chr(byte) for byte in range(0x80, 0x100)}


def _width(codec: str) -> int:
    return {"utf-16": 2, "utf-32": 4}.get(codec[:6], 1)


def _utf16_without_bom(probe: bytes) -> str | None:
    """Without a BOM, UTF-16 shows in text that is mostly ASCII: every other byte is zero."""
    for codec, low, high in (("utf-16-le", probe[::2], probe[1::2]), ("utf-16-be", probe[1::2], probe[::2])):
        printable = len(low.translate(None, _CONTROLS))
        if len(low) > 1 and high.count(0) >= 0.7 * len(high) and printable >= 0.98 * len(low):
            return codec
    return None


def declared(data: bytes) -> str | None:
    """The encoding that a file names, if its bytes are valid in it."""
    codec = _named_in(data)
    try:
        data.decode(codec)
    except (LookupError, ValueError):
        return None
    return codec


def _named_in(head: bytes) -> str:
    """The encoding that the file names, as Python, XML, HTML and CSS let it."""
    found = _DECLARATION.search(head[:1024])
    try:
        return codecs.lookup(found[1].decode()).name if found else ""
    except LookupError:
        return ""


def _declared_single_byte(head: bytes) -> str | None:
    codec = _named_in(head)
    # Files that declare Latin-1 are usually cp1252.
    return codec if _SINGLE_BYTE.fullmatch(codec) and codec not in ("iso8859-1", "cp864", "cp875") else None
