"""Scratch is neither judged nor reviewed. But what git doesn't ignore there may be somebody's work, so it is saved."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from pinfold.guard.changes import Change, Entry, Kind, is_git_data
from pinfold.guard.judge import Judgement, Rescue
from pinfold.guard.paths import PathRules
from pinfold.store.blobs import digest_of

_SHARE_OF_UNDO = 8
"""A build that is not ignored may take this fraction of the budget, and so can't push out all earlier changes."""
_MOST_NAMED = 20
_WITH_CONTENT = (Kind.FILE, Kind.SYMLINK)
# Every run of a test suite or a linter rewrites these, and no person does.
_WRITTEN_BY_TOOLS = (".pyc", ".tsbuildinfo", "/.coverage", "/.eslintcache")


def rescue(judgement: Judgement, paths: PathRules) -> Rescue:
    """Takes the smallest files first. It refuses nothing: what doesn't fit is only named."""
    kept, saved, ignored = judgement.kept, judgement.saved, judgement.ignored
    known = {change.path for change in saved}
    by_top = _by_top((change for change in kept if change.path not in known and _may_be_work(change)), paths)
    if not by_top:
        return Rescue()
    # One question settles a whole cache. Without a final `/`, or `build/*` would match it despite `!build/keep`.
    tops = by_top.keys() - ignored(list(by_top))
    inner = ignored([change.path for top in tops for change in by_top[top] if change.path != top])
    at_risk = [change for top in tops for change in by_top[top] if change.path not in inner]

    budget = paths.policy.limits.undo_bytes
    room = min(budget // _SHARE_OF_UNDO, budget - sum(map(_size, saved)))
    files, unsaved = {}, {change.path for change in at_risk}
    for change in sorted(at_risk, key=_size):
        if _size(change) > room:
            break
        with suppress(OSError):
            before, after = _digested(change.before), _digested(change.after)
            unsaved.remove(change.path)
            if before != after:
                room -= _size(change)
                files[change.path] = Change(change.path, before, after and replace(after, source=None))

    def names(chosen: Iterable[str]) -> list[str]:
        wanted = set(chosen)
        groups = {top: [change.path for change in by_top[top] if change.path in wanted] for top in tops}
        return sorted(it for top, own in groups.items() for it in (own if len(own) <= _MOST_NAMED else [f"{top}/"]))

    above = {path[:end] for path in files for end, char in enumerate(path) if char == "/"} - known
    holders = [replace(it, after=_digested(it.after)) for it in kept if it.path in above and it.before != it.after]
    return Rescue([*holders, *files.values()], names(files), names(unsaved))


def _may_be_work(change: Change) -> bool:
    if not change.before or change.before.kind not in _WITH_CONTENT:
        return False
    return not (is_git_data(change.path) or f"/{change.path}".endswith(_WRITTEN_BY_TOOLS))


def _by_top(changes: Iterable[Change], paths: PathRules) -> dict[str, list[Change]]:
    by_top, top = defaultdict(list), None
    for change in changes:
        if not (top and change.path.startswith(f"{top}/")):  # they are sorted, which spares most of the matching
            top = paths.scratch_top(change.path)
        if top:
            by_top[top].append(change)
    return by_top


def _size(change: Change) -> int:
    return change.before.size if change.before else 0


def _digested(entry: Entry | None) -> Entry | None:
    if entry and entry.kind is Kind.FILE and not entry.digest:
        if entry.source is None:
            raise FileNotFoundError
        return replace(entry, digest=digest_of(entry.source))
    return entry
