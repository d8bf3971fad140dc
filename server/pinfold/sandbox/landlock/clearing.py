"""A head start for `rm -rf`: the server removes the directories that it names, just before it starts.

Each entry gets the checks and the log that it would get if `rm` asked the broker, but nobody waits for an answer. A
directory goes by one rename if all in it may go, and otherwise entry by entry. At the first thing that is refused or
unusual the server stops. `rm` then does the rest, and reports what it can't.
"""

import errno
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, takewhile
from typing import NamedTuple

from pinfold.guard.paths import is_beneath
from pinfold.sandbox.cell import Program
from pinfold.sandbox.in_place.files import directory_of, status_in
from pinfold.sandbox.landlock.broker import fail, real_path
from pinfold.sandbox.landlock.places import Place, beneath, is_pinned, opened
from pinfold.sandbox.landlock.writes import Writes

_RM = ("/usr/bin/rm", "/bin/rm")
_OPTION = re.compile(r"-[rRf]+|--recursive|--force")
_DEEPEST = 100
"""Each level holds a descriptor and a frame, which must not run out in the middle of a removal."""


class Clearing(NamedTuple):
    writes: Writes
    private: Sequence[str]
    """Where the program writes by itself."""
    is_stopped: Callable[[], bool]

    def ahead_of(self, program: Program) -> None:
        with suppress(OSError):
            for operand in doomed(program.argv) if program.path in _RM else ():
                real = os.path.normpath(os.path.join(program.cwd, operand))
                if os.path.lexists(real):
                    self._clear(real, os.path.realpath(program.cwd))

    def _clear(self, real: str, cwd: str) -> None:
        ledger = self.writes.ledger
        path = ledger.tree.relative(real)
        if not path or is_beneath(real, *self.private) or any(is_beneath(it, real) for it in (cwd, *self.private)):
            raise fail(errno.EBUSY)
        # Through no symlink, which `rm` may have removed by then as an earlier operand.
        with directory_of(real) as (above, name):
            top = ledger.place(above, name, status_in(above, name), path)
            if not (top.is_directory or top.is_file):
                raise fail(errno.ELOOP)
            if top.is_directory and not self._take_whole(top):
                self._empty(top)

    def _take_whole(self, top: Place) -> bool:
        ledger, permits, vetted = self.writes.ledger, self.writes.permits, dict[str, bool | None]()
        for place in chain([top], beneath(top)):
            self._require_usual(place)
            path, is_directory = place.path, place.is_directory
            if ledger.has(path) or not permits.may_change(place):
                return False
            is_scratch = permits.scratch_top(path, is_directory) is not None
            is_logged = permits.is_logged(path, is_directory, goes=True)
            if (is_logged or is_directory) and is_pinned(place):
                return False
            vetted[path + "/" * is_directory] = is_scratch if is_logged else None
        with ledger.turn(moves=True):
            self._require_in_place(top)
            return ledger.take_tree(top, vetted)

    def _empty(self, top: Place) -> None:
        ledger = self.writes.ledger
        self._require_usual(top)
        with opened(top.directory, top.name) as directory:
            for name in os.listdir(directory):
                place = Place(directory, name, status_in(directory, name), f"{top.path}/{name}")
                if place.is_directory:
                    self._empty(place)
                with ledger.turn():
                    self._require_in_place(place)
                    if status := status_in(directory, name):
                        self.writes.remove(Place(directory, name, status, place.path), directory=place.is_directory)

    def _require_usual(self, place: Place) -> None:
        is_odd = place.is_directory and (place.path.count("/") > _DEEPEST or not self._is_ours(place))
        if is_odd or self.is_stopped():
            raise fail(errno.EACCES)

    def _is_ours(self, directory: Place) -> bool:
        """A rename needs no right to what it takes along. And the server may be root, while `rm` is not."""
        status, user = directory.status, os.geteuid()
        if not status or status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            return False
        return status.st_uid == user or (user == 0 and status.st_uid == os.stat(self.writes.ledger.tree.root).st_uid)

    def _require_in_place(self, place: Place) -> None:
        """Until our turn began, anyone could have moved its directory."""
        real = f"{real_path(place.directory)}/{place.name}"
        if self.is_stopped() or real != self.writes.ledger.tree.absolute(place.path):
            raise fail(errno.ENOENT)


def doomed(argv: Sequence[str]) -> list[str]:
    """The first operands, as far as `rm` is sure to remove them whole."""
    words = list(argv[1:])
    options = ""
    while words and _OPTION.fullmatch(words[0]):
        option = words.pop(0)
        options += option[2] if option.startswith("--") else option.lower()
    if words[:1] == ["--"]:
        del words[0]
    elif any(word.startswith("-") for word in words):
        return []
    return list(takewhile(_is_plain, words)) if "r" in options and "f" in options else []


def _is_plain(operand: str) -> bool:
    return ".." not in operand.split("/") and os.path.basename(operand.rstrip("/")) not in ("", ".")
