"""update_todos: a checklist on the task."""

from typing import Literal

from pinfold.guard.actions import Bookkeeping
from pinfold.guard.call import Call, Step
from pinfold.guard.models import Field
from pinfold.guard.registry import Audience
from pinfold.guard.result import Result, one_line
from pinfold.review.context import ReviewContext
from pinfold.review.task import Task, Todo
from pinfold.tools.tool import Arguments, BuiltinTool


class NewTodo(Arguments):
    title: str = Field(pattern=r"\S", max_length=1000)
    status: Literal["open", "doing", "done"] = "open"


class TodoArguments(Arguments):
    todos: list[NewTodo] = Field(max_length=200)


class UpdateTodos(BuiltinTool[TodoArguments]):
    name = "update_todos"
    title = "Update the checklist"
    schema = TodoArguments
    audience = Audience.IMPLEMENTERS
    idempotent = True

    def __init__(self, context: ReviewContext) -> None:
        self._context = context

    def prepare(self, call: Call, given: TodoArguments) -> Step:
        def act() -> Result:
            todos = tuple(Todo(call.mask(todo.title.strip()), todo.status) for todo in given.todos)
            with call.worktree.database.transaction():
                self._context.tasks.save(self._context.require_task()._replace(todos=todos))
            return Result(f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} todos are done")

        return Step(Bookkeeping(), act)


def still_open(task: Task) -> str | None:
    lines = [f"- [{todo.status}] {one_line(todo.title)[:200]}" for todo in task.todos if todo.status != "done"]
    return "\n".join(["todos that are still open:", *lines]) if lines else None
