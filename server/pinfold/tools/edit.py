"""write_file, append_line and replace_text_once: read, edit and commit, all under the worktree's lock."""

import os
import stat
from abc import abstractmethod
from collections.abc import Container
from dataclasses import replace
from typing import TypeVar

from pinfold.encoding import readable
from pinfold.guard.call import Call, Step
from pinfold.guard.changes import Change, ChangeSet, Entry, Kind, Origin
from pinfold.guard.commit import commit
from pinfold.guard.decision import Code, Effect, Refusal
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience
from pinfold.guard.replacing import has_writer
from pinfold.guard.result import Result
from pinfold.guard.root import Root, names_a_directory
from pinfold.secrets.masking import MASK, Finder, masked_write
from pinfold.store.blobs import digest_of
from pinfold.store.locks import MustWait
from pinfold.tools import locations
from pinfold.tools.missing import not_found
from pinfold.tools.text import edits
from pinfold.tools.tool import Arguments, BuiltinTool
from pinfold.workspace import Workspace

_UMASK = os.umask(0o022)
os.umask(_UMASK)
NEW_FILE_MODE = 0o666 & ~_UMASK
_SET_ID_BITS = stat.S_ISUID | stat.S_ISGID


class EditArguments(Arguments):
    path: str = Field(min_length=1)


Given = TypeVar("Given", bound=EditArguments)


class EditTool(BuiltinTool[Given]):
    """A tool that gives one file new content."""

    effect = Effect.EDIT
    audience = Audience.EDITORS
    creates = True
    """Whether the file may be missing."""
    overwrites = False
    """Whether the new content takes no account of the old, and so would lose someone else's edit."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @abstractmethod
    def edit(self, given: Given, data: bytes | None, mask: Finder) -> bytes:
        """The file's new bytes, given its old ones or None."""

    @abstractmethod
    def report(self, path: str, created: bool) -> str: ...

    def prepare(self, call: Call, given: Given) -> Step:
        path = locations.resolve(self._workspace, call, given.path, writes=True)
        write = self._write_temp if locations.is_outside(path) else self._write
        return Step(locations.write_action(path, given.path, self.name), lambda: write(call, given, path))

    def _write_temp(self, call: Call, given: Given, path: str) -> Result:
        """As for a command's throwaway files, there is no change set and no undo."""
        workspace, mask = self._workspace, self._workspace.credentials.finder(call.paths)
        with workspace.lock():
            old, status = current(workspace, call, path) or (None, None)
            if old is None and not self.creates:
                raise not_found(workspace, path)
            new = self.edit(given, old, mask)
            check_size(call, f"`{path}` would be", len(new))
            before, after = readable(old or b"") or "", readable(new) or ""
            if after.count(MASK) > before.count(MASK) and len(mask(after)) < len(mask(before)):
                raise masked_write(path)
            locations.write_temp(workspace, path, new, status.st_mode & 0o777 if status else NEW_FILE_MODE)
        return Result(self.report(path, created=old is None), {"changed": []})

    def _write(self, call: Call, given: Given, path: str) -> Result:
        workspace, seen = self._workspace, call.principal.seen
        with workspace.lock(wait=call.caller.may_wait):
            old, status = current(workspace, call, path) or (None, None)
            if status and not call.caller.may_wait and _is_being_written(workspace.root, path):
                raise MustWait
            if old is None and not self.creates:
                raise not_found(workspace, path)
            before = (
                None if old is None or not status else file_entry(old, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
            )
            if self.overwrites:
                require_fresh(call, path, before.digest if before else None)
            new = self.edit(given, old, workspace.credentials.finder(call.paths, path))
            if new == old:
                return Result(f"`{path}` is already like that", {"changed": []})
            check_size(call, f"`{path}` would be", len(new))
            # The kernel too drops these bits when a file is written.
            after = file_entry(new, before.mode & ~_SET_ID_BITS if before else NEW_FILE_MODE)
            parents = [] if before else missing_directories(workspace.root, path)
            keep(call, [*parents, Change(path, before, after)])
            if self.overwrites or (before is None and path not in seen):
                seen[path] = after.digest
        result = Result(self.report(path, created=before is None), {"changed": [path]})
        return result.with_lines(*notes(status)) if status else result


class WriteArguments(EditArguments):
    content: str


class WriteFile(EditTool[WriteArguments]):
    name = "write_file"
    title = "Write a file"
    schema = WriteArguments
    destructive = idempotent = overwrites = True

    def edit(self, given: WriteArguments, data: bytes | None, mask: Finder) -> bytes:
        return edits.rewrite(data, given.content, given.path)

    def report(self, path: str, created: bool) -> str:
        return f"{'created' if created else 'wrote'} `{path}`"


class AppendArguments(EditArguments):
    line: str


class AppendLine(EditTool[AppendArguments]):
    name = "append_line"
    title = "Append a line"
    schema = AppendArguments

    def edit(self, given: AppendArguments, data: bytes | None, mask: Finder) -> bytes:
        return edits.append_line(data, given.line, given.path)

    def report(self, path: str, created: bool) -> str:
        return f"created `{path}` with one line" if created else f"appended a line to `{path}`"


class ReplaceArguments(EditArguments):
    old: str
    new: str


class ReplaceTextOnce(EditTool[ReplaceArguments]):
    name = "replace_text_once"
    title = "Replace text once"
    schema = ReplaceArguments
    destructive = True
    creates = False

    def edit(self, given: ReplaceArguments, data: bytes | None, mask: Finder) -> bytes:
        return edits.replace_once(data or b"", given.old, given.new, given.path, mask)

    def report(self, path: str, created: bool) -> str:
        return f"replaced the text in `{path}`"


def _is_being_written(root: Root, path: str) -> bool:
    parent, _, name = path.rpartition("/")
    with root.directory(parent) as directory:
        return has_writer(directory, name)


def keep(call: Call, changes: list[Change]) -> None:
    """Commit them, or add them to a proposed plan's drafts. Call under the lock."""
    if call.drafts is None:
        commit(call, ChangeSet(Origin.EDIT, changes))
        return
    for change in changes:
        call.drafts[change.path] = replace(call.drafts.get(change.path, change), after=change.after)


def current(workspace: Workspace, call: Call, path: str) -> tuple[bytes, os.stat_result] | None:
    """The content of a file that is about to be replaced."""
    if call.drafts and path in call.drafts:
        if not (draft := call.drafts[path].after):
            return None
        if not isinstance(draft.source, bytes):
            raise names_a_directory(path)
        return draft.source, os.stat_result((stat.S_IFREG | draft.mode, 0, 0, 1, 0, 0, draft.size, 0, 0, 0))
    try:
        with locations.opened(workspace, call, path) as descriptor:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                raise names_a_directory(path)
            check_size(call, f"`{path}` is", status.st_size)
            data = os.pread(descriptor, status.st_size, 0)
    except (FileNotFoundError, NotADirectoryError):
        return None
    # Replacing a file needs no permission on the file itself, so ask for it.
    if not (status.st_mode & 0o222 and os.access(os.path.join(workspace.root.path, path), os.W_OK)):
        raise read_only(path, status)
    return data, status


def read_only(path: str, status: os.stat_result) -> Refusal:
    reason = f"`{path}` is read-only (mode {stat.S_IMODE(status.st_mode):o})"
    if status.st_mode & stat.S_IWUSR or os.geteuid() not in (0, status.st_uid):
        return Refusal(Code.IO_ERROR, reason, hint="`chmod` can't make it writable for you; tell the owner")
    return Refusal(Code.IO_ERROR, reason, hint="if it is meant to be edited, run `chmod u+w` on it first")


def require_fresh(call: Call, path: str, digest: str | None) -> None:
    if call.principal.seen.get(path, digest) != digest:
        reason = f"`{path}` was {'changed' if digest else 'removed'} by someone else since you read it"
        raise Refusal(Code.STALE, reason, hint="read it again from its first line, then write")


def file_entry(data: bytes, mode: int, mtime_ns: int | None = None) -> Entry:
    return Entry(Kind.FILE, mode, digest_of(data), size=len(data), mtime_ns=mtime_ns, source=data)


def missing_directories(root: Root, path: str, deleted: Container[str] = ()) -> list[Change]:
    missing, directory = [], path
    while directory := directory.rpartition("/")[0]:
        if directory not in deleted and (entry := root.entry(directory, digest=False)):
            if entry.kind is not Kind.DIRECTORY:
                reason = f"`{path}` can't be made, because `{directory}` is a {entry.kind} and not a folder"
                raise Refusal(Code.CONFLICT, reason, hint="choose another path")
            break
        missing.append(Change(directory, None, Entry(Kind.DIRECTORY, 0o777 & ~_UMASK)))
    return missing[::-1]


def check_size(call: Call, subject: str, size: int) -> None:
    if size > (limit := call.policy.limits.write_bytes):
        reason = f"{subject} {size:,} bytes, more than the {limit:,} that a file tool writes"
        raise Refusal(Code.TOO_LARGE, reason, rule="limits.write_bytes", hint="use a command, with run_shell")


def notes(replaced: os.stat_result) -> list[str]:
    links = ["note: its other hard links keep the old content"] if replaced.st_nlink > 1 else []
    return links + (["note: its setuid or setgid bit was cleared"] if replaced.st_mode & _SET_ID_BITS else [])
