"""Each verb is a module with a `command`, loaded only when it is called."""

from typing import Any

import click

from pinfold import VERSION
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import Result, printable

VERBS = (
    *("demo", "init", "install", "doctor", "trust"),
    *("serve", "hook", "run", "check"),
    *("inbox", "approve", "deny", "answer", "notify"),
    *("report", "ui", "diff", "log", "undo", "task", "lessons", "review"),
)


class Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:  # noqa: C901
        command: click.Command | None = None
        match cmd_name:
            case "demo":
                from pinfold.fronts.cli.demo import command
            case "init":
                from pinfold.fronts.cli.init import command
            case "install":
                from pinfold.fronts.cli.install import command
            case "doctor":
                from pinfold.fronts.cli.doctor import command
            case "trust":
                from pinfold.fronts.cli.trust import command
            case "serve":
                from pinfold.fronts.cli.serve import command
            case "hook":
                from pinfold.fronts.cli.hook import command
            case "run":
                from pinfold.fronts.cli.run import command
            case "check":
                from pinfold.fronts.cli.check import command
            case "report":
                from pinfold.fronts.cli.report import command
            case "ui":
                from pinfold.fronts.cli.ui import command
            case "diff":
                from pinfold.fronts.cli.diff import command
            case "log":
                from pinfold.fronts.cli.log import command
            case "undo":
                from pinfold.fronts.cli.undo import command
            case "approve":
                from pinfold.fronts.cli.approve import command
            case "inbox":
                from pinfold.fronts.cli.inbox import command
            case "deny":
                from pinfold.fronts.cli.deny import command
            case "answer":
                from pinfold.fronts.cli.answer import command
            case "notify":
                from pinfold.fronts.cli.notify import command
            case "task":
                from pinfold.fronts.cli.task import command
            case "lessons":
                from pinfold.fronts.cli.lessons import command
            case "review":
                from pinfold.fronts.cli.review import command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            click.echo(printable(Result.of_error(refusal).text), err=True)
            ctx.exit(2 if refusal.code in (Code.POLICY_ERROR, Code.INVALID_ARGUMENTS) else 1)


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="pinfold", message="%(prog)s %(version)s")
def pinfold() -> None:
    """Guarded tools for coding agents, over MCP.

    \b
    Example:
      pinfold init && pinfold install claude-code --hooks

    \b
    Shell completion (zsh_source and fish_source work too):
      eval "$(_PINFOLD_COMPLETE=bash_source pinfold)"
    """
