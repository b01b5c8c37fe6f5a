"""The crontabs that the runner's paths stand for: finding them, reading them, and seeing edits."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from litequeue.crontab import trust
from litequeue.crontab.parse import Entry, read_crontab, unreadable
from litequeue.model.errors import InvalidValue
from litequeue.system import machine

# What Debian's cron loads from /etc/cron.d. It keeps out the copies of editors and packagers.
_LOADED_NAME = re.compile(r"[A-Za-z0-9_-]+")
_OBVIOUS_COPY = re.compile(r"[.#].*|.*(~|\.dpkg-\w+)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class CrontabFile:
    path: str
    #: The runner's path that led to it: this one, or its folder.
    given: str
    entries: tuple[Entry, ...]


@dataclass(slots=True)
class Reading:
    """All that the paths held at one moment."""

    files: list[CrontabFile] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: What is wrong with each path that is not in `files`.
    errors: dict[str, str] = field(default_factory=dict)
    #: The absolute paths of the folders that could be listed, and of all files, good or bad.
    folders: set[str] = field(default_factory=set)
    found: set[str] = field(default_factory=set)

    def has_lost(self, file: str) -> bool:
        """Whether an absolute path is in one of the folders, and is no crontab there now."""
        return os.path.dirname(file) in self.folders and file not in self.found


@dataclass(frozen=True, slots=True)
class Sources:
    """Files and folders, and how to read the crontabs in them."""

    paths: Sequence[str]
    system: bool
    tz: str | None
    #: For `--check`, which may run on another machine: what depends on this one gets a warning.
    only_checking: bool = False

    def read(self, check: Callable[[str, Sequence[Entry]], None] | None = None) -> Reading:
        """`check` may refuse a file that has parsed, by raising `InvalidValue`."""
        reading = Reading()
        for given in self.paths:
            for path in self._files_in(given, reading) if os.path.isdir(given) else [given]:
                if os.path.abspath(path) in reading.found:
                    continue
                reading.found.add(os.path.abspath(path))
                try:
                    self._check_writers(path, reading)
                    crontab = read_crontab(path, system=self.system, tz=self.tz)
                    reading.warnings += crontab.warnings
                    if self.only_checking:
                        reading.warnings += _missing_users(path, crontab.entries)
                    if check:
                        check(path, crontab.entries)
                    reading.files.append(CrontabFile(path, given, crontab.entries))
                except InvalidValue as error:
                    reading.errors[path] = str(error)
        return reading

    def _check_writers(self, path: str, reading: Reading) -> None:
        privileged = trust.is_privileged()
        try:
            flaw = trust.find_flaw(path) if privileged or self.system else None
        except OSError as error:
            # Opening it all the same would give someone the time to supply the missing part.
            raise unreadable(path, error) from None
        if flaw and privileged and not self.only_checking:
            raise trust.refusal(path, flaw)
        if flaw:
            reading.warnings.append(f"{path}: a runner that is root would refuse it: {flaw}")

    def _files_in(self, folder: str, reading: Reading) -> list[str]:
        try:
            self._check_writers(folder, reading)
            names = sorted(os.listdir(folder))
        except InvalidValue as error:
            reading.errors[folder] = str(error)
            return []
        except OSError as error:
            reading.errors[folder] = f"cannot read the folder {folder}: {error.strerror}"
            return []
        reading.folders.add(os.path.abspath(folder))
        files = []
        for name in names:
            path = os.path.join(folder, name)
            status = _stat(path)
            # A dangling link counts as a file, so that it is reported. A pipe would block us.
            if status and not stat.S_ISREG(status.st_mode):
                continue
            if _LOADED_NAME.fullmatch(name):
                files.append(path)
            elif not _OBVIOUS_COPY.fullmatch(name):
                reading.warnings.append(
                    f"{path} is skipped, as by cron; in a folder, a crontab's name may hold only "
                    "letters, digits, _ and -"
                )
        return files

    def fingerprint(self) -> object:
        """Changes whenever a reading might.

        Paths are looked up afresh, through any links. So unlike a watch on a file, this follows
        an editor that renames a new file over it, and Kubernetes when it swaps a link above it.
        """
        paths = []
        for given in self.paths:
            try:
                names = sorted(filter(_LOADED_NAME.fullmatch, os.listdir(given)))
                paths += [os.path.join(given, name) for name in names]
            except OSError:
                paths.append(given)
        return [
            (path, status and (status.st_ino, status.st_size, status.st_ctime_ns, _flaw(path)))
            for path, status in zip(paths, map(_stat, paths), strict=True)
        ]


def _missing_users(path: str, entries: Sequence[Entry]) -> list[str]:
    first_lines = {each.user: each.line for each in reversed(entries) if each.user}
    return [
        f"{path}, line {line}: this machine has no user {user!r}, so a runner here would refuse "
        "the file; create the user, or name another"
        for user, line in sorted(first_lines.items(), key=lambda each: each[1])
        if machine.IS_UNIX and not machine.has_account(user)
    ]


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _flaw(path: str) -> str | None:
    """A change of rights on a folder above a file leaves the file's own status as it was."""
    try:
        return trust.find_flaw(path)
    except OSError:
        return None
