"""Works out what a patch makes of its files, in memory. A hunk applies only where there is no doubt of its place."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from pinfold.guard.decision import Code, Refusal
from pinfold.secrets.masking import MASK, Finder, masked, masked_write
from pinfold.tools.patch.parser import FilePatch, Hunk
from pinfold.tools.text.edits import Document, Edit, unmasked
from pinfold.tools.text.matching import nearest_text

_LISTED_MATCHES = 20


class File(NamedTuple):
    data: bytes
    mode: int


class Files(NamedTuple):
    """The files as a patch's caller reaches them."""

    read: Callable[[str], File | None]
    mask: Callable[[str], Finder]
    missing: Callable[[str], Refusal]
    new_mode: int


Outcome = dict[str, tuple[File | None, File | None]]
"""Each path that differs, before and after."""


def resolved(patch: list[FilePatch], resolve: Callable[[str], str], is_link: Callable[[str], bool]) -> list[FilePatch]:
    for file in patch:
        # Resolving would turn this into the removal of the link's target.
        if file.old and file.old != file.new and not file.is_copy and is_link(file.old):
            reason = f"`{file.old}` is a symlink, and apply_patch deletes and moves only files"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="use `rm` or `mv`, with run_shell")
        # Where the volume ignores case, both names resolve to the old one, and nothing would move.
        old, new = file.old or "", file.new or ""
        if old != new and old.casefold() == new.casefold() and resolve(old) == resolve(new):
            reason = f"`{old}` and `{new}` are one file on this volume, and apply_patch can't change a name's case"
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="use `git mv`, with run_shell")
    return [replace(file, old=file.old and resolve(file.old), new=file.new and resolve(file.new)) for file in patch]


def apply(patch: list[FilePatch], files: Files) -> Outcome:
    paths = dict.fromkeys(path for file in patch for path in (file.old, file.new) if path is not None)
    before = {path: files.read(path) for path in paths}
    after = dict(before)
    for file in patch:
        _apply_to(after, file, before, files)
    for path in filter(after.get, after):
        parent = path
        while parent := parent.rpartition("/")[0]:
            if after.get(parent):
                raise Refusal(Code.CONFLICT, f"the patch makes `{parent}` both a file and a folder")
    return {path: (before[path], after[path]) for path in paths if before[path] != after[path]}


def summary(outcome: Outcome, root: str = "") -> str:
    lines = [
        f"{'changed' if old and new else 'created' if new else 'deleted'} `{path.removeprefix(root)}`"
        for path, (old, new) in outcome.items()
    ]
    more = [f"and {len(lines) - 100:,} more"] if len(lines) > 100 else []
    return "\n".join(lines[:100] + more) or "the files are already like that"


def _apply_to(tree: dict[str, File | None], file: FilePatch, first: dict[str, File | None], files: Files) -> None:
    old, new = file.old, file.new
    if old and old == new and not tree[old] and [(hunk.start, hunk.old) for hunk in file.hunks] == [(0, [])]:
        old = None  # as `diff -N` writes a new file
    if new and new != old and tree[new]:
        hint = "update it instead, or delete it earlier in the same patch"
        raise Refusal(Code.CONFLICT, f"`{new}` already exists", hint=hint)
    if old is None:
        result = _created(file, first.get(new or ""), files)
    elif current := (first if file.is_copy else tree)[old]:
        data = patched(current.data, file.hunks, old, files.mask(old)) if file.hunks else current.data
        if new is None and file.hunks and Document(data, old).text:
            reason = f"`{old}` has lines that the patch, which deletes it, does not show"
            raise Refusal(Code.NO_MATCH, reason, hint="read the file again")
        result = current._replace(data=data)
        tree[old] = tree[old] if file.is_copy else None
    else:
        raise files.missing(old)
    if new:
        mode = result.mode & 0o777
        if file.executable is not None:
            mode = mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111
        tree[new] = result._replace(mode=mode)


def _created(file: FilePatch, replaced: File | None, files: Files) -> File:
    text = "".join(f"{text}\n" for hunk in file.hunks for _, text in hunk.lines)
    if file.hunks and file.hunks[-1].final_newline is False:
        text = text.removesuffix("\n")
    if not replaced:
        return File(text.encode(errors="surrogateescape"), files.new_mode)
    try:  # deleted and added again, which is how this format rewrites a file
        document = Document(replaced.data, file.new or "")
    except Refusal:
        return replaced._replace(data=text.encode(errors="surrogateescape"))
    if MASK in text and files.mask(document.path)(document.text):
        raise masked_write(document.path)
    return replaced._replace(data=document.replaced(0, len(document.text), text))


def patched(data: bytes, hunks: list[Hunk], path: str, mask: Finder) -> bytes:
    document = Document(data, path)
    lines = _Lines(document, mask)
    if document.encoding.bom:
        hunks = [replace(it, lines=[(mark, text.removeprefix("\ufeff")) for mark, text in it.lines]) for it in hunks]
    edits: list[Edit] = []
    cursor = drift = 0
    for number, hunk in enumerate(hunks):
        name = f"hunk {number + 1} of {len(hunks)}"
        try:
            at = lines.place(hunk, name, cursor, drift, hunks[number:])
        except Refusal:
            # A blank line between two hunks reads as context.
            if hunk.lines[-1:] != [(" ", "")] or not any(hunk.old):
                raise
            hunk = replace(hunk, lines=hunk.lines[:-1])
            at = lines.place(hunk, name, cursor, drift, hunks[number:])
        cursor, drift = at + len(hunk.old), drift if hunk.start is None else at - hunk.start
        edits += lines.edits(hunk, at)
    edits.sort(key=lambda edit: (edit.start, edit.end))
    if any(earlier.end > later.start for earlier, later in pairwise(edits)):
        raise Refusal(Code.INVALID_ARGUMENTS, f"two hunks change the same lines of `{path}`", hint="join them")
    return document.edited(edits)


def _loosely(line: str) -> str:
    return unicodedata.normalize("NFC", line.rstrip())


def _exactly(line: str) -> str:
    return line.removesuffix("\r")


class _Lines:
    """A file's lines. Only whole lines match, so no hunk can probe a part of a masked credential."""

    def __init__(self, document: Document, mask: Finder) -> None:
        self._text, self._path, self._break = document.text, document.path, document.encoding.line_break
        self._hidden = mask(self._text)
        self._real = self._split(self._text)
        self._shown = self._split(masked(self._text, self._hidden))
        self._offsets = [min(at, len(self._text)) for at in accumulate((len(it) + 1 for it in self._real), initial=0)]
        self._indexes: dict[Callable[[str], str], dict[str, set[int]]] = {}

    def place(self, hunk: Hunk, name: str, cursor: int, drift: int, remaining: list[Hunk]) -> int:
        """How many lines precede `hunk`. `cursor` and `drift` say where the one before it ended, and how far off."""
        anchored = self._anchored(hunk.anchors, cursor) or self._anchored(hunk.anchors, 0)
        if not hunk.old:
            return self._place_without_context(hunk, name, drift, anchored)
        found = self._matches(hunk.old, _exactly) or self._matches(hunk.old, _loosely)
        if anchored:
            found = sorted({at for line in anchored for at in [at for at in found if at + len(hunk.old) > line][:1]})
        if not found:
            hint = nearest_text("\n".join(map(_exactly, self._shown)), "\n".join(map(_exactly, hunk.old)), "the lines")
            where = f" after `{hunk.anchors[-1][:60]}`" if anchored else ""
            raise Refusal(Code.NO_MATCH, f"{name} does not match `{self._path}`{where}", hint=hint)
        stated = [len(self._real) - len(hunk.old)] if hunk.at_end else []
        stated += [] if hunk.start is None else [hunk.start + drift, hunk.start]
        if fitting := [at for at in stated if at in found]:
            return fitting[0]
        found = [at for at in found if at >= cursor] or found
        # As many equal hunks as there are places take them in order.
        if len(found) == 1 or len(found) == sum(other.old == hunk.old for other in remaining):
            return found[0]
        raise self._ambiguous(name, found)

    def edits(self, hunk: Hunk, at: int) -> Iterator[Edit]:
        """One for each run of removed and added lines, so that context keeps its bytes."""
        for is_context, group in groupby(hunk.lines, lambda line: line[0] == " "):
            run = Hunk(list(group))
            if not is_context:
                yield self._edit(at, run.old, [text for mark, text in run.lines if mark == "+"], hunk.final_newline)
            at += len(run.old)

    def _edit(self, at: int, old: list[str], new: list[str], final_newline: bool | None) -> Edit:
        start, end = self._offsets[at], self._offsets[at + len(old)]
        only_endings = old != new and list(map(_exactly, old)) == list(map(_exactly, new))
        text = "".join(f"{line if only_endings else _exactly(line)}\n" for line in new)
        covered = [self._text[first:last] for first, last in self._hidden if start <= first and last <= end]
        if covered and MASK in text:
            text = unmasked("\n".join(map(_exactly, old)), text, covered, self._path)
        if end == len(self._text):
            is_unfinished = bool(self._text) and not self._text.endswith(self._break)
            if final_newline is False or (is_unfinished and not final_newline):
                text = text.removesuffix("\n")
            text = f"\n{text}" if is_unfinished and not old else text
        return Edit(start, end, text, only_endings)

    def _place_without_context(self, hunk: Hunk, name: str, drift: int, anchored: list[int]) -> int:
        if hunk.start is not None and 0 <= hunk.start + drift <= len(self._real):
            return hunk.start + drift
        if hunk.at_end or (hunk.start is None and not hunk.anchors):
            return len(self._real)
        if len(anchored) > 1:
            raise self._ambiguous(name, anchored)
        if not anchored:
            reason = f"{name} has no context, and `{self._path}` has no line that its `@@` names"
            raise Refusal(Code.NO_MATCH, reason, hint="give it the lines around it")
        return anchored[0] + 1

    def _matches(self, wanted: list[str], key: Callable[[str], str]) -> list[int]:
        if key not in self._indexes:
            self._indexes[key] = {}
            for number, spellings in enumerate(zip(self._real, self._shown, strict=True)):
                for line in spellings:
                    self._indexes[key].setdefault(key(line), set()).add(number)
        places = [self._indexes[key].get(key(line), set()) for line in wanted]
        rarest = min(range(len(places)), key=lambda offset: len(places[offset]))
        starts = (number - rarest for number in places[rarest])
        return sorted(at for at in starts if all(at + offset in place for offset, place in enumerate(places)))

    def _anchored(self, anchors: list[str], cursor: int) -> list[int]:
        """Each line that the last anchor can mean."""
        found: list[int] = []
        for depth, anchor in enumerate(anchors):
            holders = [at for at in range(cursor, len(self._shown)) if anchor in self._shown[at]]
            holders = [at for at in holders if self._shown[at].strip() == anchor] or holders
            inner = {at for outer in found[:_LISTED_MATCHES] for at in [at for at in holders if at > outer][:1]}
            found = sorted(inner) if depth else holders
        return found

    def _split(self, text: str) -> list[str]:
        return text.removesuffix(self._break).split(self._break) if text else []

    def _ambiguous(self, name: str, found: list[int]) -> Refusal:
        lines = ", ".join(str(at + 1) for at in found[:_LISTED_MATCHES])
        reason = f"{name} fits {len(found):,} places in `{self._path}`, on lines {lines}"
        return Refusal(Code.AMBIGUOUS_MATCH, reason, hint="add lines of context until only one place fits")
