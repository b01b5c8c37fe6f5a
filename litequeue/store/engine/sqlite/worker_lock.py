"""A worker's lock file and doorbell, which it makes again if something deletes them."""

import threading
from contextlib import suppress

from litequeue.model import clock
from litequeue.model.errors import DatabaseUnavailable
from litequeue.store.engine.sqlite.worker_folder import RENEWAL, WorkerFolder
from litequeue.system import doorbell
from litequeue.system.file_lock import FileLock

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
        self._renew_at = clock.awake() + RENEWAL
        folder.own[worker] = self.renew

    def wait(self) -> bool:
        while not self._stopped.is_set():
            if (left := self._renew_at - clock.awake()) <= 0:
                self._renew_at = clock.awake() + RENEWAL
                self.renew()
                if self._renew_bell():
                    return True  # Any hint that was sent meanwhile is lost.
            elif self._bell is None:
                self._stopped.wait(left)
            elif self._bell.wait(left):
                return True
        return False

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
