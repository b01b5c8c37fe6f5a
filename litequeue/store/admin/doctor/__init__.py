"""Examines a database, even one that cannot be opened as a queue, and changes nothing."""

from contextlib import closing
from pathlib import Path

from litequeue.store.admin.doctor import postgres, sqlite
from litequeue.store.admin.doctor.findings import Finding
from litequeue.store.engine.opening import locate, open_any_format


def examine(target: str) -> list[Finding]:
    """Raises for what is missing, out of reach, or no database of ours."""
    if isinstance(place := locate(target), Path) and place.is_file():
        return sqlite.examine(place)
    # This refuses all but a server, in the words that every other command uses.
    with closing(open_any_format(place)) as db:
        return db.read(postgres.examine)
