"""Signing out ends a session, whoever has its cookie."""

from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from litequeue.store import spent
from tests.dashboard.helpers import TOKEN, client_of, press, text


def signed_in(lq, **options):
    client = client_of(lq, token=TOKEN, **options)
    assert "Overview" in text(client.post("/login", data={"token": TOKEN}))
    return client


def copy_of(client, lq):
    thief = client_of(lq, token=TOKEN)
    thief.cookies.update(dict(client.cookies))
    return thief


@pytest.mark.parametrize("read_only", [False, True])
def test_it_ends_every_copy_of_the_cookie_and_no_other_session(lq, make_lq, shop, read_only):
    visitor, colleague = signed_in(lq, read_only=read_only), signed_in(lq)
    thief = copy_of(visitor, make_lq())
    assert "Overview" in text(thief.get("/"))
    assert "Sign in" in text(press(visitor, "/", "Sign out"), 401)
    assert "Overview" in text(colleague.get("/"))
    press(colleague, "/", "Sign out")
    assert thief.get("/").status_code == thief.get("/metrics").status_code == 401
    assert thief.post(f"/jobs/{shop.dead.id}/delete").status_code == 401
    assert "Sign in" in text(thief.post("/logout"), 401)
    assert "Overview" in text(visitor.post("/login", data={"token": TOKEN}))


def test_one_that_the_database_cannot_record_says_so_and_holds_in_this_process(lq, database):
    visitor = signed_in(lq)
    thief = copy_of(visitor, lq)
    lq.close()
    assert "does not answer" in text(thief.get("/"), 503)
    assert "change the token" in text(visitor.post("/logout"), 503)
    assert not visitor.cookies
    lq.open(database)
    assert thief.get("/").status_code == 401


@pytest.mark.only("sqlite")
def test_its_record_goes_once_the_cookie_is_too_old_anyway(lq, make_lq):
    def sign_in_and_out():
        client = signed_in(lq)
        (cookie,) = client.cookies.values()
        client.post("/logout")
        return cookie.partition(".")[0]

    with freeze_time(datetime.now(UTC) - timedelta(days=9), real_asyncio=True):
        old = sign_in_and_out()
    assert spent.is_signed_out(lq._shared.db, old)
    new = sign_in_and_out()
    reopened = make_lq()._shared.db
    assert (spent.is_signed_out(reopened, old), spent.is_signed_out(reopened, new)) == (False, True)
