"""Reads an application's URL, whichever driver it was written for."""

import posixpath
from typing import Any

from sqlalchemy import URL

from litequeue.model.errors import InvalidValue
from litequeue.store.engine.sql import dialect_for
from litequeue.store.engine.urls import is_secret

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


def connect_arguments(url: URL) -> dict[str, Any]:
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


def without_secrets(url: URL) -> str:
    query = {name: value for name, value in url.query.items() if not is_secret(name)}
    shown = URL.create("postgresql", url.username, None, url.host, url.port, url.database, query)
    return shown.render_as_string().replace("%2F", "/")
