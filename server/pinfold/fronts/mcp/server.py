"""The SDK's server, with Pinfold's handlers."""

from collections.abc import Callable, Sequence
from functools import partial
from signal import Signals
from typing import Any

import anyio
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from pinfold.connection import Connection
from pinfold.fronts.mcp import context
from pinfold.fronts.mcp.calls import Calls
from pinfold.fronts.mcp.listing import Listing
from pinfold.fronts.mcp.offer import SERVER_INFO, Json, Offer
from pinfold.fronts.mcp.pipes import Pipes
from pinfold.fronts.mcp.shortcut import Shortcut
from pinfold.fronts.mcp.stdio import StdioStream
from pinfold.fronts.mcp.work import Workers
from pinfold.store.approvals import DIALOG_S


class SdkServer:
    def __init__(self, connection: Connection, workers: Workers, offer: Offer) -> None:
        self._shortcut, self._offer = Shortcut(workers), offer
        self._server = _build(connection, workers, self._shortcut, offer)

    def run(
        self, pipes: Pipes, answered: list[Json], stops: Sequence[Signals], has_stopped: Callable[[], bool]
    ) -> None:
        """Until the input ends or one of `stops` comes. `has_stopped` says whether one came before."""

        async def serve() -> None:
            stream = StdioStream(pipes, answered, self._shortcut)
            options = NotificationOptions(tools_changed=self._offer.tools_may_change)
            with anyio.open_signal_receiver(*stops) as signals:
                async with anyio.create_task_group() as tasks:

                    async def stop_on_signal() -> None:
                        await anext(signals)
                        tasks.cancel_scope.cancel()

                    tasks.start_soon(stop_on_signal)
                    if not has_stopped():
                        await self._server.run(stream, stream, self._server.create_initialization_options(options))
                    tasks.cancel_scope.cancel()

        anyio.run(serve)


def _build(connection: Connection, workers: Workers, shortcut: Shortcut, offer: Offer) -> Server[Any]:
    listing = Listing(connection, workers, offer)
    server: Server[Any] = Server(
        SERVER_INFO["name"],
        version=SERVER_INFO["version"],
        instructions=offer.instructions,
        on_list_tools=listing.list_tools,
        on_subscriptions_listen=listing.listen,
        on_call_tool=Calls(workers, shortcut, connection).call_tool,
        on_list_prompts=context.list_prompts,
        on_get_prompt=context.get_prompt,
        on_list_resources=context.list_resources,
        on_list_resource_templates=context.list_resource_templates,
        on_read_resource=partial(context.read_resource, connection),
    )
    # Sealing binds the state of a question to its call, so that a client can't answer another one with it. The SDK
    # marks `middleware` provisional, so pyproject.toml holds it to one minor version. This also drops its tracing.
    sealing = RequestStateBoundary(RequestStateSecurity.ephemeral(ttl=DIALOG_S), default_audience="pinfold")
    server.middleware = [sealing]
    return server
