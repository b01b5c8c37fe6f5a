"""In a child process: undoes what a job has changed of the process, before the next job starts.

This runs after every job, however short, so each part first makes a cheap check.
"""

import logging
import os
import sys
import time
from contextlib import suppress
from operator import attrgetter
from typing import Any

from litequeue.system import files
from litequeue.worker.child.child_log import loggers

_LOGGER_SETTINGS = ("level", "disabled", "propagate", "handlers", "filters")
_settings_of = attrgetter(*_LOGGER_SETTINGS)


class Surroundings:
    """The directory, umask, environment, standard streams and logging, as they are now."""

    def __init__(self) -> None:
        self._directory = _directory()
        os.umask(umask := os.umask(0o077))  # It can be read only by setting it.
        self._umask = umask
        self._environment, self._streams, self._logging = _Environment(), _Streams(), _Logging()

    def restore(self) -> None:
        if self._directory and _directory() != self._directory:
            with suppress(OSError):
                os.chdir(self._directory)
        os.umask(self._umask)
        self._environment.restore()
        self._streams.restore()
        self._logging.restore()

    def close(self) -> None:
        self._environment.close()
        self._streams.close()


def _directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It was deleted.
        return None


class _Environment:
    """What a module sets as a job imports it is kept, because no later job would set it again."""

    def __init__(self) -> None:
        # The earlier value of each variable that the job has changed. None if there was none.
        self._before: dict[str, str | None] = {}
        self._environ, self._class, note = os.environ, type(os.environ), self._note

        # Only at the moment of a change can we tell whether an import makes it.
        class Watched(self._class):  # type: ignore[name-defined, misc]
            def __setitem__(self, name: str, value: str) -> None:
                note(name)
                super().__setitem__(name, value)

            def __delitem__(self, name: str) -> None:
                note(name)
                super().__delitem__(name)

        with suppress(TypeError):  # The application has put a plain dict in its place.
            self._environ.__class__ = Watched

    def _note(self, name: str) -> None:
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "_find_and_load":
            frame = frame.f_back
        if frame:
            self._before.pop(name, None)
        else:
            self._before.setdefault(name, self._environ.get(name))

    def restore(self) -> None:
        if self._before:
            for name, value in reversed(self._before.copy().items()):
                if value is None:
                    self._environ.pop(name, None)
                else:
                    self._environ[name] = value
            if "TZ" in self._before and sys.platform != "win32":
                time.tzset()
            self._before.clear()

    def close(self) -> None:
        with suppress(TypeError):
            self._environ.__class__ = self._class


class _Streams:
    def __init__(self) -> None:
        self._streams = {name: getattr(sys, name) for name in ("stdin", "stdout", "stderr")}
        # Without a stream, its number may be that of some other file.
        originals = {1: sys.__stdout__, 2: sys.__stderr__}
        self._copies: list[tuple[int, int]] = []
        for number in filter(originals.get, originals):
            with suppress(OSError):
                self._copies.append((os.dup(number), number))

    def restore(self) -> None:
        for copy, number in self._copies:
            files.redirect(copy, number)
        for name, stream in self._streams.items():
            # First, since a wrapper that the job put here closes the stream as it is dropped.
            setattr(sys, name, stream)
            try:
                if not getattr(stream, "closed", False):
                    continue
            except ValueError:  # Its buffer was detached.
                pass
            with suppress(OSError):
                self._reopen(name, stream)

    def _reopen(self, name: str, closed: object) -> None:
        number = list(self._streams).index(name)
        text: dict[str, Any] = {
            each: getattr(closed, each, None) for each in ("encoding", "errors")
        }
        stream = open(number, "w" if number else "r", buffering=1, closefd=False, **text)  # noqa: SIM115
        self._streams[name] = stream
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)

    def close(self) -> None:
        for copy, _ in self._copies:
            os.close(copy)


class _Logging:
    def __init__(self) -> None:
        self._manager = logging.root.manager
        self._disable = self._manager.disable
        self._remember()

    def _remember(self) -> None:
        self._loggers, self._named = loggers(), self._manager.loggerDict.copy()
        self._settings = [tuple(map(_copied, _settings_of(each))) for each in self._loggers]
        self._modules = len(sys.modules)

    def restore(self) -> None:
        if (
            self._manager.loggerDict == self._named
            and self._manager.disable == self._disable
            and list(map(_settings_of, self._loggers)) == self._settings
        ):
            return
        known = dict(zip(self._loggers, self._settings, strict=True))
        has_imported = len(sys.modules) != self._modules
        for logger in loggers():
            # A module that the job has imported sets its own logger up only once.
            if logger in known or not (has_imported and logger.name.split(".")[0] in sys.modules):
                settings = known.get(logger, (logging.NOTSET, False, True, [], []))
                for name, value in zip(_LOGGER_SETTINGS, settings, strict=True):
                    setattr(logger, name, value)
        logging.disable(self._disable)  # This also makes loggers forget which levels were enabled.
        self._remember()


def _copied(setting: object) -> object:
    return setting.copy() if isinstance(setting, list) else setting
