"""Ways for a process to lose the use of its disk, for real and without harm to any other."""

import ctypes
import os
import resource
from contextlib import contextmanager

_CAPABILITY_VERSION_3 = 0x20080522


def obey_permissions():
    """Gives up root's right to write anywhere, for this thread and those that it starts."""
    if os.geteuid() == 0:
        header, none = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0


@contextmanager
def full(folder):
    """The kernel refuses this process's every write to a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    """The database's files, and the folder that they are in, lose their write permission."""
    modes = {path: path.stat().st_mode for path in [folder, *folder.glob("jobs.db*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    # Permissions bind only new descriptors, and a fork makes the queue close those that it has.
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        for path, mode in modes.items():
            if path.exists():
                path.chmod(mode)
