"""A PostgreSQL URL that cannot work gets a clear error at once, and no password is ever shown."""

import logging
import sys
import traceback
from pathlib import Path

import pytest
from sqlalchemy import URL, make_url

from litequeue import DatabaseUnavailable, LiteQueue
from litequeue.api.inspector import open_existing
from litequeue.model.errors import InvalidValue, UnusableDatabase
from litequeue.store.engine import database as store
from tests.support import until

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """A call that waited in place of failing would run into the test's timeout."""
    monkeypatch.setattr(store, "CALL_TIMEOUT", 1e6)


@pytest.fixture
def owner(postgres, postgres_url):
    """The URL, less its password, of a plain user who owns the database."""
    name = make_url(postgres_url).database
    postgres.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{SECRET}'")
    postgres.execute(f"ALTER DATABASE {name} OWNER TO {name}")
    return postgres.url(name, user=name)


def in_userinfo(url, password=SECRET):
    return url.replace("@", f":{password}@", 1)


def in_query(url, password=SECRET):
    return f"{url}&password={password}"


def refusal(kind, url):
    with pytest.raises(kind) as caught:
        LiteQueue(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+asyncpg"])
def test_the_applications_own_url_works_whichever_driver_it_names(postgres_url, scheme):
    with LiteQueue(postgres_url.replace("postgresql", scheme, 1)) as lq:
        assert lq.stats().ready == 0


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("ssl=prefer&prepared_statement_cache_size=0&command_timeout=5", {"sslmode": "prefer"}),
        ("ssl=False&timeout=7", {"sslmode": "disable", "connect_timeout": "7"}),
        ("ssl=require", {"sslmode": "require"}),
        ("ssl=verify_full", {"sslmode": "verify-full"}),
        ("ssl_context=True&tcp_keepalive=True", {"sslmode": "require"}),
        ("ssl=true&sslmode=require&prepare_threshold=0&autocommit=true", {"sslmode": "require"}),
    ],
)
def test_another_drivers_parameters_keep_their_meaning(postgres_url, query, expected):
    url = f"{postgres_url.replace('postgresql', 'postgresql+asyncpg', 1)}&{query}"
    with LiteQueue(url) as lq:  # Over a Unix socket, libpq asks for no TLS.
        used = lq._shared.db.read(lambda tx: tx.cursor.connection.pgconn.info)
    used = {each.keyword.decode(): (each.val or b"").decode() for each in used}
    assert expected.items() <= used.items()


@pytest.mark.parametrize(
    ("query", "variables", "expected"),
    [
        ("", {}, ("5", "10", "20000")),
        ("", {"PGCONNECT_TIMEOUT": "30"}, ("30", "10", "30000")),
        ("&connect_timeout=7", {"PGCONNECT_TIMEOUT": "30"}, ("7", "10", "20000")),
        ("", {"PGSERVICE": "far"}, ("40", "99", "1234")),
        ("&service=far&keepalives_idle=3", {"PGCONNECT_TIMEOUT": "30"}, ("40", "3", "1234")),
    ],
)
def test_the_users_own_settings_outrank_our_defaults(
    postgres_url, tmp_path, monkeypatch, query, variables, expected
):
    services = tmp_path / "services"
    services.write_text("[far]\nconnect_timeout=40\nkeepalives_idle=99\ntcp_user_timeout=1234\n")
    with monkeypatch.context() as patch:
        for name, value in (variables | {"PGSERVICEFILE": str(services)}).items():
            patch.setenv(name, value)
        with LiteQueue(postgres_url + query) as lq:
            used = lq._shared.db.read(lambda tx: tx.cursor.connection.info.get_parameters())
    names = ("connect_timeout", "keepalives_idle", "tcp_user_timeout")
    assert tuple(map(used.get, names)) == expected


def test_a_socket_may_be_named_as_pg8000_names_it(postgres, postgres_url):
    name, socket = make_url(postgres_url).database, postgres.folder / ".s.PGSQL.5432"
    with LiteQueue(f"postgresql+pg8000://postgres@/{name}?unix_sock={socket}") as lq:
        assert lq.stats().ready == 0


def test_a_url_that_contradicts_itself_on_tls_is_refused(postgres):
    assert "sslmode" in refusal(InvalidValue, f"{postgres.url()}&ssl=require&sslmode=disable")


@pytest.mark.parametrize("place", [in_userinfo, in_query])
def test_a_plain_user_works_and_an_outage_shows_no_password(owner, place, postgres, caplog):
    caplog.set_level(logging.DEBUG)
    with LiteQueue(place(owner)) as lq:
        job = lq.task(name="one")(lambda: 1).enqueue()
        lq.start()
        assert job.result(30) == 1
        lq._shared.db.maintain()
        postgres.stop()
        until(lambda: "keep trying" in caplog.text)
        shown = [repr(lq), repr(job), repr(lq.health()), caplog.text]
        postgres.start()
    assert make_url(owner).database in repr(shown)
    assert SECRET not in repr(shown)


@pytest.mark.parametrize("place", [in_userinfo, in_query])
def test_a_wrong_password_is_named(owner, place):
    assert "Check the user and the password" in refusal(UnusableDatabase, place(owner, SECRET * 2))


def test_a_missing_password_is_named(owner, monkeypatch):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    assert "PGPASSWORD" in refusal(UnusableDatabase, owner)


def test_an_unreachable_server_is_named(tmp_path):
    message = refusal(DatabaseUnavailable, f"postgresql://me:{SECRET}@/jobs?host={tmp_path}")
    assert "cannot be reached" in message


def test_a_missing_database_is_named(postgres):
    assert "create it first" in refusal(UnusableDatabase, in_userinfo(postgres.url("absent")))


def test_an_unknown_parameter_is_named(postgres):
    assert "colour" in refusal(UnusableDatabase, in_userinfo(postgres.url()) + "&colour=red")


def test_a_missing_extra_is_named(postgres, monkeypatch):
    url = in_userinfo(postgres.url())
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "litequeue.store.engine.postgres.dialect", raising=False)
    assert "[postgres]" in refusal(UnusableDatabase, url)


@pytest.mark.parametrize(
    ("url", "hint"),
    [
        (f"mysql://me:{SECRET}@/jobs", "does not support"),
        (f"postgresql://me:x@{SECRET}@/jobs", "%40"),
        (f"postgresql://me:x@y/{SECRET}@/jobs", "%40"),
        (f"postgresql://me:{SECRET}/jobs", "not a valid URL"),
        (f"postgresql:/me:{SECRET}@/jobs", "is no URL"),
        (f"dbname=jobs password={SECRET}", "is no URL"),
        (f" user = me password = '{SECRET}'", "is no URL"),
        (f"Host=db;Password={SECRET}", "is no URL"),
        (f"me:{SECRET}@localhost/jobs", "is no URL"),
        (Path("data") / f"postgresql://me:{SECRET}@/jobs", "is no URL"),
        (f"data\\postgresql:\\me:{SECRET}@\\jobs", "is no URL"),
        (f"sqlite:///data/postgresql://me:{SECRET}@/jobs", "is no URL"),
        (f"postgresql:///jobs&password={SECRET}", "out of place"),
        (f"postgresql:///jobs password={SECRET}", "out of place"),
        (f"postgresql:///jobs?sslmode=require?password={SECRET}", "out of place"),
        (f"postgresql:///?dbname=postgresql://me:{SECRET}%40/jobs", "out of place"),
        (f"postgresql://localhost:5432/jobs?password=x@{SECRET}", "out of place"),
        (f"postgresql://me:x@{SECRET}=@localhost/jobs", "out of place"),
        (URL.create("postgresql", database=f"postgresql://me:{SECRET}@/jobs"), "out of place"),
    ],
)
def test_a_malformed_url_is_refused_unseen(url, hint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert hint in refusal(InvalidValue, url)
    assert not list(tmp_path.iterdir())


def test_a_user_who_may_not_create_tables_is_told(owner, postgres):
    postgres.execute(f"ALTER DATABASE {make_url(owner).database} OWNER TO postgres")
    postgres.execute(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC", postgres.url(make_url(owner).database)
    )
    assert "rights" in refusal(UnusableDatabase, in_userinfo(owner))


def test_an_encoding_that_cannot_hold_all_text_is_refused(postgres):
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    assert "UTF8" in refusal(UnusableDatabase, postgres.url("latin"))


def test_a_newer_format_is_refused(postgres, postgres_url):
    LiteQueue(postgres_url).close()
    postgres.execute("UPDATE litequeue_meta SET value = 99 WHERE name = 'format'", postgres_url)
    assert "upgrade" in refusal(UnusableDatabase, postgres_url)


def test_an_onlooker_creates_nothing(postgres, postgres_url):
    with pytest.raises(UnusableDatabase, match="no litequeue tables"):
        open_existing(postgres_url)
    assert postgres.execute("SELECT to_regclass('litequeue_meta')", postgres_url) == [(None,)]


def test_backup_points_to_pg_dump(postgres_url, tmp_path):
    with LiteQueue(postgres_url) as lq, pytest.raises(InvalidValue, match="pg_dump"):
        lq.backup(tmp_path / "copy")


@pytest.mark.parametrize(("durability", "setting"), [("full", "on"), ("normal", "off")])
def test_durability_decides_whether_a_commit_waits_for_the_disk(postgres_url, durability, setting):
    with LiteQueue(postgres_url, durability=durability) as lq:
        shown = lq._shared.db.write(
            lambda tx: tx.cursor.execute("SHOW synchronous_commit").fetchone()
        )
    assert shown == (setting,)


def test_the_longest_names_and_keys_fit_the_indexes(postgres_url):
    def longest(length, seed):
        return "".join(chr(0x10000 + (n + seed) ** 3 * 7919 % 0xF0000) for n in range(length))

    with LiteQueue(postgres_url, namespace=longest(200, 1)) as lq:
        task = lq.task(name=longest(200, 300), queue=longest(200, 600), rate_limit="1/h")(lambda: 1)
        for seed in (1, 900):
            task.using(key=longest(500, seed), limit_key=longest(500, 2000)).enqueue()
        assert lq.run_due() == 1
