"""Carries messages between a worker and its child.

Both ends are ours and run as one user, so messages are pickled.
"""

import pickle
import selectors
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("Q")
_CHUNK = 1 << 16


class MessageSocket:
    """Each message goes behind its length. One thread at a time may send."""

    def __init__(self, connection: socket.socket, *, blocking: bool) -> None:
        """Unless `blocking`, what cannot be sent at once goes during later calls of `receive`."""
        self._socket, self._blocking = connection, blocking
        connection.setblocking(blocking)
        self._received, self._unsent = bytearray(), bytearray()
        self._selector = selectors.DefaultSelector()
        self._selector.register(connection, selectors.EVENT_READ)
        #: Whether the other end has gone.
        self.ended = False

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = _LENGTH.pack(len(data)) + data
        if self._blocking:
            self._socket.sendall(data)
        else:
            self._unsent += data
            self._push()

    def _push(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # Reading finds the end.
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
        self._selector.modify(self._socket, wanted)

    def receive(self, timeout: float | None) -> list[Any]:
        """The messages that have come, waiting at most `timeout` seconds for any bytes.

        Unless `blocking`, those include every one that was sent before this call.
        """
        for _, events in self._selector.select(timeout):
            if events & selectors.EVENT_WRITE:
                self._push()
            if events & selectors.EVENT_READ:
                self._pull()
        messages, buffer, start = [], self._received, 0
        size, length_at, loads = len(buffer), _LENGTH.unpack_from, pickle.loads
        while start + 8 <= size and (end := start + 8 + length_at(buffer, start)[0]) <= size:
            messages.append(loads(buffer[start + 8 : end]))
            start = end
        del buffer[:start]
        return messages

    def _pull(self) -> None:
        while True:
            try:
                data = self._socket.recv(_CHUNK)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._received += data
            self.ended = not data
            if self._blocking or len(data) < _CHUNK:
                return

    def close(self) -> None:
        self._selector.close()
