"""Conditions for `requires=`, as in `@lq.task(requires=[on_mains, reachable("nas.local", 22)])`."""

import ctypes
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.text import quoted
from litequeue.system import windows_calls

__all__ = ["on_mains", "reachable"]

_POWER_SUPPLIES = Path("/sys/class/power_supply")
_IOKIT = "/System/Library/Frameworks/IOKit.framework/IOKit"
# What macOS estimates while it has mains power: kIOPSTimeRemainingUnlimited.
_UNLIMITED = -2.0
# Seconds for a connection to each of a host's addresses.
_CONNECT_TIMEOUT = 3.0


def on_mains() -> bool:
    """False while this machine runs on its battery. One without a battery is on mains."""
    if sys.platform == "win32":
        status = windows_calls.PowerStatus()
        windows_calls.GetSystemPowerStatus(status)
        return bool(status[0] != 0)  # ACLineStatus is 1 for online, and 255 for unknown.
    if sys.platform == "darwin":
        time_remaining = ctypes.CDLL(_IOKIT).IOPSGetTimeRemainingEstimate
        time_remaining.restype = ctypes.c_double
        return bool(time_remaining() == _UNLIMITED)
    # A mouse's or a headset's battery has the scope "Device".
    supplies = [each for each in _POWER_SUPPLIES.glob("*") if _read(each, "scope") != "Device"]
    # A battery can drain while it is plugged in, down to its charging limit or under heavy load.
    if any(_read(each, "type") == "Mains" and _read(each, "online") == "1" for each in supplies):
        return True
    # A USB port can be "online" while it gives power, so only the battery tells.
    return not any(_read(each, "status") == "Discharging" for each in supplies)


def _read(supply: Path, attribute: str) -> str:
    try:
        return (supply / attribute).read_text().strip()
    except OSError:
        return ""  # Each kind of supply has its own attributes.


def reachable(host: str, port: int) -> Callable[[], bool]:
    """A condition that is true while `host` accepts TCP connections on `port`."""
    host = checks.name("host", host)
    try:
        usable = host.encode("idna") and host.count(":") != 1 and not set(host) & set("/@[ \t\n")
    except UnicodeError:
        usable = False
    if not usable:
        raise InvalidValue(
            f'host must be a name or an address alone, such as "nas.local", not {quoted(host)}.'
        )
    return _Reachable(host, checks.integer("port", port, 1, 65535))


@dataclass(frozen=True)
class _Reachable:
    """Equal ones are one condition, which is asked once for all the tasks that require it."""

    host: str
    port: int
    # Offline, the system's resolver takes its time to give up, and that is no hang.
    _hangs_after = 60.0

    @property
    def __name__(self) -> str:
        return f"reachable({self.host!r}, {self.port})"

    def __call__(self) -> bool:
        try:
            socket.create_connection((self.host, self.port), _CONNECT_TIMEOUT).close()
        except OSError:
            return False
        return True
