"""The less usual ways in which a project's settings reach its database."""

import pytest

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


def run(project, source):
    (project.folder / "script.py").write_text(f"import django\ndjango.setup()\n{source}")
    return project.python("script.py")


@pytest.mark.only("postgres")
def test_more_jobs_than_djangos_pool_has_connections_all_get_one(project):
    project.configure("DATABASES['default']['OPTIONS'] = {'pool': True}")
    run(project, ALL_AT_ONCE)
