"""Hook events that arrive as MCP calls, which spares a process for each.

The tool is in no list, and exists only under `serve --hooks`. A model's own call of it would first meet the hook, as an
unknown tool. Even then it could start only an edit that the gate allows, and end it with what the disk holds.
"""

import json
from typing import Any

from pinfold.connection import Connection
from pinfold.fronts.hook.events import TOOL as TOOL
from pinfold.fronts.hook.front import Hooks
from pinfold.guard.result import Result


def answer(connection: Connection, client: str, event: dict[str, Any]) -> Result:
    """An error blocks the client's call."""
    try:
        return Result(json.dumps(Hooks(connection, client, in_server=True).answer(event)))
    except Exception as error:
        return Result.of_error(error)
