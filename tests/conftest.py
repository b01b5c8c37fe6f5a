"""Fixtures. A test that uses `database`, even through another fixture, runs on every dialect."""

import pytest

from litequeue import LiteQueue
from tests.support import App

DIALECTS = ["sqlite", "postgres"]


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        metafunc.parametrize("dialect", [d for d in DIALECTS if not only or d in only.args])


@pytest.fixture(scope="session")
def postgres():
    """This process's own server. A test may stop or restart it."""
    from tests.postgres_server import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of a new, empty PostgreSQL database."""
    url = postgres.new_database()
    yield url
    if not postgres.running:
        postgres.start()
    postgres.drop_database(url)


@pytest.fixture
def database(dialect, tmp_path, request):
    """The path or URL of a new, empty database."""
    if dialect == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "jobs.db")


@pytest.fixture
def make_lq(database):
    """Makes queues on the test's database, and closes them afterwards."""
    made = []

    def make(**options):
        made.append(LiteQueue(database, **options))
        return made[-1]

    yield make
    for each in made:
        each.stop(interrupt=True, timeout=5)
        each.close()


@pytest.fixture
def lq(make_lq):
    return make_lq()


@pytest.fixture
def app(tmp_path, database):
    app = App(tmp_path, database)
    yield app
    app.close()
