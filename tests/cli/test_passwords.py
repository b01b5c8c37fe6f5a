"""A database's password is never shown, wherever its URL was put."""

import traceback

import click
import pytest

from litequeue import Cron, LiteQueue, LiteQueueError
from litequeue.cli import main
from litequeue.dashboard import asgi_app
from tests.cli.terminal import ok, refused, run, task_of

pytestmark = pytest.mark.only("sqlite")

# Short, so that a message which keeps only the ends of a value would still have it.
SECRET = "zq7"
FORMS = [
    f"postgresql://me:{SECRET}@/db",
    f"postgres://me:a {SECRET}'\\@/db",
    f"postgresql+psycopg:///db?password={SECRET}",
    f"dbname=db password={SECRET}",
]
NAME_A_DATABASE = {"db", "source", "destination"}


def misplacements(database, url):
    """Each command with the URL as each argument, as each option, and as a word too many."""
    yield from ([url], [url, "status"], ["--db", url, "status"], ["status", f"--{url}"])
    for name in main.list_commands(None):
        params = main.get_command(None, name).params
        places = [each for each in params if isinstance(each, click.Argument)]
        usual = [database if each.name in NAME_A_DATABASE else "1" for each in places]
        yield [name, *usual, url]
        yield [name, *usual, f"--unknown={url}"]
        for at, each in enumerate(places):
            if each.name not in NAME_A_DATABASE:
                yield [name, *usual[:at], url, *usual[at + 1 :]]
        required = [word for word, each in zip(usual, places, strict=True) if each.required]
        for each in params:
            if each not in places and each.name not in NAME_A_DATABASE:
                yield [name, *required, each.opts[0], url]
                yield [name, *required, f"{each.opts[0]}={url}"]


@pytest.mark.parametrize("url", FORMS)
def test_no_command_shows_or_stores_it(lq, database, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task_of(lq).enqueue()
    for words in misplacements(database, url):
        assert SECRET not in run(*words).output, words
    assert SECRET not in ok("status", database) + str(list(tmp_path.rglob("*")))


def test_the_refusal_says_where_it_was(lq, database):
    assert "in the wrong place" in refused("status", database, FORMS[0], code=2)
    assert "'--queue': it takes no" in refused("jobs", database, "--queue", FORMS[0], code=2)


def test_a_job_can_still_be_found_by_a_url_of_its_own(lq, database):
    task_of(lq, "dump").using(key=FORMS[0]).enqueue(FORMS[0])
    assert "dump" in ok("jobs", database, "--key", FORMS[0], "--search", FORMS[0])


@pytest.mark.parametrize("url", FORMS)
def test_no_error_of_the_api_shows_it(lq, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = task_of(lq)
    for call in [
        lambda: LiteQueue([url]),
        lambda: LiteQueue({"default": url}),
        lambda: LiteQueue(url.encode()),
        lambda: LiteQueue(tmp_path / url),
        lambda: LiteQueue(durability=url),
        lambda: LiteQueue(retention=url),
        lambda: asgi_app(url, public=True),
        lambda: task.using(connection=url).enqueue(),
        lambda: task_of(lq, "limited", rate_limit=url),
        lambda: lq.job(url),
        lambda: lq.backup(url),
        lambda: lq.backup(tmp_path / url),
        lambda: Cron(url),
        lambda: Cron("@daily", tz=url),
    ]:
        with pytest.raises(LiteQueueError) as caught:
            call()
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert SECRET not in str(list(tmp_path.rglob("*")))
