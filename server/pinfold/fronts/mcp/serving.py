"""The server's life, from the opening to the shutdown."""

import gc
import signal
from contextlib import suppress

from pinfold.connection import Connection
from pinfold.fronts.mcp.offer import Offer
from pinfold.fronts.mcp.opening import Opening
from pinfold.fronts.mcp.pipes import Pipes
from pinfold.fronts.mcp.work import ClientNeeds, Workers
from pinfold.guard.decision import Refusal

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(connection: Connection, client: ClientNeeds) -> None:
    """Serve until the input ends or a signal asks to stop, and leave nothing behind."""
    workers = Workers(connection, client)
    stops: list[int] = []
    try:
        for number in _STOPS:
            signal.signal(number, lambda number, _: stops.append(number))
        # If this fails, so does each call, with the reason.
        with suppress(Refusal, OSError):
            connection.workspace.recover()
        offer, pipes = Offer(connection), Pipes()
        opening = Opening(offer)
        gc.disable()  # all that the imports build stays, so there is nothing to collect meanwhile
        with opening.answering(pipes):
            from pinfold.fronts.mcp.server import SdkServer

            server = SdkServer(connection, workers, offer)
        gc.freeze()
        gc.set_threshold(700)  # the default
        gc.enable()
        _give_back_large_blocks()
        server.run(pipes, opening.answered, _STOPS, lambda: bool(stops))
    finally:
        for number in _STOPS:
            signal.signal(number, signal.SIG_IGN)
        connection.close()  # stops the jobs that calls may be waiting for
        workers.close()


def _give_back_large_blocks() -> None:
    """After glibc has freed one, it keeps all of up to that size, and does so for each thread."""
    import ctypes  # the opening does without it

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**21)
        mallopt(_M_TRIM_THRESHOLD, 2**22)
