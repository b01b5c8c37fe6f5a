"""A file through which any process can wake the one that waits on it."""

import sys

if sys.platform == "win32":
    from litequeue.system.doorbell.named_event import NamedEvent as Doorbell
    from litequeue.system.doorbell.named_event import wake

    #: How the file's name ends.
    KIND = "event"
else:
    from litequeue.system.doorbell.named_pipe import NamedPipe as Doorbell
    from litequeue.system.doorbell.named_pipe import wake

    KIND = "wake"

__all__ = ["KIND", "Doorbell", "wake"]
