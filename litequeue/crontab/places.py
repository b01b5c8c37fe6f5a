"""Where a crontab's runner keeps its state, out of other users' reach."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from litequeue.api.lite_queue import LiteQueue
from litequeue.crontab.names import digest, label
from litequeue.model.text import printable
from litequeue.model.values import DEFAULT
from litequeue.worker.reporting.log import log


def _state_folder() -> Path:
    return platformdirs.user_state_path("litequeue") / "crontabs"


def open_queue(paths: Sequence[str], database: str | None, retention: float) -> LiteQueue:
    """Whatever this creates is private: it holds the variables, and says which commands run."""
    umask = os.umask(0o077)
    try:
        return LiteQueue(
            _default_database(paths) if database is None else database,
            namespace=DEFAULT,
            retention=retention,
            retries=0,
            max_payload=16 << 20,  # Room for the largest crontab, however much JSON escapes it.
        )
    finally:
        os.umask(umask)


def _default_database(paths: Sequence[str]) -> Path:
    """That of the first path that has one, so that adding a path loses no history.

    The other paths get links to it, so that neither does taking that first one away.
    """
    places = {_state_folder() / f"{label(path)}.db": path for path in paths}
    chosen = next((place for place in places if place.exists()), next(iter(places)))
    chosen = chosen.parent / chosen.readlink() if chosen.is_symlink() else chosen
    chosen.parent.mkdir(parents=True, exist_ok=True)
    for place, path in places.items():
        if place.exists() and not place.samefile(chosen):
            message = f"The history of {path} stays behind in {place}. To use that one, pass --db."
            log.warning("%s", printable(message))
        elif place != chosen:
            with suppress(FileExistsError):
                place.symlink_to(chosen.name)
    return chosen


def pid_folder(crontab: str, location: str) -> Path:
    """Beside a database file, where every runner looks, or else in the state folder."""
    if os.path.isabs(location):
        return Path(f"{location}-{label(crontab)}")
    return _state_folder() / f"{label(crontab)}-{digest(location, socket.gethostname())}"
