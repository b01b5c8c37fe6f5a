"""A project behind PgBouncer, whose queue may be reached by another route than Django's."""

import json

import pytest
from sqlalchemy import make_url

from tests.django_app.test_settings import KEEP_ONE_OF_TWO, run

pytestmark = pytest.mark.only("postgres")

KEEP_BOTH = """
from contextlib import suppress
from django.db import DataError, connection, transaction
from shop.tasks import count, lq
with transaction.atomic():
    count.enqueue()
    with suppress(DataError):
        connection.cursor().execute("SELECT 1 / 0")
    count.enqueue()
    transaction.set_rollback(True)
assert lq.stats().ready == 2
"""


def through(pooled):
    url = make_url(pooled)
    return {"NAME": url.database, "HOST": url.query["host"], "PORT": url.query["port"]}


def test_behind_a_pooler_an_enqueue_joins_its_block_and_a_worker_refuses(
    project, database, postgres
):
    with postgres.pooler(database, "transaction", default_pool_size=2) as pooled:
        project.configure(f"DATABASES['default'] |= {through(pooled)!r}")
        run(project, KEEP_ONE_OF_TWO)
        assert len(json.loads(project.manage("litequeue", "jobs", "--json"))) == 1
        refusal = project.manage("litequeue", "worker", "--burst", code=1)
        assert "a pooler in transaction mode" in refusal


@pytest.mark.parametrize("has_alias", [False, True])
def test_an_enqueue_joins_a_block_that_reaches_the_queue_by_another_route(
    project, database, postgres, has_alias
):
    if has_alias:
        project.configure("DATABASES['direct'] = dict(DATABASES['default'])")
    with postgres.pooler(database, "transaction", default_pool_size=1) as pooled:
        project.configure(f"DATABASES['default'] |= {through(pooled)!r}")
        project.configure(f"LITEQUEUE = {{'database': {database!r}}}")
        run(project, KEEP_ONE_OF_TWO)


def test_a_block_on_another_database_is_not_joined_even_once_it_has_failed(project, postgres):
    elsewhere = postgres.new_database()
    project.configure(f"LITEQUEUE = {{'database': {elsewhere!r}}}")
    try:
        run(project, KEEP_BOTH)
    finally:
        postgres.drop_database(elsewhere)
