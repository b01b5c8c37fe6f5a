"""Fixtures, and which tests are `slow`.

A test that uses `database`, even through another fixture, runs on every dialect.
"""

import gc
import signal
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests.cold import WINDOWS
from tests.support import App

# So that pytest explains the assertions of these helpers too.
pytest.register_assert_rewrite("tests.faults.tables", "tests.faults.tripwire")

DIALECTS = ["sqlite"] if WINDOWS else ["sqlite", "postgres"]
_NO_SERVER = "The tests start PostgreSQL through a Unix shell."

# These are marked `slow`, as is every test on PostgreSQL, and `make quick` leaves them out.
_NEED_SYSTEM_PACKAGES = """
    cli/test_copy.py crontab/test_process_one.py crontab/test_trust.py dashboard/test_browser.py
    examples faults power_cuts release/test_package.py store/test_postgres_*.py
"""
_TAKE_LONG = """
    release/test_how_tos.py release/test_operating_how_tos.py release/test_tutorial.py
    deploy/test_uwsgi.py worker/test_crowds.py worker/test_shortages.py
    api/test_redefinition.py worker/test_commands.py api/test_watch.py
    api/test_tracking.py crontab/test_alerts.py crontab/test_frozen_runner.py
    crontab/test_pid_files.py crontab/test_presentation.py crontab/test_runner.py
    api/test_schedule_month.py crontab/test_restrictions.py
    dashboard/test_command.py dashboard/test_huge_requests.py dashboard/test_mounting.py
    deploy/test_reload.py django_app release/test_manual.py release/test_typing.py
    store/test_sqlite.py store/test_sqlite_stray_closes.py test_benchmarks.py torture
    worker/test_async_middleware.py worker/test_guest.py worker/test_never_twice.py
    worker/test_ownership.py worker/test_processes*.py worker/test_surroundings.py
    worker/test_pausing.py
    worker/test_lifespans.py workflows/test_programs.py workflows/test_races.py
"""


def pytest_sessionstart():
    # A script's `make test &` ignores Ctrl-C, and the processes that tests send it to would too.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_generate_tests(metafunc):
    if "database" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        dialects = [d for d in DIALECTS if not only or d in only.args]
        skipped = pytest.param("postgres", marks=pytest.mark.skip(_NO_SERVER))
        metafunc.parametrize("dialect", dialects or [skipped])


def _slow_paths():
    paths = set()
    for pattern in (_NEED_SYSTEM_PACKAGES + _TAKE_LONG).split():
        found = set(Path(__file__).parent.glob(pattern))
        if not found:
            warnings.warn(f"tests/{pattern} is listed as slow, but is gone.", stacklevel=1)
        paths |= found
    return paths


def _is_on_postgres(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "postgres" in item.fixturenames or parameters.get("dialect") == "postgres"


@pytest.hookimpl(tryfirst=True)  # Before `-m` chooses.
def pytest_collection_modifyitems(items):
    slow = _slow_paths()
    here = {"unix": not WINDOWS, "linux": sys.platform == "linux", "windows": WINDOWS}
    for item in items:
        if item.path in slow or item.path.parent in slow or _is_on_postgres(item):
            item.add_marker(pytest.mark.slow)
        for mark in item.iter_markers():
            if not here.get(mark.name, True):
                [reason] = mark.args
                item.add_marker(pytest.mark.skip(f"Needs {mark.name.title()}: {reason}"))


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the modules that the tests import.


@pytest.fixture(scope="session")
def postgres():
    """This process's own server. A test may stop or restart it."""
    if WINDOWS:
        pytest.skip(_NO_SERVER)
    from tests.postgres_server import PostgresServer

    with PostgresServer(shared_buffers="16MB", max_connections=100) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of a new, empty PostgreSQL database."""
    url = postgres.new_database()
    yield url
    if not postgres.running:
        postgres.start()
    postgres.drop_database(url)


@pytest.fixture(scope="session")
def spare_queues(postgres):
    from tests.postgres_spares import Spares

    return Spares(postgres)


@pytest.fixture
def spare_url(spare_queues):
    with spare_queues.lend() as url:
        yield url


@pytest.fixture
def database(dialect, tmp_path, request):
    """The path or URL of a database with no jobs.

    It has no tables either, unless the test is for both dialects and its fixtures open a queue.
    """
    if dialect == "sqlite":
        return str(tmp_path / "jobs.db")
    opened = {"make_lq", "app"}.intersection(request.fixturenames)
    spare = opened and not request.node.get_closest_marker("only")
    return request.getfixturevalue("spare_url" if spare else "postgres_url")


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


@pytest.fixture
def listen():
    """`listen(signal, listener)` connects to one of the worker's test signals, for this test."""
    with ExitStack() as stack:
        yield lambda signal, listener: stack.enter_context(signal.connected(listener))
