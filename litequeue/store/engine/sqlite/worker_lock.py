"""The locks and doorbells in the folder beside the database: of workers, and of listeners."""

import math
import os
import re
import secrets
import threading
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from pathlib import Path

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable, UnusableDatabase
from litequeue.store.engine.changes import POLL
from litequeue.system import doorbell, file_lock, files
from litequeue.system.file_lock import FileLock

#: Seconds between a worker's checks that its files are still there.
RENEWAL = 0.5
# The same while its doorbell would ring if one of them went.
_WATCHED_RENEWAL = 60.0
# A hinted worker polls quickly for a while, and so finds what follows without another hint.
_HINT_GAP = 0.002
# How the name of a `FileListener`'s doorbell ends.
_LISTENER = "watch"
_NAME = re.compile(rf"([0-9]+)\.(lock|{doorbell.KIND}|{_LISTENER}|error)(\.[0-9a-f]+)?")


class WorkerFolder:
    def __init__(self, database: Path) -> None:
        self.path = database.with_name(f"{database.name}-workers")
        #: When this process last found a lock file of its own deleted.
        self.disturbed_at = -math.inf
        #: For each lock that this process has taken here, the function that renews it.
        self.own: dict[int, Callable[[], None]] = {}
        self._database = database
        self._next_hint = self._next_for_listeners = 0.0

    def file(self, worker: int, kind: str) -> Path:
        return self.path / f"{worker}.{kind}"

    def vital_paths(self, worker: int) -> list[Path]:
        """All whose change a worker must notice. Every commit writes the -wal."""
        database = [Path(f"{self._database}{ending}") for ending in ("-wal", "-shm", "")]
        return [*database, self.path.parent, self.path, self.file(worker, "lock")]

    def make(self) -> os.stat_result:
        """Makes the folder. Returns the database's permissions, which the files in it follow."""
        like = self._database.stat()
        files.make_folder(self.path, like)
        return like

    def alive(self, worker: int) -> bool:
        try:
            return file_lock.is_locked(self.file(worker, "lock"))
        except OSError:
            return True  # This user may not read the file. If the worker died, it shows as frozen.

    def grace(self, worker: int) -> float:
        """A free lock proves death at once. A deleted one may yet be renewed."""
        for ours, renew in list(self.own.items()):
            if ours != worker:
                renew()  # To learn whether ours is deleted too.
        if clock.awake() < self.disturbed_at + 2 * RENEWAL:
            # Whatever deletes our lock may delete a living worker's as often as that renews it,
            # so that we never see it. Until it stops, no one is taken for dead.
            return math.inf
        return 0.0 if os.path.exists(self.file(worker, "lock")) else 2 * RENEWAL

    def forget(self, worker: int) -> None:
        """Removes a worker's files, unless some process still holds its lock."""
        if not self.alive(worker):
            for kind in (doorbell.KIND, _LISTENER, "error", "lock"):
                with suppress(OSError):
                    self.file(worker, kind).unlink()

    def sweep(self, spare: Collection[int]) -> None:
        """Removes the files of dead workers, even of one that died before it registered."""
        for worker, path in self._files():
            if worker not in spare and worker not in self.own and not self.alive(worker):
                with suppress(OSError):
                    path.unlink()

    def _files(self) -> list[tuple[int, Path]]:
        try:
            names = os.listdir(self.path)
        except OSError:
            return []
        return [(int(ours[1]), self.path / ours[0]) for ours in map(_NAME.fullmatch, names) if ours]

    def leave_error(self, error: str) -> None:
        """Tells other processes what our workers can no longer tell them through the database."""
        for worker in list(self.own):
            with suppress(OSError), self.file(worker, "error").open("xb") as file:
                file.write(error.encode(errors="backslashreplace"))
                files.copy_permissions(file.fileno(), self.file(worker, "lock").stat())

    def raise_any_error(self) -> None:
        """Raises the error that a living worker has left, if any."""
        for worker, path in self._files():
            with suppress(OSError):
                if path.suffix == ".error" and self.alive(worker) and (said := path.read_bytes()):
                    raise UnusableDatabase(f"A worker has stopped: {said.decode(errors='replace')}")

    def hint(self) -> None:
        """Tells the workers to look at the database. They also poll, so a lost hint only delays."""
        now = clock.awake()
        if now < self._next_hint:
            return
        self._next_hint = self._next_for_listeners = now + _HINT_GAP
        self._ring(f".{doorbell.KIND}", f".{_LISTENER}")

    def hint_listeners(self) -> None:
        """`hint`, for a change that gives the workers nothing to do."""
        if (now := clock.awake()) >= self._next_for_listeners:
            self._next_for_listeners = now + _HINT_GAP
            self._ring(f".{_LISTENER}")

    def _ring(self, *endings: str) -> None:
        with suppress(OSError):
            for name in os.listdir(self.path):
                if name.endswith(endings):
                    doorbell.wake(os.path.join(self.path, name))


class FileListener:
    """Hears of commits by a doorbell, and by `version`, which changes with each.

    It also looks at that now and then: ever less often after a ring, and at least every `POLL`. So
    it learns of a commit that rang no bell, such as one of the application's own connection.
    """

    _SOONEST = 0.001

    def __init__(
        self, folder: WorkerFolder, version: Callable[[], Hashable], closed: Callable[[], None]
    ) -> None:
        self._folder, self._version, self._closed = folder, version, closed
        self._seen, self._nap = version(), self._SOONEST
        self._id, self._woken = secrets.randbits(53), threading.Event()
        self._lock: FileLock | None = None
        self._bell: doorbell.Doorbell | None = None
        with suppress(OSError):  # In a folder that we may only read, polling does it all.
            like = folder.make()
            # By this lock, a sweep can tell our doorbell from one that a dead process has left.
            self._lock = FileLock(folder.file(self._id, "lock"), like)
            self._bell = doorbell.make(folder.file(self._id, _LISTENER), like)
        self.is_prompt = self._bell is not None

    def wait(self, seconds: float) -> bool:
        rung = (self._bell or self._woken).wait(min(seconds, self._nap))
        before, self._seen = self._seen, self._version()
        self._nap = self._SOONEST if rung else min(self._nap * 2, POLL)
        return self._seen != before

    def wake(self) -> None:
        self._woken.set()
        if self._bell:
            self._bell.wake()

    def close(self) -> None:
        for each in (self._bell, self._lock):
            if each:
                each.close()
        self._folder.forget(self._id)
        self._closed()


# One worker's own files, which it makes again if something deletes them.

_TRIES = 20


class _RenewedLock:
    """One process's share in a worker's lock."""

    def __init__(self, folder: WorkerFolder, worker: int) -> None:
        self.worker, self._folder = worker, folder
        self._mutex, self._stopped = threading.Lock(), threading.Event()
        try:
            self._lock = self._take()
        except OSError as error:
            raise DatabaseUnavailable(
                f"Cannot take a worker's lock in {folder.path}: {error.strerror}. "
                "Make that folder writable."
            ) from error

    def _take(self) -> FileLock:
        def once() -> FileLock:
            return FileLock(self._folder.file(self.worker, "lock"), self._folder.make())

        for _ in range(_TRIES):
            # Between our steps, a sweep may take the new file, or a cleaner the folder.
            with suppress(FileNotFoundError):
                return once()
        return once()

    def renew(self) -> None:
        """Takes the lock again if something, such as a cleaner of old files, has deleted it."""
        if not self._lock.held:  # As in a forked child, where the mutex may be a lost thread's.
            return
        with self._mutex, suppress(OSError):
            if self._lock.held and self._lock.deleted:
                self._folder.disturbed_at = clock.awake()
                old, self._lock = self._lock, self._take()
                old.close()

    def close(self) -> None:
        self._stopped.set()
        if self._lock.held:
            with self._mutex:
                self._lock.close()


class FileWorkerLock(_RenewedLock):
    """The operating system frees the lock when the process ends, however it ends."""

    def __init__(self, folder: WorkerFolder, worker: int) -> None:
        super().__init__(folder, worker)
        self._bell: doorbell.Doorbell | None = None
        self._renew_bell()
        self._renewed_at, self._gap, self._watched = clock.awake(), RENEWAL, False
        folder.own[worker] = self.renew

    def wait(self) -> bool:
        while not self._stopped.is_set():
            if (left := self._renewed_at + self._gap - clock.awake()) <= 0:
                # Read first, so that the long gap follows a check that began after the watch.
                self._gap = _WATCHED_RENEWAL if self._watched else RENEWAL
                self._renewed_at = clock.awake()
                self.renew()
                if self._renew_bell():
                    break  # Any hint that was sent meanwhile is lost.
            elif self._bell is None:
                self._stopped.wait(left)
            elif self._bell.wait(left):
                break
        with self._mutex:
            self._watched, self._gap = False, RENEWAL
        return not self._stopped.is_set()

    def watch(self) -> bool:
        with self._mutex:
            paths = self._folder.vital_paths(self.worker)
            self._watched = self._bell is not None and self._bell.watch_once(paths)
            return self._watched

    def _renew_bell(self) -> bool:
        """Returns whether it made one. Where there can be none, polling does it all."""
        with self._mutex, suppress(OSError):
            if (old := self._bell) is None or old.deleted:
                path = self._folder.file(self.worker, doorbell.KIND)
                self._bell = doorbell.make(path, self._folder.make())
                if old:
                    old.close()
                return True
        return False

    def stop_waiting(self) -> None:
        self._stopped.set()
        with self._mutex:
            if self._bell:
                self._bell.wake()

    def close(self) -> None:
        self._folder.own.pop(self.worker, None)
        super().close()
        bell, self._bell = self._bell, None
        if bell:
            bell.close()
        self._folder.forget(self.worker)


class FileHold(_RenewedLock):
    """Another process's share in a worker's lock. No one waits on it, so a thread renews it."""

    def __init__(self, folder: WorkerFolder, worker: int) -> None:
        super().__init__(folder, worker)
        with suppress(RuntimeError):  # Without a thread it still holds, until its file is deleted.
            threading.Thread(target=self._keep, name="litequeue-hold", daemon=True).start()

    def _keep(self) -> None:
        while not self._stopped.wait(RENEWAL):
            self.renew()
