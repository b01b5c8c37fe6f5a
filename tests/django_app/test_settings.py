"""The less usual ways in which a project's settings reach its database."""

import pytest
from sqlalchemy import make_url

from litequeue import LiteQueue

KEEP_ONE_OF_TWO = """
from django.db import transaction
from shop.tasks import count, lq
for regret in (True, False):
    with transaction.atomic():
        count.enqueue()
        transaction.set_rollback(regret)
assert lq.stats().ready == 1
"""

VAULT = """
from pathlib import Path
from django.db.backends.postgresql import base

class DatabaseWrapper(base.DatabaseWrapper):
    def get_connection_params(self):
        return super().get_connection_params() | {"password": Path("secret").read_text()}
"""

CHANGE_THE_PASSWORD = """
from pathlib import Path
from django.db import connection
from shop.tasks import count_in_child, lq

if __name__ == "__main__":
    result = count_in_child.enqueue()
    connection.cursor().execute("ALTER ROLE CURRENT_USER PASSWORD 'second'")
    Path("secret").write_text("second")
    lq.start()
    assert lq.job(int(result.id)).result(30)[1] == 0
"""

ALL_AT_ONCE = """
import threading
from asgiref.sync import sync_to_async
from django.db import connection
from litequeue.django import lq

together = threading.Barrier(9, timeout=20)

def query_and_meet():
    connection.cursor().execute("SELECT 1")
    together.wait()

async def query_and_meet_async():
    await sync_to_async(query_and_meet)()

plain, other = (lq.task(each, retries=0) for each in (query_and_meet, query_and_meet_async))
jobs = [each.enqueue() for each in (plain, other) * 4]
lq.start(threads=8)
query_and_meet()  # As a request would.
assert [job.result(20) for job in jobs] == [None] * 8
assert lq.stop()
assert connection.pool.max_size == 4
"""

RUN_DUE_BEFORE_THE_COMMIT = """
from django.db import transaction
from shop.models import Order
from shop.tasks import lq

def plain():
    return Order.objects.count()

async def other():
    return await Order.objects.acount()

plain, other = lq.task(plain), lq.task(other)
earlier = plain.enqueue(), other.enqueue()
transaction.set_autocommit(False)
Order.objects.create()
job = plain.enqueue()
assert lq.run_due() == 2
transaction.commit()
assert (Order.objects.count(), job.info().state) == (1, "ready")
assert [each.result(0) for each in earlier] == [1, 1]
"""


def run(project, source):
    (project.folder / "script.py").write_text(f"import django\ndjango.setup()\n{source}")
    return project.python("script.py")


@pytest.mark.only("postgres")
def test_more_jobs_than_djangos_pool_has_connections_all_get_one(project):
    project.configure("DATABASES['default']['OPTIONS'] = {'pool': True}")
    run(project, ALL_AT_ONCE)


@pytest.mark.only("postgres")
def test_run_due_leaves_its_callers_manual_transaction_open(project):
    project.manage("migrate", "--run-syncdb")
    run(project, RUN_DUE_BEFORE_THE_COMMIT)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("name", ["'file:my%20db?mode=rwc'", "(BASE_DIR / 'my db').as_uri()"])
def test_a_name_can_be_a_uri(project, name):
    project.configure(f"DATABASES['default']['NAME'] = {name}")
    run(project, KEEP_ONE_OF_TWO)
    assert list(project.folder.glob("file*")) == []
    with LiteQueue(project.folder / "my db") as lq:
        assert lq.stats().ready == 1


@pytest.mark.only("postgres")
def test_a_password_can_come_from_the_back_end_and_can_change(project, database, postgres):
    name = make_url(database).database
    postgres.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'first'")
    postgres.execute(f"CREATE DATABASE {name}_own OWNER {name}")
    (project.folder / "vault").mkdir()
    project.append("vault/__init__.py", "")
    project.append("vault/base.py", VAULT)
    (project.folder / "secret").write_text("first")
    given = {"ENGINE": "vault", "USER": name, "NAME": f"{name}_own"}
    project.configure(f"DATABASES['default'] |= {given!r}")
    try:
        project.manage("migrate", "--run-syncdb")
        run(project, CHANGE_THE_PASSWORD)
        assert "count_in_child" in project.manage("litequeue", "jobs", "--json")
    finally:
        postgres.execute(f"DROP DATABASE {name}_own WITH (FORCE)")
        postgres.execute(f"DROP ROLE {name}")


@pytest.mark.only("postgres")
def test_the_queue_can_have_a_schema_of_its_own(project, database, postgres):
    postgres.execute("CREATE SCHEMA jobs", database)
    project.configure(f"LITEQUEUE = {{'database': '{database}&options=-csearch_path%3Djobs'}}")
    run(project, KEEP_ONE_OF_TWO)
    assert postgres.execute("SELECT count(*) FROM jobs.litequeue_jobs", database) == [(1,)]
