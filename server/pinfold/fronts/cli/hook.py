import hashlib
import json
import os
import signal
import sys
import threading
from typing import NoReturn

import click

from pinfold.fronts.cli.options import open_connection, policy_options, root_option
from pinfold.fronts.hook.dialects import DIALECTS
from pinfold.fronts.hook.events import TIMEOUT_S, malformed
from pinfold.fronts.hook.front import Hooks
from pinfold.guard.policy.loading import PolicyChoice
from pinfold.guard.result import Result, printable

_LARGEST_EVENT = 256 * 2**20
_BLOCKS = 2
"""The exit status with which every client blocks the call."""


@click.command("hook")
@click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False))
@root_option
@policy_options
@click.option(
    "--within",
    metavar="SECONDS",
    type=click.FloatRange(0, TIMEOUT_S, min_open=True),
    default=TIMEOUT_S - 15,
    help="Block the call if there is no answer by then.",
)
def command(client: str, root: str, choice: PolicyChoice, within: float) -> None:
    """Answer one event of a client's hooks, from standard input.

    `pinfold install CLIENT --hooks` sets this up. Any failure exits 2, which blocks the call.

    \b
    Example:
      pinfold hook gemini < event.json
    """
    # Gemini CLI runs the tool when a hook times out. The alarm ends even an interpreter that runs no thread any more.
    deadline = threading.Timer(within, _block, [f"Pinfold's hook had no answer after {within:g} seconds"])
    deadline.daemon = True
    deadline.start()
    signal.alarm(int(within) + 5)
    try:
        payload = _event()
        connection = open_connection(root, choice)
        connection.workspace.context.secret_files.never_watch()
        if isinstance(payload, dict) and (session := payload.get("session_id") or payload.get("conversation_id")):
            connection.bare_gate.continue_as(hashlib.sha256(ascii([client, session]).encode()).hexdigest()[:16])
        if answer := Hooks(connection, client, in_server=False).answer(payload):
            click.echo(json.dumps(answer))
    except Exception as error:
        _block(error)
    deadline.cancel()
    signal.alarm(0)


def _event() -> object:
    if len(data := sys.stdin.buffer.read(_LARGEST_EVENT + 1)) > _LARGEST_EVENT:
        raise malformed(f"has more than {_LARGEST_EVENT:,} bytes")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise malformed(f"is no JSON: {error}") from None


def _block(cause: str | Exception) -> NoReturn:
    try:
        click.echo(printable(cause if isinstance(cause, str) else Result.of_error(cause).text), err=True)
    finally:
        os._exit(_BLOCKS)
