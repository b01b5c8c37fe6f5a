"""Where a crontab's runner keeps its state, out of other users' reach."""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from litequeue.api.inspector import Inspector, path_as_written
from litequeue.api.lite_queue import LiteQueue
from litequeue.crontab import trust
from litequeue.model.crontabs import digest
from litequeue.model.errors import InvalidValue
from litequeue.model.text import printable
from litequeue.model.values import DEFAULT
from litequeue.system import machine
from litequeue.worker.reporting.log import log


def label(crontab: str) -> str:
    """Names a crontab by its path. Its tasks are named after it, so this must never change."""
    # Links are not followed: a deployment that points one at a new release keeps its history.
    path = os.path.abspath(crontab)
    return f"{re.sub('[^A-Za-z0-9_]+', '-', Path(path).name).strip('-')[:40]}-{digest(path)[:8]}"


def _state_folder() -> Path:
    return platformdirs.user_state_path("litequeue") / "crontabs"


def open_queue(paths: Sequence[str], database: str | None, retention: float) -> LiteQueue:
    """Whatever this creates is private: it holds the variables, and says which commands run."""
    umask = os.umask(0o077)
    try:
        if database is None:
            database = str(_default_database(paths))
        if trust.is_privileged() and (file := path_as_written(database)):
            # Before SQLite opens it, and so writes to whatever it leads to.
            _make_folder(file.parent)
            _check(file)
            _check_files(os.path.realpath(file))
        return LiteQueue(
            database,
            namespace=DEFAULT,
            retention=retention,
            retries=0,
            max_payload=16 << 20,  # Room for the largest crontab, however much JSON escapes it.
        )
    finally:
        os.umask(umask)


def check_state(inspector: Inspector, *pid_folders: Path) -> None:
    """Raises `InvalidValue` if the runner is privileged, and others can change its state."""
    if not trust.is_privileged():
        return
    if os.path.isabs(location := inspector.location):
        _check_files(location)
    elif roles := inspector.other_writers():
        raise trust.refusal(
            "The database",
            f"other roles can write to its tables ({', '.join(roles)}); revoke their rights, or "
            "give the runner a database that its own role owns",
        )
    for folder in pid_folders:  # The runner ends the processes that are named there.
        _check(folder)


def _check_files(database: str) -> None:
    # Even a sticky folder will not do. SQLite's other files come and go, so someone could put
    # their own in place, and SQLite would take the pages in it for the database's.
    _check(Path(database).parent)
    for suffix in ("", "-wal", "-shm", "-journal", "-workers"):
        _check(Path(database + suffix))


def _make_folder(folder: Path) -> None:
    _check(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidValue(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another place with --db."
        ) from None
    _check(folder)  # In a sticky folder, someone else may have made it first.


def _check(path: Path) -> None:
    """A path that is missing passes, if all that there is of it does."""
    with suppress(OSError):
        if trust.is_privileged() and (flaw := trust.find_flaw(path)):
            raise trust.refusal("The database", flaw)


def _default_database(paths: Sequence[str]) -> Path:
    """That of the first path that has one, so that adding a path loses no history.

    The other paths get links to it, so that neither does taking that first one away.
    """
    _make_folder(_state_folder())
    places = {_state_folder() / f"{label(path)}.db": path for path in paths}
    chosen = next((place for place in places if place.exists()), next(iter(places)))
    chosen = chosen.parent / chosen.readlink() if chosen.is_symlink() else chosen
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
    host = machine.lasting_id() or socket.gethostname()  # Several may share a home folder.
    return _state_folder() / f"{label(crontab)}-{digest(location, host)}"
