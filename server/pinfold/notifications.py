"""Telling the owner, through Apprise, that a person is needed or a task has ended.

A call only adds a line to a list, and a thread sends what has gathered. The pause between messages doubles while news
keeps coming, so an agent in a loop can't flood a phone. A message is plain text, with no link, token or id.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from pinfold.guard.approvals import headline
from pinfold.guard.call import Call
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.result import Result, one_line
from pinfold.logs import logger
from pinfold.review.context import ReviewContext
from pinfold.review.standing import code_standing, plan_standing
from pinfold.review.verdicts import State
from pinfold.store.addresses import read_addresses

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 300.0
_WAIT_AT_EXIT_S = 5.0
_MOST_LINES, _LONGEST_LINE = 8, 200


def load_apprise() -> ModuleType:
    try:
        import apprise  # slow to import, and optional
    except ImportError:
        hint = "install Pinfold with the extra `notify`: in its clone, `pipx install --force '.[notify]'`"
        raise Refusal(Code.NOT_FOUND, "notifications need Apprise, which is not installed", hint=hint) from None
    return apprise


def send(address: str, title: str, body: str) -> bool:
    apprise = load_apprise()
    sender = apprise.Apprise()
    # Declared as text, the body is escaped for the services that take HTML.
    return bool(sender.add(address) and sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT))


def shown(address: str) -> str | None:
    """The address without its password or token. None if Apprise doesn't know it."""
    service = load_apprise().Apprise.instantiate(address)
    return None if service is None else str(service.url(privacy=True)).partition("?")[0]


class Notifier:
    def __init__(self, review: ReviewContext) -> None:
        self._review, self._workspace = review, review.workspace
        self._lines: dict[str, None] = {}
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._pause, self._sent = _FIRST_PAUSE_S, -float("inf")
        self._told: set[str] = set()

    def note_result(self, call: Call, result: Result) -> None:
        if call.caller.for_agent or not ("approval" in result.facts or call.tool in ("finish_task", "submit_verdict")):
            return None
        try:
            lines = [_line(call, text) for text in self._news(call, result)] if read_addresses() else []
        except (Refusal, OSError, ValueError) as error:
            return logger().warning("no notification was sent: %s", error)
        with self._lock:
            self._lines |= dict.fromkeys(lines)
            if self._lines and not self._thread:
                self._thread = threading.Thread(target=self._send_all, name="notify", daemon=True)
                self._thread.start()
        return None

    def close(self) -> None:
        self._closing.set()
        if thread := self._thread:
            thread.join(_WAIT_AT_EXIT_S)

    def _news(self, call: Call, result: Result) -> Iterator[str]:
        item = self._workspace.approvals.get(result.facts.get("approval", ""))
        if item and item.id not in self._told and item.time >= call.principal.started:
            self._told.add(item.id)
            yield f"A {item.request.kind} waits: {headline(item.request)}"
        if result.is_error:
            return
        if call.tool == "finish_task" or result.facts.get("verdict") == "CLOSE_NO_OP":
            # An agent's own task is no longer active once it has ended.
            task = self._review.tasks.active() or next(iter(self._review.tasks.recent(1)), None)
        else:
            task = None
        if task and task.state != "open":
            if (ending := f"Task {task.id} is {task.state}: {task.summary}") not in self._told:
                self._told.add(ending)
                yield ending
        elif result.facts.get("verdict") == "REVISE":
            standings = (standing(self._review, call.paths) for standing in (code_standing, plan_standing))
            if any(lane.state is State.WAITING for standing in standings for lane in standing.lanes):
                yield "A review has run out of rounds, and waits for `pinfold task note`."

    def _send_all(self) -> None:
        with suppress(Refusal):  # now, since a client gives an exiting server little time
            load_apprise()
        while True:
            quiet = time.monotonic() - self._sent
            self._pause = _FIRST_PAUSE_S if quiet > _LONGEST_PAUSE_S else min(2 * self._pause, _LONGEST_PAUSE_S)
            self._closing.wait(max(self._pause - quiet, _FIRST_PAUSE_S))
            with self._lock:
                lines, self._lines = list(self._lines), {}
            self._send(lines)
            self._sent = time.monotonic()
            with self._lock:
                if not self._lines:
                    self._thread = None
                    return

    def _send(self, lines: list[str]) -> None:
        lines.sort(key=lambda line: not line.startswith("Task"))
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        body = "\n".join([*lines[:_MOST_LINES], *more, "See `pinfold inbox` and `pinfold report`."])
        title = f"Pinfold: {one_line(os.path.basename(self._workspace.root.path))}"
        try:
            for address in read_addresses():
                if not send(address, title, body):
                    logger().warning("a notification to %s failed; try `pinfold notify test`", shown(address))
        except Exception as error:  # a plugin's bug must not end the thread
            logger().warning(
                "no notification was sent: %s", error if isinstance(error, Refusal) else type(error).__name__
            )


def _line(call: Call, text: str) -> str:
    """Chat services make mentions and links of plain text, so the agent's `@`, `<` and `://` are broken up."""
    text = one_line(call.mask(text))
    text = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"
    return text.replace("@", "@\u200b").replace("<", "<\u200b").replace("://", ":\u200b//")
