"""`worker --reload`: runs the same command in a child, and again whenever the source changes.

This process runs no job, as it would go on with the old code.
"""

import importlib.util
import os
import signal
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from litequeue.cli.output import say
from litequeue.system.signals import OWN_GROUP, STOP_CHILD, STOP_SIGNALS

#: In the child's environment, the watching process's id.
_WATCHER = "LITEQUEUE_RELOADER"


def is_child() -> bool:
    """Whether a watching process started this one."""
    return _WATCHER in os.environ


def stop_with_watcher() -> None:
    """Has this child stop when the watching process ends, even if that is killed."""
    import psutil

    watcher = int(os.environ.pop(_WATCHER))  # Or what our jobs start would inherit it.

    def wait_and_stop() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(watcher).wait()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_and_stop, name="litequeue-reload", daemon=True).start()


def source_folders(modules: Iterable[str]) -> list[Path]:
    """The current folder, and those that `modules` come from, unless they are installed."""
    here, places = Path.cwd(), list[str]()
    for top in {module.partition(".")[0] for module in modules} - {"", "litequeue"}:
        if spec := importlib.util.find_spec(top):  # For a name without a dot, it imports nothing.
            places += spec.submodule_search_locations or [spec.origin or ""]
    roots = {Path(place).resolve().parent for place in places if os.path.exists(place)}
    installed = Path(sysconfig.get_path("purelib")).resolve()
    return [here, *(root for root in roots - {installed} if not root.is_relative_to(here))]


class _Child:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._reported = False

    def start(self) -> None:
        # Apart from the terminal's signals: with ours as well, one Ctrl-C would count as two.
        self._process = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            env=os.environ | {_WATCHER: str(os.getpid())},
            start_new_session=True,
            creationflags=OWN_GROUP,
        )
        self._reported = False

    def ask_to_stop(self) -> None:
        if self._process:
            self._process.send_signal(STOP_CHILD)

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def report_any_end(self) -> None:
        if self._process and self._process.poll() is not None and not self._reported:
            self._reported = True
            say("The worker has ended. It starts again at the next change.", err=True)


def supervise(folders: Iterable[Path]) -> None:
    """Returns after SIGINT or SIGTERM, once the child has stopped."""
    import watchfiles

    child, signals = _Child(), []

    def pass_on(number: int, frame: object) -> None:
        signals.append(number)
        child.ask_to_stop()

    for each in STOP_SIGNALS:
        signal.signal(each, pass_on)
    batches = watchfiles.watch(
        *folders,
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    # The first child starts once the watch has begun, so that no change falls between the two.
    for number, changes in enumerate(batches):
        if signals:
            break
        if changes or number == 0:
            _restart(child, sorted({path for _, path in changes}), signals)
        else:
            child.report_any_end()
    child.wait()


def _restart(child: _Child, changed: list[str], signals: list[int]) -> None:
    if changed:
        say(f"{changed[0]} has changed, so the worker restarts.", err=True)
        child.ask_to_stop()
        child.wait()
    for path in changed:
        # Python trusts its compiled copy if the size is the same, and the time to the second.
        with suppress(OSError):
            os.unlink(importlib.util.cache_from_source(path))
    if not signals:
        child.start()
        if signals:  # It came during the start, and was passed on to the earlier child.
            child.ask_to_stop()
