"""The apply_patch tool: every file of a patch in one change set."""

import os
import stat
from dataclasses import replace
from functools import partial

from pinfold.guard.actions import Batch
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change
from pinfold.guard.decision import Effect
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result
from pinfold.store.blobs import digest_of
from pinfold.tools import edit, locations
from pinfold.tools.missing import not_found
from pinfold.tools.patch.applying import File, Files, Outcome, apply, resolved, summary
from pinfold.tools.patch.parser import FilePatch, parse
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.workspace import Workspace


class PatchArguments(Arguments):
    patch: str


class ApplyPatch(BuiltinTool[PatchArguments]):
    name = "apply_patch"
    title = "Apply a patch"
    schema = PatchArguments
    effect = Effect.EDIT
    audience = Audience.EDITORS
    destructive = True

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def prepare(self, call: Call, given: PatchArguments) -> Step:
        workspace, written = self._workspace, parse(given.patch)
        names = dict.fromkeys(name for file in written for name in (file.old, file.new) if name)
        paths = {name: locations.resolve(workspace, call, name, writes=True) for name in names}
        patch = resolved(
            written, paths.__getitem__, lambda name: os.path.islink(os.path.join(workspace.root.path, name))
        )
        changed = {name for file in written for name in (file.new, None if file.is_copy else file.old)}
        actions = [
            locations.write_action(path, name, self.name)
            if name in changed
            else locations.read_action(workspace, name, path)
            for name, path in paths.items()
        ]
        return Step(Batch(tuple(actions)), lambda: self._apply(call, patch))

    def _apply(self, call: Call, patch: list[FilePatch]) -> Result:
        workspace, seen = self._workspace, call.principal.seen
        statuses: dict[str, os.stat_result] = {}

        def read(path: str) -> File | None:
            if not (found := edit.current(workspace, call, path)):
                return None
            data, statuses[path] = found
            return File(data, stat.S_IMODE(statuses[path].st_mode))

        mask = partial(workspace.credentials.finder, call.paths)
        with workspace.lock():
            outcome = apply(patch, Files(read, mask, partial(not_found, workspace), edit.NEW_FILE_MODE))
            for path, (old, new) in outcome.items():
                edit.check_size(call, f"`{path}` would be", len(new.data) if new else 0)
                # Such a deletion takes no account of the content, so it would lose someone else's edit.
                if old and any((file.old, file.new, file.hunks) == (path, None, []) for file in patch):
                    edit.require_fresh(call, path, digest_of(old.data))
            in_repo = {path: files for path, files in outcome.items() if not locations.is_outside(path)}
            self._write(call, outcome, self._changes(in_repo, statuses))
            seen.update({path: digest_of(new.data) for path, (old, new) in in_repo.items() if new and not old})
        notes = [f"`{path}`: {note}" for path in in_repo if path in statuses for note in edit.notes(statuses[path])]
        return Result(summary(outcome), {"changed": sorted(in_repo)}).with_lines(*notes)

    def _changes(self, outcome: Outcome, statuses: dict[str, os.stat_result]) -> list[Change]:
        changes: dict[str, Change] = {}
        for path, (old, new) in outcome.items():
            before = edit.file_entry(old.data, old.mode, statuses[path].st_mtime_ns) if old else None
            changes[path] = Change(path, before, edit.file_entry(new.data, new.mode) if new else None)
        deleted = {path for path, change in changes.items() if not change.after}
        for path in [path for path, change in changes.items() if not change.before]:
            for parent in edit.missing_directories(self._workspace.root, path, deleted):
                changes[parent.path] = replace(changes.get(parent.path, parent), after=parent.after)
        return sorted(changes.values(), key=lambda change: change.path)

    def _write(self, call: Call, outcome: Outcome, changes: list[Change]) -> None:
        """The temp folder has no journal, so its files go first and are put back by hand."""
        done: list[tuple[str, File | None]] = []
        try:
            for path, (old, new) in outcome.items():
                if locations.is_outside(path):
                    self._put(path, new)
                    done.append((path, old))
            if changes:
                edit.keep(call, changes)
        except BaseException:
            for path, old in done:
                self._put(path, old)
            raise

    def _put(self, path: str, file: File | None) -> None:
        if file:
            locations.write_temp(self._workspace, path, file.data, file.mode)
        else:
            locations.remove_temp(self._workspace, path)
