"""Finds the programs that tests need, and installs Debian's where it may."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

from filelock import FileLock


def apt_install(*packages):
    """Does nothing unless run as root. Processes take turns, as apt runs only once at a time."""
    if not shutil.which("apt-get") or os.geteuid() != 0:
        return
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    with FileLock(Path(tempfile.gettempdir(), "litequeue-tests-apt.lock")):
        for words in (["update"], ["install", "--yes", *packages]):
            subprocess.run(["apt-get", "-qq", *words], env=environment)


def program(name, package):
    if not shutil.which(name):
        apt_install(*package.split())
    path = shutil.which(name)
    assert path, f"The tests need {name}. Install it (on Debian, the package {package})."
    return path


if __name__ == "__main__" and sys.argv[1:] == ["desktop"]:
    if sys.platform == "linux":  # What PyInstaller and Qt need there.
        program("objdump", "binutils")
        if not all(map(find_library, ("EGL", "GL", "xkbcommon", "dbus-1", "fontconfig"))):
            apt_install("libegl1", "libgl1", "libxkbcommon0", "libdbus-1-3", "libfontconfig1")
elif __name__ == "__main__":
    # Before the tests, so that no install counts against a test's time limit.
    from tests import postgres_server

    for name in ("chromium", "git", "jq", "rsync", "strace", "Xvfb"):
        if not shutil.which(name):
            apt_install(name.lower())
    if sys.platform == "linux" and not shutil.which("gcc"):
        apt_install("gcc", "libc6-dev")
    with suppress(RuntimeError):  # Then the tests that need it fail, and say what to do.
        postgres_server.programs()
        postgres_server.pgbouncer()
