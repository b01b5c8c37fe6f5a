"""The changes that a visitor can make. Each does what the visitor saw, once.

A form says what its page showed, and an action refuses if that no longer holds. One that cannot be
undone first answers with a `Question`, whose own form carries what was counted for it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from starlette.responses import Response

from litequeue.dashboard import render
from litequeue.dashboard.request import PageRequest
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import count


@dataclass(frozen=True, slots=True)
class Question:
    title: str
    #: What it is about, by label. The namespace is always among them.
    facts: Mapping[str, str]
    consequence: str
    #: The label of the button that says yes, and where that posts to.
    verb: str
    target: str
    #: How many other jobs a yes would cancel.
    also_cancelled: int = 0
    fields: Sequence[tuple[str, object]] = field(default_factory=tuple)


#: Returns a line that says what it did, or else asks first.
ActionView = Callable[[PageRequest], str | Question]


def perform(action: ActionView, request: PageRequest) -> Response:
    try:
        outcome = action(request)
    except LiteQueueError as error:
        if "back" not in request.query:
            raise  # No page's form sent this, so it is a program that needs the status.
        return render.go_back_with(request, str(error), refused=True)
    if isinstance(outcome, Question):
        return render.page(request, "question.html", question=outcome)
    return render.go_back_with(request, outcome)


def and_cancelled(others: int) -> str:
    return f" That also cancelled {count(others, 'other job')}." if others else ""
