"""Each test here runs a file of tests, or a few commands, in a stock project."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests.release import samples

PYTEST = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:hypothesispytest")


def test_the_queue_the_back_end_the_dashboard_and_the_commands(project):
    assert " passed" in project.python(*PYTEST, "-p", "no:django", "shop/on_the_real_queue.py")


def test_a_projects_tests_keep_away_from_the_real_queue(project, database, dialect):
    parallel = ["--parallel", "2"] if dialect == "postgres" else []
    assert "Ran 17 tests" in project.manage("test", "shop.in_a_test_run", "--noinput", *parallel)
    if dialect == "sqlite":
        files = ["shop/in_a_test_run.py", "shop/in_pytest_functions.py"]
        assert "20 passed" in project.python(*PYTEST, *files)
        assert not Path(database).exists()
    with LiteQueue(database) as real:
        assert real.stats().total_enqueued == 0


@pytest.mark.only("sqlite")
def test_the_first_enqueue_can_be_in_a_block_and_the_settings_can_name_another_database(
    project, database, tmp_path
):
    regret = """
from django.db import connection, transaction
from shop.tasks import count
with transaction.atomic():
    connection.cursor().execute("CREATE TABLE written (x)")
    count.enqueue()
    transaction.set_rollback(True)
"""
    project.manage("shell", "-c", regret)
    with LiteQueue(database) as shared:
        assert shared.jobs() == []

    project.configure(f"LITEQUEUE = {{'database': {str(tmp_path / 'own.db')!r}, 'namespace': 'a'}}")
    project.manage("shell", "-c", regret)
    [job] = json.loads(project.manage("litequeue", "jobs", "--json", "--settings=mysite.settings"))
    assert job["namespace"] == "a"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("LITEQUEUE = {'DATABASE': 'x'}", "It takes the arguments of LiteQueue: database,"),
        ("TASKS['default']['OPTIONS'] = {'max_retries': 1}", "use retries="),
        ("DATABASES['default']['NAME'] = ':memory:'", "Give it a place of its own"),
    ],
)
def test_a_bad_setting_is_named(project, setting, advice):
    project.configure(setting)
    assert advice in project.manage("litequeue", "status", code=1)


@pytest.mark.only("sqlite")
def test_a_start_as_the_apps_load_runs_no_jobs_in_migrate_or_in_a_shell(project):
    project.append("shop/tasks.py", "lq.start()\nprint('running:', lq.health().running)")
    assert "running: False" in project.manage("migrate")
    by_hand = "from shop.tasks import lq; lq.start(); print('by hand:', lq.health().running)"
    output = project.manage("shell", "-c", by_hand)
    assert "running: False" in output
    assert "by hand: True" in output
    assert "running: True" in project.python("-c", "import mysite.wsgi")


def test_django_stays_optional():
    code = "import sys, litequeue.cli, litequeue.api.lite_queue; sys.exit('django' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_command_that_looks_leaves_an_earlier_format_to_the_one_that_upgrades(project, database):
    samples.restore("format2", database)
    assert "`litequeue upgrade`" in project.manage("litequeue", "status", code=1)
    assert "Upgraded from format 2" in project.manage("litequeue", "upgrade")
