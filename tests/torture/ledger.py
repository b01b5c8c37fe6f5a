"""What each process saw, written outside the database in a way that survives kill -9."""

import ctypes
import os
import struct
import sys
import time
from enum import IntEnum, auto

# 32 bytes, so that no entry straddles a page, where a kill could cut a write short.
_ENTRY = struct.Struct("<HHIqqd")
# `os.write` gives up the GIL, and those switches of thread cost more than a tiny job does.
_write = ctypes.PyDLL("ucrtbase")._write if sys.platform == "win32" else ctypes.PyDLL(None).write
_write.argtypes = (ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
#: A ticket names one call of `enqueue` or one batch. Its low bits are the number of its jobs.
TICKET_SIZE = 0xFFF


class Kind(IntEnum):
    """Each entry is (kind, task, attempt, subject, value, time). The subject is mostly a job."""

    ACCEPTED = auto()  # The value is the job's argument.
    DUPLICATE = auto()
    AFTER = auto()  # The value is the job that it waits for.
    STARTED = auto()  # The value is the job's argument, or its slot.
    RETURNED = auto()
    RAISED = auto()
    SUSPENDED = auto()
    PULSE = auto()  # A handler in a child process is still going.
    STEP_RAN = auto()  # In place of the task, the step's number.
    STEP_GAVE = auto()  # The value is the attempt that computed the step.
    REFUSED = auto()  # The value is the process.
    REPLACING = auto()  # The value is the ticket of a call that is about to be made.
    REPLACED = auto()  # That call has returned.
    CANCELLING = auto()
    CANCELLED = auto()  # `cancel` has returned True.
    GATHERED = auto()  # The value is a child. For task and attempt, its position and its result.
    NAPPING = auto()  # `suspend` is about to be called.
    NAPPED = auto()
    SENDING = auto()  # The subject is the receiver, and the value is the message.
    RECEIVED = auto()  # The value is the message, or 0. In place of the task, the wait's number.
    PAUSING = auto()
    PAUSED = auto()  # `pause` has returned True.
    UPDATED = auto()  # `update` has found it paused and not held, and put the value in its `meta`.
    READ_META = auto()  # The value is what its handler found there.
    RESUMING = auto()
    RESUMED = auto()
    LEFT_PAUSED = auto()  # It was still paused after the storm.
    DIALLING = auto()  # The value is the concurrency that a limit is about to get.
    DIALLED = auto()
    REVIVED = auto()
    SABOTAGED = auto()  # The subject is the sabotage's number.
    # From here on, the subject is a process.
    SEATED = auto()  # The value is the worker's `coroutines`, or 0.
    KILLED = auto()
    POISONED = auto()
    FELL = auto()  # It ended by itself. The value is its exit code.
    FROZEN = auto()
    THAWED = auto()
    LOCKED = auto()
    JUMPED = auto()  # The value is the wall clock less `perf_counter`, in microseconds.


class Ledger:
    """Times are of `perf_counter`, which all processes share and no jump moves."""

    def __init__(self, folder, process, child=""):
        """A worker's child writes under the worker's number, in a file of its own."""
        self.folder, self.process = folder, process
        path = folder / f"{process}{child and f'-{child}'}.ledger"
        self._file = os.open(
            path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        )

    def note(self, kind, subject=0, value=0, task=0, attempt=0):
        self._append(_ENTRY.pack(kind, task, attempt, subject, value, time.perf_counter()))

    def accepted(self, jobs, value):
        now, kind = time.perf_counter(), int(Kind.ACCEPTED)
        self._append(b"".join([_ENTRY.pack(kind, 0, 0, job.id, value, now) for job in jobs]))

    def complain(self, text):
        with (self.folder / f"{self.process}.errors").open("a") as file:
            print(text, file=file)

    def _append(self, entries):
        if _write(self._file, entries, len(entries)) != len(entries):
            raise OSError("The ledger could not be written. Is the disk full?")


class NoLedger:
    """For a run that nobody judges by its ledgers."""

    process = 0

    def note(self, *entry, **fields):
        pass

    accepted = note

    def complain(self, text):
        print(text, file=sys.stderr)


def exists(folder, process):
    return (folder / f"{process}.ledger").exists()


def read(folder):
    """Yields each process's number and its entries."""
    for path in folder.glob("*.ledger"):
        yield int(path.stem.partition("-")[0]), _ENTRY.iter_unpack(path.read_bytes())
