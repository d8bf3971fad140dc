"""Each of these verbs imports only the tool that it asks about, which keeps it quick."""

import json
import sys
from typing import Any

import click

from pinfold.connection import Connection
from pinfold.fronts.cli.options import Verb, json_option, open_connection, policy_options, root_option
from pinfold.fronts.cli.terminal import say, say_json
from pinfold.guard.decision import Code, Decision, Effect, deny
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.registry import Registry, Tool
from pinfold.guard.result import join_lines, one_line

_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


@click.group("check")
def command() -> None:
    """Show the live decision on a call, with nothing done.

    \b
    Example:
      pinfold check run 'git push --force'
    """


def _options(verb: Verb) -> Verb:
    return root_option(policy_options(json_option(verb)))


@command.command("run")
@click.argument("text", metavar="COMMAND")
@click.option("--cwd", default="", metavar="DIR", help="The folder in the repo that it would start in.")
@_options
def run(text: str, cwd: str, root: str, choice: PolicyChoice, as_json: bool) -> None:
    """Decide on a command.

    \b
    Example:
      pinfold check run 'pytest -q && git commit -am fix'
    """
    from pinfold.tools.shell.reports import Reports
    from pinfold.tools.shell.run_shell import RunShell

    connection = open_connection(root, choice)
    tool = RunShell(connection.workspace, connection.jobs, Reports(connection.workspace, connection.jobs))
    _check(connection, tool, {"command": text, "cwd": cwd}, as_json)


@command.command("read")
@click.argument("path")
@_options
def read(path: str, root: str, choice: PolicyChoice, as_json: bool) -> None:
    """Decide on reading a path, relative to the root.

    \b
    Example:
      pinfold check read .env
    """
    from pinfold.tools.read_file import ReadFile

    connection = open_connection(root, choice)
    _check(connection, ReadFile(connection.workspace), {"path": path}, as_json)


@command.command("write")
@click.argument("path")
@_options
def write(path: str, root: str, choice: PolicyChoice, as_json: bool) -> None:
    """Decide on writing a path, relative to the root.

    \b
    Example:
      pinfold check write docs/a.md --write src/
    """
    from pinfold.tools.edit import WriteFile

    connection = open_connection(root, choice)
    _check(connection, WriteFile(connection.workspace), {"path": path, "content": ""}, as_json)


@command.command("batch")
@_options
def batch(root: str, choice: PolicyChoice, as_json: bool) -> None:
    """Decide on each {"command": ...} line of stdin, and print one JSON line for each.

    \b
    Example:
      echo '{"command": "ls | wc -l"}' | pinfold check batch
    """
    connection = open_connection(root, choice)
    connection.rules()
    for line in filter(bytes.strip, sys.stdin.buffer):
        try:
            fields = json.loads(line)
            decision = connection.gate.check("run_shell", {"command": fields["command"], "cwd": fields.get("cwd")})
        except (ValueError, KeyError, TypeError, RecursionError):
            decision = deny(Effect.OBSERVE, Code.INVALID_ARGUMENTS, 'the line is not of the form {"command": "..."}')
        say_json(_fields(decision))


@command.command("policy")
@_options
def policy(root: str, choice: PolicyChoice, as_json: bool) -> None:
    """Validate the policy, run its rules' examples, and show what holds.

    \b
    Example:
      pinfold check policy
    """
    from pinfold.review.describe import describe_policy

    connection = open_connection(root, choice)
    if as_json and (decision := connection.gate.check("read_file", {"path": "."})).code is Code.POLICY_ERROR:
        say_json({"ok": False, **_fields(decision)})
        sys.exit(2)
    described = describe_policy(connection.rules())
    if as_json:
        return say_json({"ok": True, **described})
    say(f"ok: {' and '.join(described['sources'])}", "green")
    say(f"unasked up to {described['max_effect']}, with approval up to {described['ask_up_to']}")
    say(f"may write to {described['write']}")
    for warning in described["warnings"]:
        say(f"warning: {one_line(warning)}", "yellow")
    if described["needs_trust"]:
        say("not in effect until `pinfold trust`:", "yellow")
        say("\n".join(f"  {line}" for line in described["needs_trust"]))
    return None


def _check(connection: Connection, tool: Tool[Any], arguments: dict[str, Any], as_json: bool) -> None:
    connection.workspace.context.secret_files.never_watch()
    decision = connection.bare_gate.with_tools(Registry(tool)).check(tool.name, arguments)
    if as_json:
        say_json(_fields(decision))
    else:
        code = f" ({decision.code}): {decision.reason}" if decision.code else ""
        say(f"{decision.answer} {decision.effect.name}{code}", _COLOURS[decision.answer])
        if details := join_lines(
            decision.rule and f"rule: {decision.rule}", decision.hint and f"hint: {decision.hint}"
        ):
            say(details)
    sys.exit(2 if decision.code in (Code.POLICY_ERROR, Code.INVALID_ARGUMENTS) else int(not decision.allowed))


def _fields(decision: Decision) -> dict[str, Any]:
    return {
        "decision": decision.answer,
        "effect": decision.effect.name,
        "code": decision.code,
        "rule": decision.rule or None,
        "reason": decision.reason or None,
        "hint": decision.hint or None,
    }
