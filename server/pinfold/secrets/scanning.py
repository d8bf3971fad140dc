"""Finding credentials in files and git objects, in constant memory, and deciding whether new versions add one."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from pinfold.encoding import Encoding, detect
from pinfold.guard.changes import Entry, Kind, Version
from pinfold.guard.decision import Code, Decision, Effect, allow, deny
from pinfold.guard.globs import PathSet
from pinfold.secrets.masking import CONTEXT, MASK, masked_write
from pinfold.secrets.patterns import Search
from pinfold.store.blobs import open_source, read_source

if TYPE_CHECKING:
    from pinfold.git.view import GitView


@dataclass
class Scan:
    """What one version of a file holds."""

    credentials: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Each one's kind and first line."""
    masks: int = 0


def has_findings(scans: Mapping[str, Scan]) -> bool:
    return any(found.credentials or found.masks for found in scans.values())


def decide_additions(
    before: Mapping[str, Scan],
    after: Mapping[str, Scan],
    exempt: PathSet,
    held_elsewhere: Callable[[str], Set[str]] = lambda path: frozenset(),
    *,
    act: str = "add",
    place: str = "",
) -> Decision:
    """The files are taken together, so a credential may move between them; but not out of an exempt one."""
    held = {value for path, found in before.items() if not exempt.match(path) for value in found.credentials}
    kept = {value for found in after.values() for value in found.credentials}
    lost_any = any(found.credentials.keys() - kept for found in before.values())
    for path, found in after.items():
        old = before[path]
        if found.masks > old.masks and (lost_any or old.credentials.keys() - found.credentials.keys()):
            return masked_write(path).decision()
        added = set() if exempt.match(path) else found.credentials.keys() - held
        if added and (added := added - held_elsewhere(path)):
            what, line = next(where for value, where in found.credentials.items() if value in added)
            reason = f"this would {act} a credential ({what}): line {line} of `{path}`{place}"
            hint = "read it from the environment instead; if it is a made-up one, the owner can exempt the file"
            return deny(Effect.OBSERVE, Code.SECRET_CONTENT, reason, "paths.allow_credentials", hint)
    return allow(Effect.OBSERVE)


_CHUNK = 2**20
_NOTHING = Scan()


def scan_entry(entry: Entry | None, search: Search) -> Scan:
    source = entry and (entry.target.encode(errors="replace") if entry.kind is Kind.SYMLINK else entry.source)
    if not (entry and source):
        return _NOTHING
    if entry.size < _CHUNK and len(content := read_source(source, _CHUNK)) < _CHUNK:
        # Most files are short, plain ASCII and clean, and thousands may come at once.
        if content.isascii() and b"\0" not in content and not (search(text := content.decode()) or MASK in text):
            return _NOTHING
        source = content
    with open_source(source) as file:
        return scan(file, search)


def scan(file: BinaryIO, search: Search) -> Scan:
    """Binary files are searched too, as if they were UTF-8."""
    result, chunk = Scan(), file.read(_CHUNK)
    encoding = detect(chunk, len(chunk)) or Encoding()
    decoder = codecs.getincrementaldecoder(encoding.codec)("replace")
    text, start, lines_before = "", 0, 0
    while chunk:
        text += decoder.decode(chunk)
        chunk = file.read(_CHUNK)
        # What starts near the end is left to the next round, which sees it whole.
        end = len(text) - CONTEXT if chunk else len(text)
        line, counted = lines_before + 1, 0
        for finding in sorted(finding for finding in search(text) if start <= finding.start < end):
            line, counted = line + text.count("\n", counted, finding.start), finding.start
            result.credentials.setdefault(finding.value, (finding.what, line))
        result.masks += text.count(MASK, start, end + len(MASK) - 1)
        if chunk:
            lines_before += text.count("\n", 0, end - CONTEXT)
            text, start = text[end - CONTEXT :], CONTEXT
    return result


_BATCH_BYTES = 2**25
_LARGEST_OBJECT = 2**28
_MOST_REVISIONS = 200


class ObjectScans:
    def __init__(self, view: "GitView", search: Search) -> None:
        self._view, self._search = view, search
        self._scans: dict[str, Scan] = {}

    def load(self, objects: Iterable[str]) -> None:
        """Scan many objects with few processes."""
        wanted = [name for name in dict.fromkeys(objects) if name not in self._scans]
        self._scans |= {name: Scan() for name in wanted}
        for batch in self._batches(wanted) if wanted else ():
            for name, content in self._view.read_blobs(batch).items():
                self._scans[name] = scan(io.BytesIO(content), self._search)

    def of(self, name: str) -> Scan:
        self.load([name])
        return self._scans[name]

    def by_path(self, versions: dict[str, Version | None]) -> dict[str, Scan]:
        self.load(version.blob for version in versions.values() if version)
        return {path: self._scans[version.blob] if version else Scan() for path, version in versions.items()}

    def held_in_history(self, path: str, tips: Iterable[str]) -> set[str]:
        """The credentials that the latest revisions of `path` hold, in the commits that `tips` reach."""
        if not (stdin := "".join(f"{tip}\n" for tip in tips)):
            return set()
        walk = ("rev-list", "--ignore-missing", "--full-history", f"--max-count={_MOST_REVISIONS}", "--objects")
        listed = self._view.run(*walk, "--no-object-names", "--stdin", "--", f":(literal){path}", stdin=stdin)
        self.load(objects := listed.decode().split())
        return {value for name in objects for value in self._scans[name].credentials}

    def _batches(self, objects: list[str]) -> Iterator[list[str]]:
        """A submodule's commit is missing here, and so is what a partial clone has not fetched."""
        rows = self._view.run("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in objects))
        batch: list[str] = []
        total = 0
        for name, *details in map(str.split, rows.decode().splitlines()):
            if len(details) == 2 and (size := int(details[1])) <= _LARGEST_OBJECT:
                if total + size > _BATCH_BYTES:
                    yield batch
                    batch, total = [], 0
                batch.append(name)
                total += size
        yield batch
