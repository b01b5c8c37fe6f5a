"""A job makes the call that a direct call would, with the decorators that real code has."""

import functools
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def bill(lq, ran):
    def for_tenant(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            ran.append(kwargs.get("tenant", "nobody"))
            return function(*args, **kwargs)

        return wrapper

    @lq.task
    @for_tenant
    def bill(order: int, tenant: str = "") -> None: ...

    return bill


def test_a_decorator_finds_a_keyword_however_the_job_was_enqueued(frozen, lq, bill, ran):
    job = bill.enqueue(1, tenant="single")
    with lq.batch() as batch:
        batch.add(bill, 2, tenant="batch")
        batch.add(bill, 3, "by position")
        batch.add(bill, 4, tenant="batch")
        for order in 5, 6:
            batch.add(bill.using(key="k", on_duplicate="replace"), order, tenant=f"key {order}")
    lq.run_due()
    lq.schedules.add("s", bill, 60, [7], {"tenant": "schedule"})
    frozen.tick(60)
    lq.run_due()
    assert ran == ["single", "batch", "nobody", "batch", "key 6", "schedule"]
    assert job.info().arguments == {"order": 1, "tenant": "single"}


class Patch(BaseModel):
    name: str | None = None
    at: datetime | None = None


def test_a_handler_sees_which_fields_were_set_and_their_zones(lq, ran):
    @lq.task
    def update(patch: Patch) -> None:
        ran.append((patch.model_fields_set, patch.at.tzinfo))

    update.enqueue(Patch(at=datetime(2026, 3, 28, tzinfo=BERLIN)))
    lq.run_due()
    assert ran == [({"at"}, BERLIN)]
