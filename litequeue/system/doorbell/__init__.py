"""A file through which any process can wake the one that waits on it."""

import sys
from typing import Protocol

if sys.platform == "win32":
    from litequeue.system.doorbell.named_event import NamedEvent as make
    from litequeue.system.doorbell.named_event import wake
elif sys.platform == "linux":
    from litequeue.system.doorbell.named_pipe import wake
    from litequeue.system.doorbell.watched_file import make
else:
    from litequeue.system.doorbell.named_pipe import NamedPipe as make
    from litequeue.system.doorbell.named_pipe import wake

#: How the file's name ends.
KIND = "event" if sys.platform == "win32" else "wake"


class Doorbell(Protocol):
    @property
    def deleted(self) -> bool:
        """Whether its path no longer leads to it, so that others cannot ring."""

    def wait(self, seconds: float) -> bool:
        """Returns whether it may have been rung."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


__all__ = ["KIND", "Doorbell", "make", "wake"]
