"""A worktree's tasks and reviews, and the part that one connection has played in them."""

import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager

from pinfold.guard.changes import Kind
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.paths import PathRules
from pinfold.guard.policy.layers import Layer
from pinfold.guard.result import Result
from pinfold.review.screenshots import Screenshots
from pinfold.review.snapshots import Snapshot, snapshot
from pinfold.review.store import Reviews, Tasks
from pinfold.review.task import Task, scope_layers
from pinfold.workspace import Workspace


class ReviewContext:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.tasks = Tasks(workspace.database)
        self.reviews = Reviews(workspace.database)
        self.screenshots = Screenshots(workspace)
        self.in_review = False
        """This connection is between a brief and its verdict."""
        self.is_author = False
        """This connection has changed files at another time."""
        self._task_start = workspace.directories.worktree / "task-start"
        self._notes_read = (0, 0)

    def require_task(self) -> Task:
        if task := self.tasks.active():
            return task
        raise Refusal(Code.NOT_FOUND, "no task is active", hint="start one first")

    def snapshot(self, paths: PathRules) -> AbstractContextManager[Snapshot]:
        return snapshot(self.workspace.git, paths, self.workspace.context.runtime, self._task_start)

    def forget_task_start(self) -> None:
        shutil.rmtree(self._task_start, ignore_errors=True)

    def fingerprint(self, path: str) -> str:
        """A working file's own bytes, which may differ from the blob that git makes of them. Else empty."""
        entry = self.workspace.root.entry(path)
        return f"{'x' if entry.mode & 0o100 else '-'}{entry.digest}" if entry and entry.kind is Kind.FILE else ""

    # What the guard asks of tasks: see `guard.call.Tasks`.

    def scope_layers(self) -> tuple[Layer, ...]:
        task = self.tasks.active()
        return scope_layers(task.by_owner, task.scopes) if task else ()

    def unread_notes(self) -> list[str]:
        task = self.tasks.active()
        if task is None:
            return []
        (task_id, count), self._notes_read = self._notes_read, (task.id, len(task.notes))
        return [note.text for note in task.notes[count if task_id == task.id else 0 :]]

    def note_result(self, result: Result) -> None:
        if result.facts.get("changed") and not self.in_review:
            self.is_author = True

    def note_accepted(self, paths: Iterable[str]) -> None:
        """They are not the task's work."""
        with self.workspace.database.transaction():
            if task := self.tasks.active():
                self.tasks.save(task._replace(brought=task.brought | {path: self.fingerprint(path) for path in paths}))
