"""ask_owner: leaving a question in the owner's inbox."""

import hashlib

from pinfold.guard import approvals
from pinfold.guard.actions import Bookkeeping
from pinfold.guard.call import Call, Step
from pinfold.guard.decision import Effect
from pinfold.guard.models import Field
from pinfold.guard.result import Result
from pinfold.store.approvals import ItemKind, Request
from pinfold.tools.tool import Arguments, BuiltinTool

LONGEST_TEXT = 20_000


class QuestionArguments(Arguments):
    question: str = Field(pattern=r"\S", max_length=LONGEST_TEXT)


class AskOwner(BuiltinTool[QuestionArguments]):
    name = "ask_owner"
    title = "Ask the owner"
    schema = QuestionArguments
    idempotent = True

    def prepare(self, call: Call, given: QuestionArguments) -> Step:
        def act() -> Result:
            approval = leave(call, ItemKind.QUESTION, given.question)
            reply = f"question {approval} is queued, so go on with other work; the answer will come with a later result"
            return Result(reply, {"approval": approval})

        return Step(Bookkeeping(), act)


def leave(call: Call, kind: ItemKind, text: str) -> str:
    """Put an agent's text in the inbox, once, and return its id."""
    text, role = call.mask(text.strip()), call.policy.role
    request = Request(text, Effect.OBSERVE.label, "", [], False, call.caller.client[:100], kind, role=role)
    key = hashlib.sha256(" ".join([role, *text.casefold().split()]).encode()).hexdigest()
    return approvals.queue(call, key, request, {})
