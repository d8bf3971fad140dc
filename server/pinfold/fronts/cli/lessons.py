import click

from pinfold.fronts.cli.options import json_option, open_connection, root_option
from pinfold.fronts.cli.terminal import say, say_json
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import one_line


@click.command("lessons")
@click.option("--forget", metavar="ID", type=click.IntRange(1, 2**62), help="Keep this one from later tasks.")
@root_option
@json_option
def command(forget: int | None, root: str, as_json: bool) -> None:
    """List what earlier tasks left for later ones, newest first. A new task is told the first five.

    \b
    Example:
      pinfold lessons --forget 3
    """
    connection = open_connection(root)
    tasks = connection.review.tasks
    if forget:
        with connection.workspace.database.transaction():
            if not ((task := tasks.get(forget)) and task.lesson):
                raise Refusal(Code.NOT_FOUND, f"there is no lesson {forget}", hint="`pinfold lessons` lists them")
            tasks.save(task._replace(lesson=""))
        return say_json({"forgotten": forget}) if as_json else say(f"forgot lesson {forget}")
    found = tasks.with_lessons()
    for task in found:
        if as_json:
            say_json({"id": task.id, "lesson": task.lesson, "goal": task.goal})
        else:
            say(f"{task.id:>4}  {one_line(task.lesson)}")
    return None if found or as_json else say("no task has left a lesson")
