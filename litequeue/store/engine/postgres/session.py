"""A connection to the server: how it is opened, how it begins a transaction, and why it failed."""

import posixpath
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, TransactionStatus
from psycopg.types.numeric import Int8BinaryDumper
from sqlalchemy import URL

from litequeue.model import clock
from litequeue.model.errors import (
    DatabaseUnavailable,
    InvalidValue,
    LiteQueueError,
    UnusableDatabase,
)
from litequeue.store.engine.sql import dialect_for
from litequeue.store.engine.transaction import Access

# The SQL that begins a transaction, and that asks the server about its own past.

#: Seconds after which the server ends a transaction that holds the lock and has gone silent.
FROZEN = 5.0

#: Makes a wait for a lock fail soon, so that the caller decides whether to try again.
LIMIT_LOCK_WAITS = "SET LOCAL lock_timeout = 250"

#: Makes this transaction's commit wait for the disk. Every setting but "off" does so already, and
#: is kept, as it also says which standbys to wait for.
SYNC_COMMIT = """
SELECT set_config(
    'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true
)
"""

_LOCK = int.from_bytes(b"litequeu")

# All local to the transaction, so that none reaches another client of a pooler. A plan is often
# made while the tables are tiny, so it should be the one that still suits them when large.
_PLANNER = "".join(
    f"SET LOCAL {setting};"
    for setting in (
        *(f"enable_{way} = off" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")),
        "cpu_index_tuple_cost = 1",  # Or a walk through a whole index passes for cheap.
        "jit = off",
        "plan_cache_mode = force_generic_plan",
    )
)
_MICROSECONDS = "(extract(epoch FROM {}) * 1000000)::bigint"
_NOW = _MICROSECONDS.format("clock_timestamp()")
# When one backend crashes, the server recovers without a new start time, but with new statistics.
_UP_SINCE = _MICROSECONDS.format(
    "greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())"
)
BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_PLANNER} SELECT {_NOW}"
FATE = f"SELECT pg_xact_status($1::text::xid8), {_UP_SINCE} > $2"
# A crash forgets the ids of transactions that had not reached the disk, and gives them out again.
# So after a restart, only an id from before the checkpoint that ended the recovery can be ours.
# It is apart from `FATE`, because some servers, such as Aurora, refuse this function.
PRECEDES_CHECKPOINT = """
SELECT $1 < (split_part(next_xid, ':', 1)::bigint << 32 | split_part(next_xid, ':', 2)::bigint)
FROM pg_control_checkpoint()
"""
JUST_RESTARTED = f"""
SELECT {_NOW} - {_UP_SINCE} < $1
    AND EXISTS (SELECT FROM litequeue_jobs WHERE holder IS NOT NULL AND started_at < {_UP_SINCE})
"""


def begin_write(access: Access, durable: bool) -> str:
    script = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_PLANNER} {LIMIT_LOCK_WAITS};"
    script += f"{SYNC_COMMIT};" if durable else "SET LOCAL synchronous_commit = off;"
    if access is Access.APPEND:
        return f"{script} SELECT {_NOW}, pg_current_xact_id()"
    return (
        f"{script} SET LOCAL idle_in_transaction_session_timeout = {int(FROZEN * 1000)};"
        f"SELECT pg_advisory_xact_lock{'_shared' if access is Access.SHARED else ''}({_LOCK});"
        # From here on, others wait while we do.
        f"SET LOCAL lock_timeout = 50; SELECT {_NOW}, NULL"
    )


# What PostgreSQL's errors mean.

ROW_LOCKED = (
    "another transaction holds a row that this call needs. If that is your own open transaction, "
    "pass it as connection=; otherwise end it."
)
_CONFLICT = "the transaction conflicted with another. Run it again."
# By SQLSTATE, or by its class.
_CAUSES = {
    "55P03": ROW_LOCKED,
    "40": _CONFLICT,
    "25006": "it is read-only. Connect to the primary server.",
    "53100": "the server's disk is full. Free some space.",
    "53": "the server is short of memory or connections. See its log.",
    "57014": "the server cancelled a statement. Check its statement_timeout.",
}
_DROPPED = ("08", "57", "58", "25P03", "25P04")
# A refusal to connect carries no SQLSTATE, so its words are all there is.
_REFUSALS = {
    "authentication failed": "Check the user and the password.",
    "no password supplied": "Give the password in the URL, in PGPASSWORD or in ~/.pgpass.",
    "pg_hba.conf": "Allow this host and user in the server's pg_hba.conf.",
    "does not exist": "Check the name, or create it first: litequeue only creates its tables.",
    "permission denied for database": "Grant this user CONNECT on the database.",
}


class Crowded(psycopg.errors.LockNotAvailable):
    """The wait that timed out was for the lock which orders our writes, and not for a row."""


class SharedSession(psycopg.NotSupportedError):
    """A pooler lends the server's session to other clients between our transactions."""


def was_dropped(error: BaseException) -> bool:
    """Whether the error means that there is no connection."""
    if not isinstance(error, psycopg.Error) or error.sqlstate in _CAUSES:
        return False
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_DROPPED)


def cause_of(error: Exception) -> str | None:
    if isinstance(error, Crowded):
        return "another process holds the queue's lock. It is in a long write, or frozen."
    if was_dropped(error):
        return f"the server cannot be reached ({_words(error)}). Check that it runs, and the URL."
    state = getattr(error, "sqlstate", None) or ""
    return _CAUSES.get(state) or _CAUSES.get(state[:2])


def cannot_open(location: str, error: Exception) -> LiteQueueError:
    words = _words(error)
    for sign, way_out in _REFUSALS.items():
        if sign in words:
            return UnusableDatabase(f"Cannot open {location}: {words}. {way_out}")
    if reason := cause_of(error):
        return DatabaseUnavailable(f"{location} is unavailable: {reason}")
    return UnusableDatabase(
        f"Cannot open {location}: {words}. Check the URL and the user's rights."
    )


def _words(error: Exception) -> str:
    return (
        str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
    )


# An application's URL, whichever driver it was written for.

# Settings of asyncpg, pg8000, psycopg or SQLAlchemy, which say nothing of how to reach the server.
_DRIVERS_OWN = {
    "async_fallback",
    "autocommit",
    "command_timeout",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "plugin",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "tcp_keepalive",
}
_YES, _NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_SSL_MODES = dict.fromkeys(_YES, "require") | dict.fromkeys(_NO, "disable")


def _connect_arguments(url: URL) -> dict[str, Any]:
    """The URL as libpq's parameters."""
    _, given = dialect_for("format").create_connect_args(url)
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        for ours, meant in _in_libpq_terms(name, value).items():
            if str(arguments.setdefault(ours, meant)) != str(meant):
                raise InvalidValue(f"database is a URL that sets {ours} in two ways. Keep one.")
    return arguments


def _in_libpq_terms(name: str, value: Any) -> dict[str, Any]:
    text = str(value)
    match name:
        case "ssl" | "ssl_context":
            return {"sslmode": _SSL_MODES.get(text.lower(), text.replace("_", "-"))}
        case "direct_tls":
            return {"sslnegotiation": "direct"} if text.lower() in _YES else {}
        case "timeout":
            return {"connect_timeout": value}
        case "database":
            return {"dbname": value}
        case "unix_sock":  # The socket itself, such as /run/postgresql/.s.PGSQL.5432.
            return {"host": posixpath.dirname(text), "port": text.rpartition(".")[2]}
    return {} if name in _DRIVERS_OWN else {name: value}


# The connection itself.

# Whatever the user has set outranks these. Without them, a lost host would block a call for hours.
_DEFAULTS: dict[str, Any] = {
    "fallback_application_name": "litequeue",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
}


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Adds those of our defaults that the URL, a service file and the environment leave unset."""
    # libpq shows what it has gathered only on a connection. With this `sslmode`, it gives that up
    # before it touches the network.
    unopened = PGconn.connect_start(
        make_conninfo(service=given.get("service"), sslmode="-").encode()
    )
    found = {each.keyword.decode(): each.val for each in unopened.info}
    unopened.finish()
    # They are passed on, as psycopg times a connection itself, and reads no service file.
    chosen = {name: value.decode() for name in _DEFAULTS if (value := found.get(name))} | given
    arguments = _DEFAULTS | chosen
    if "tcp_user_timeout" not in chosen and str(arguments["connect_timeout"]).isdecimal():
        # It also limits the wait for a connection.
        waits = int(arguments["tcp_user_timeout"]), 1000 * int(arguments["connect_timeout"])
        arguments["tcp_user_timeout"] = max(waits)
    return arguments


#: Seconds that a plan is kept. A queue can grow a thousandfold before autovacuum looks at it.
PLAN_LIFE = 1.0

# Or an INSERT would name its id, for SQLAlchemy's engine to fill in, and we use no engine.
dialect_for("format").preexecute_autoincrement_sequences = False
dialect_for("numeric_dollar").preexecute_autoincrement_sequences = False


class Session:
    """It begins and ends its transactions in SQL, so that other statements can share the trip."""

    def __init__(self, url: URL) -> None:
        arguments = _with_defaults(_connect_arguments(url) | {"client_encoding": "UTF8"})
        self.connection = psycopg.connect(**arguments, autocommit=True, prepare_threshold=None)
        self.connection.prepared_max = 512
        # By default an integer's type follows its size, and each mix is prepared anew.
        self.connection.adapters.register_dumper(int, Int8BinaryDumper)
        # The plain cursor would parse a statement of many rows again at every use.
        self.cursor = psycopg.RawCursor(self.connection)
        self._planned_at = clock.awake()
        try:
            #: Whether a pooler is in between. It greets a client with a process id of its own.
            self.pooled = self.server_pid() != self.connection.info.backend_pid
        except BaseException:
            self.close()
            raise

    def server_pid(self) -> int:
        return int(self.script("SELECT pg_backend_pid()")[0])

    def prepare_statements(self) -> None:
        """From now on. They stay in the server's session, so that must be ours alone."""
        self.connection.prepare_threshold = 1

    def plans_are_old(self) -> bool:
        """True once in every `PLAN_LIFE`."""
        if old := clock.awake() - self._planned_at >= PLAN_LIFE:
            self._planned_at = clock.awake()
        return old

    def script(self, statements: str) -> Any:
        """Runs several statements in one trip. Returns the first row of the last, if any."""
        cursor = self.cursor.execute(statements.encode(), prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchone() if cursor.rownumber is not None else None

    def roll_back(self) -> bool:
        """Returns whether the connection is fit for further use."""
        raw = self.connection.pgconn
        if raw.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                # Past psycopg, which drops every prepared statement when it sees a rollback.
                raw.exec_(b"ROLLBACK")
        return raw.transaction_status == TransactionStatus.IDLE

    def close(self) -> None:
        self.connection.close()
