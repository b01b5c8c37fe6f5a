"""Runs Windows CPython under Wine, with litequeue and the locked packages installed.

    python -m tests.wine FOLDER [WORDS...]

The words are Python's. The first run fills FOLDER with about 2 GB, and later ones use it again.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from tests.machine import apt_install, program

ROOT = Path(__file__).parents[1]
VERSION = "3.12"
_NO_SCREEN = ("/v", "Graphics", "/d", "null")


def need_wine():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("This needs Linux on x86-64. On Windows itself, run: python -m pytest")
    if not shutil.which("wine"):
        apt_install("--no-install-recommends", "wine", "wine64")
    if not shutil.which("wine"):
        sys.exit("This needs Wine 8 or later. On Debian: sudo apt-get install wine wine64")


def fetch_python(home):
    if not shutil.which("micromamba"):
        sys.exit(
            "This needs micromamba on the PATH, to fetch Windows CPython from conda-forge. Install "
            f"it, or copy a 64-bit Python {VERSION} for Windows to {home}, with python.exe on top."
        )
    create = ["micromamba", "create", "--quiet", "--yes", "--platform", "win-64", "--prefix", home]
    if subprocess.run([*create, "--channel", "conda-forge", f"python={VERSION}"]).returncode:
        shutil.rmtree(home, ignore_errors=True)
        sys.exit(
            "micromamba could not fetch Windows CPython from conda-forge. See its error above."
        )
    # These are laid out for Linux, and to Wine `lib` would be a second `Lib`.
    for name in ("bin", "lib"):
        shutil.rmtree(home / name, ignore_errors=True)


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "python"
        paths = (self.home, self.home / "Library/bin", self.home / "Scripts")
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment = inherited | {
            "LC_ALL": "C.UTF-8",  # By which Wine reads file names.
            "WINEPREFIX": str(folder / "prefix"),
            "TCL_LIBRARY": on_drive(self.home / "Library/lib/tcl8.6"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b",
            "WINEPATH": ";".join(map(on_drive, paths)),
        }

    def _quietly(self, *words):
        # With no pipe, as Wine's services outlive the call that starts them, and would hold it.
        nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.run(words, env=self.environment, **nowhere).returncode

    def __enter__(self):
        prefix = self.folder / "prefix"
        prefix.mkdir(exist_ok=True)
        self.__exit__()  # In case an earlier run was killed.
        self._quietly("wineserver", "--persistent")
        if self._quietly("wine", "winecfg", "-v", "win10"):
            self.__exit__()
            sys.exit(f"Wine did not start. To see why: WINEPREFIX={prefix} wineboot")
        # Windows that no screen shows, so that Tk needs no X server.
        self._quietly("wine", "reg", "add", r"HKCU\Software\Wine\Drivers", "/f", *_NO_SCREEN)
        return self

    def __exit__(self, *error):
        self._quietly("wineserver", "--kill")  # Ends the processes of this prefix alone.
        self._quietly("wineserver", "--wait")

    def python(self, *words):
        """Through pipes, because Python cannot use a file that Wine gives it as its output."""
        with subprocess.Popen(
            ["wine", self.home / "python.exe", *words],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            process.stdin.close()
            while output := process.stdout.read1():
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
        return process.returncode

    def _mend_wine_8(self):
        """Steers Python around what Wine 8 lacks. litequeue itself uses none of it."""
        (self.home / "DLLs/_wmi.pyd").unlink(missing_ok=True)
        (self.home / "Lib/sitecustomize.py").write_text("import _winapi\ndel _winapi.CopyFile2\n")
        # Extensions in Rust, such as Pydantic's, take their random numbers from this library.
        exports = self.folder / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        link = [program("ld", "binutils"), "-m", "i386pep", "--shared", "--entry=0", exports]
        subprocess.run([*link, "-o", self.home / "bcryptprimitives.dll"], check=True)

    def install_packages(self):
        stamp, lock = self.folder / "installed", ROOT / "requirements.lock"
        wanted = lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
        if stamp.exists() and stamp.read_bytes() == wanted:
            return
        self._mend_wine_8()
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
        uv += ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", VERSION]
        uv += ["--target", self.home / "Lib/site-packages", "--requirement", lock, "pip"]
        uv += ["--group", f"{ROOT / 'pyproject.toml'}:desktop"]
        subprocess.run(uv, check=True)
        # From inside, so that litequeue.exe is made, and the paths are Windows' own.
        offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
        if self.python("-m", "pip", "install", *offline, "--editable", on_drive(ROOT)):
            sys.exit("Could not install litequeue under Wine. See the error above.")
        stamp.write_bytes(wanted)


def main(folder, *words):
    need_wine()
    wine = Wine(Path(folder).resolve())
    if not (wine.home / "python.exe").exists():
        fetch_python(wine.home)
    with wine:
        wine.install_packages()
        return wine.python(*words)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
