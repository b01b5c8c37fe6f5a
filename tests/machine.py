"""Finds the programs that tests need, and installs Debian's where it may."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from filelock import FileLock


def apt_install(package):
    """Returns whether it could try. Test processes take turns, as apt runs only once at a time."""
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        return False
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    with FileLock(Path(tempfile.gettempdir(), "litequeue-tests-apt.lock")):
        for words in (["update"], ["install", "--yes", package]):
            subprocess.run(["apt-get", "-qq", *words], env=environment, check=True)
    return True


def program(name, package):
    if not shutil.which(name):
        apt_install(package)
    path = shutil.which(name)
    assert path, f"The tests need {name}. Install it (on Debian, the package {package})."
    return path
