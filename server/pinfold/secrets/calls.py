"""The guard's checks for credentials in a call's own text."""

from collections.abc import Iterator

from pinfold.guard.actions import Action, Exec, Forward
from pinfold.guard.call import Call
from pinfold.guard.decision import Decision, Effect, allow
from pinfold.secrets.credentials import Credentials


def decide_command(credentials: Credentials, call: Call, action: Action) -> Decision:
    """A command that can reach the network holds no credential in its text."""
    if isinstance(action, Exec) and action.rating.effect >= Effect.FETCH:
        return credentials.decide_text(action.command, call.paths)
    return allow(Effect.OBSERVE)


def decide_forward(credentials: Credentials, call: Call, action: Action) -> Decision:
    """No other server is given a credential, at any level: it may keep it, and send it later."""
    if isinstance(action, Forward):
        return credentials.decide_text("\n".join(_texts_in(action.arguments)), call.paths)
    return allow(Effect.OBSERVE)


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, part in value.items():
            # Some credentials are known only by the name that stands before them.
            yield from (key, *_texts_in(part)) if isinstance(part, dict | list) else (f"{key}: {part}",)
    elif isinstance(value, list):
        for part in value:
            yield from _texts_in(part)
    else:
        yield str(value)
