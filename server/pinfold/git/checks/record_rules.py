"""Index entries and commits are judged by path, like files."""

from collections.abc import Iterator, Mapping

from pinfold.guard.changes import SUBMODULE_MODE, SYMLINK_MODE, Change, Entry, Kind, Recorded
from pinfold.guard.decision import Code
from pinfold.guard.faults import Fault, symlink_fault, write_fault
from pinfold.guard.globs import fold
from pinfold.guard.paths import PathRules

_ADVICE = "stage only the paths that you may write, by name"


def record_faults(
    paths: PathRules, recorded: list[Recorded], forbidden: Mapping[str, Fault], excused: frozenset[str]
) -> Iterator[Fault]:
    for path, is_link in dict.fromkeys((entry.path, _stands_for_a_directory(entry)) for entry in recorded):
        fault = _outside_root(path) or write_fault(paths, path) or forbidden.get(path)
        if not (fault := fault or (symlink_fault(paths, path) if is_link else None)):
            continue
        excusable = fault.excusable and ".git" not in fold(path).split("/")
        if not (excusable and path in excused):
            saying = f"{fault.saying}, and was changed in git's index or history"
            yield fault._replace(saying=saying, hint=f"{_ADVICE}; {fault.hint}", excusable=excusable)


def as_changes(recorded: list[Recorded]) -> list[Change]:
    """What a checkout of these entries would make."""
    made: dict[str, Kind] = {}
    for entry in recorded:
        if entry.after:
            made[entry.path] = Kind.SYMLINK if _stands_for_a_directory(entry) else Kind.FILE
            directory = entry.path
            while (directory := directory.rpartition("/")[0]) and directory not in made:
                made[directory] = Kind.DIRECTORY
    return [Change(path, None, Entry(kind)) for path, kind in made.items()]


def _stands_for_a_directory(entry: Recorded) -> bool:
    return entry.after is not None and entry.after.mode in (SYMLINK_MODE, SUBMODULE_MODE)


def _outside_root(path: str) -> Fault | None:
    if {"", ".", ".."}.isdisjoint(path.split("/")):
        return None
    return Fault(path, Code.OUTSIDE_ROOT, "is outside the repo", "the root contains every call", "stay inside the root")
