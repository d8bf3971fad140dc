"""A client's own edits. They are judged twice: before they run as the call has them, and after as the disk does.

Every hook loads these classes, so what only an edit needs is imported on first use.
"""

import os
import re
import stat
from abc import abstractmethod
from typing import Any

from pinfold.fronts.hook.events import malformed, text_in
from pinfold.fronts.hook.pending import Pending, PendingEdits, content_of
from pinfold.fronts.hook.tools import PATH_KEYS, ClientTool
from pinfold.guard.actions import Batch, Outside, Write
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change, ChangeSet, Entry, Origin
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.result import Result
from pinfold.secrets.masking import find_nothing
from pinfold.tools.missing import not_found

Contents = dict[str, bytes | None]
# A client's parser may find a heading where ours sees context, so every one counts.
_HEADING = re.compile(r"^(?![+-]).*?\*\*\* ?(?:(?:Add|Update|Delete) File|Move to):(.*)", re.IGNORECASE | re.MULTILINE)


class Editing(ClientTool):
    """For a tool whose result can't be foreseen. Its subclasses work theirs out."""

    effect = Effect.EDIT
    instead = "write_file"

    def names(self, given: dict[str, Any]) -> list[str]:
        return [text_in(given, *PATH_KEYS)]

    def foresee(self, given: dict[str, Any], paths: dict[str, str], old: Contents) -> Contents:
        return {}

    def prepare(self, call: Call, given: dict[str, Any]) -> Step:
        names = self.names(given)
        if len(names) == 1 and self.is_own_note(names[0]):
            return Step(Outside(self.location(names[0]), writes=True, tool=self.name), lambda: Result(""))
        paths = {name: self.resolve(name, self.instead) for name in names}
        writes = tuple(Write(path, name, self.name) for name, path in paths.items())
        return Step(Batch(writes), lambda: self._begin(call, given, paths))

    def _begin(self, call: Call, given: dict[str, Any], paths: dict[str, str]) -> Result:
        from pinfold.guard.commit import judge
        from pinfold.tools import edit

        workspace, store = self.workspace, PendingEdits(self.workspace)
        with workspace.lock():
            before = {path: self._current(call, path) for path in paths.values()}
            expected: dict[str, Entry | None] = {}
            for path, data in self.foresee(given, paths, {path: content_of(it) for path, it in before.items()}).items():
                edit.check_size(call, f"`{path}` would be", len(data or b""))
                mode = old.mode if (old := before[path]) else edit.NEW_FILE_MODE
                expected[path] = None if data is None else edit.file_entry(data, mode)
            new = [path for path, entry in before.items() if not entry]
            parents = {it.path: it for path in new for it in edit.missing_directories(workspace.root, path)}
            changes = [Change(path, before[path], entry) for path, entry in expected.items()]
            judge(call, ChangeSet(Origin.EDIT, [*parents.values(), *changes]))
            pending = Pending(
                call.receipt,
                self.name,
                call.caller.client,
                workspace.change_sets.latest().id,
                {path: store.save(entry) for path, entry in before.items()},
                {path: store.save(entry) for path, entry in expected.items()},
                list(parents),
            )
            store.put(store.file_of(self.event), pending)
        return Result("", pending=True)

    def _current(self, call: Call, path: str) -> Entry | None:
        from pinfold.tools import edit

        if not (found := edit.current(self.workspace, call, path)):
            return None
        data, status = found
        if status.st_nlink > 1:
            reason = f"`{path}` has other hard links, which this tool would write too"
            raise Refusal(Code.CONFLICT, reason, hint=f"use Pinfold's `{self.instead}`")
        if len(data) > (limit := call.policy.limits.undo_bytes):
            reason = f"`{path}` has more than the {limit:,} bytes kept for undo"
            raise Refusal(Code.TOO_LARGE, reason, rule="limits.undo_bytes")
        self.require_no_credential(call, path, self.instead)
        return edit.file_entry(data, stat.S_IMODE(status.st_mode))


class _OfOneFile(Editing):
    @abstractmethod
    def content(self, given: dict[str, Any], path: str, old: bytes | None) -> bytes | None:
        """None if it can't be known."""

    def foresee(self, given: dict[str, Any], paths: dict[str, str], old: Contents) -> Contents:
        (path,) = paths.values()
        return {} if (new := self.content(given, path, old[path])) is None else {path: new}


class Writing(_OfOneFile):
    def content(self, given: dict[str, Any], path: str, old: bytes | None) -> bytes | None:
        return _encoded(text_in(given, "content", "contents"))


class Replacing(_OfOneFile):
    instead = "replace_text_once"

    def steps(self, given: dict[str, Any]) -> list[dict[str, Any]]:
        return [given]

    def content(self, given: dict[str, Any], path: str, old: bytes | None) -> bytes | None:
        for step in self.steps(given):
            wanted = _encoded(text_in(step, "old_string", "oldString"))
            new = _encoded(text_in(step, "new_string", "newString"))
            if old is None and wanted:  # a client may go looking for a file of that name
                raise not_found(self.workspace, path)
            if old and wanted not in old and b"\r\n" in old:
                wanted, new = wanted.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
            everywhere = any(step.get(key) for key in ("replace_all", "replaceAll", "allow_multiple"))
            if not wanted:
                old = new
            elif old and (old.count(wanted) == 1 or (everywhere and wanted in old)):
                old = old.replace(wanted, new)
            else:  # the client may match loosely, or give up
                return None
        return old


class ReplacingSeveral(Replacing):
    def steps(self, given: dict[str, Any]) -> list[dict[str, Any]]:
        steps = given.get("edits") or [given]
        if not (isinstance(steps, list) and all(isinstance(step, dict) for step in steps)):
            raise malformed("needs a list of objects as `edits`")
        return steps


class Deleting(Editing):
    instead = "apply_patch"

    def foresee(self, given: dict[str, Any], paths: dict[str, str], old: Contents) -> Contents:
        if links := [name for name in paths if os.path.islink(self.location(name))]:
            raise Refusal(Code.INVALID_ARGUMENTS, f"`{links[0]}` is a symlink", hint="use `rm`, with run_shell")
        return dict.fromkeys(old)


class Patching(Editing):
    instead = "apply_patch"

    def names(self, given: dict[str, Any]) -> list[str]:
        from pinfold.tools.patch import parser

        text = text_in(given, "command", "patchText", "patch")
        named = [name for file in parser.parse(text) for name in (file.old, file.new) if name]
        return list(dict.fromkeys([*named, *(name.strip() for name in _HEADING.findall(text))]))

    def foresee(self, given: dict[str, Any], paths: dict[str, str], old: Contents) -> Contents:
        from pinfold.tools.patch import applying, parser

        def read(path: str) -> applying.File | None:
            return None if (data := old[path]) is None else applying.File(data, 0)

        written = parser.parse(text_in(given, "command", "patchText", "patch"))
        patch = applying.resolved(written, paths.__getitem__, lambda name: os.path.islink(self.location(name)))
        files = applying.Files(read, lambda _: find_nothing, lambda path: not_found(self.workspace, path), 0)
        try:
            return {path: new.data if new else None for path, (_, new) in applying.apply(patch, files).items()}
        except Refusal as refusal:
            if refusal.code in (Code.AMBIGUOUS_MATCH, Code.CONFLICT):  # the client takes the first, or overwrites
                return {}
            raise


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
