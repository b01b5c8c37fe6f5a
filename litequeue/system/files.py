"""Files' identities, permissions and names, syncing them, and the kind of place they are in."""

import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from litequeue.system.imports import late_import

if sys.platform == "win32":
    import msvcrt
    from subprocess import STD_ERROR_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE

    from litequeue.system import windows_calls

#: Whether a file can be deleted or renamed while a process has it open.
OPEN_FILES_CAN_VANISH = sys.platform != "win32"

#: A device and an inode. No other file gets them while this one is open.
Identity = tuple[int, int]


def redirect(source: int, stream: int) -> None:
    """`os.dup2` onto a standard stream: 0, 1 or 2."""
    os.dup2(source, stream)
    if sys.platform == "win32":
        # That closed the stream's handle, but under pythonw Windows is not told of the new one.
        # `subprocess` would ask for the old one, and fail with WinError 6.
        which = (STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE)[stream]
        windows_calls.SetStdHandle(which, msvcrt.get_osfhandle(stream))


def identity(file: int | str | os.PathLike[str]) -> Identity | None:
    """None if there is no such file. Raises `OSError` if that cannot be told."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def make_folder(path: os.PathLike[str], like: os.stat_result) -> None:
    """Makes sure of a folder, for the use of whoever may use the file `like`."""
    if not os.access(path, os.W_OK):
        with suppress(OSError):
            os.rmdir(path)  # Left empty by another user, from before the file was shared.
    with suppress(FileExistsError):
        os.mkdir(path)
    if sys.platform != "win32":
        with suppress(OSError):  # A link to a folder elsewhere is left as its owner made it.
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                copy_permissions(descriptor, like)
            finally:
                os.close(descriptor)


def make_file(path: Path, like: os.stat_result | None) -> None:
    """Makes an empty file and any missing folders, for this user alone or for those of `like`."""
    readers = like.st_mode & 0o044 if like else 0
    for folder in reversed([each for each in path.parents if not os.path.isdir(each)]):
        with suppress(FileExistsError):
            folder.mkdir(0o700 | readers | readers >> 2)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if like:
            copy_permissions(descriptor, like)
    finally:
        os.close(descriptor)


def copy_permissions(descriptor: int, like: os.stat_result) -> None:
    """Copies the owner, group and mode, as far as this user may. On Windows, files inherit them."""
    if sys.platform != "win32":
        mode, present = like.st_mode & 0o666 | 0o600, os.fstat(descriptor).st_mode
        if stat.S_ISDIR(present):
            mode |= (mode & 0o444) >> 2 | present & stat.S_ISGID  # Who may read may also enter.
        with suppress(OSError):
            os.fchown(descriptor, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
        if os.fstat(descriptor).st_gid != like.st_gid:
            mode = mode & ~0o070 | (mode & 0o007) << 3  # Another group gets only what all get.
        with suppress(OSError):
            os.fchmod(descriptor, mode)


def share_with_group(path: str, like: Path) -> None:
    """Gives a file the group of the file `like`, if this user may."""
    if sys.platform != "win32":
        with suppress(OSError):
            if os.lstat(path).st_gid != (group := like.stat().st_gid):
                os.lchown(path, -1, group)


def sync(path: str | Path) -> None:
    """Returns once a file's contents are on the disk. It opens the file, and closes it."""
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Only this empties the drive's cache, but not all drives have it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_name(path: Path) -> None:
    """Makes a file's name outlast a power cut, which takes a sync of each folder on its way.

    Even of one that we did not make, as whoever did may not have synced it.
    """
    if sys.platform != "win32":  # It cannot sync a folder.
        for folder in path.parents:
            with suppress(OSError):  # We may not list it, or its disk has no such sync.
                sync(folder)
            if os.path.ismount(folder):
                break


def as_uri(path: Path) -> str:
    """A `file:` URI that SQLite takes."""
    if sys.platform == "win32":
        # In the usual form, the `?` of a `\\?\C:\` path would be read as the name of a host.
        return f"file:{quote(os.fsencode(path), safe='')}"
    return path.as_uri()


# What kind of place a path is in.

_FOLDER_NAMES = {
    "Dropbox": r"Dropbox( \(.+\)|-.+)?|.+ Dropbox",
    "OneDrive": r"OneDrive( - .+|-.+)?",
    "iCloud": r"iCloud ?Drive|Mobile Documents",
    "Google Drive": r"Google Drive|GoogleDrive-.+",
}
_ICLOUD = "Library/Mobile Documents/com~apple~CloudDocs"


def is_network_share(name: str) -> bool:
    r"""Whether it is a path like `\\server\share`, which only Windows has."""
    return sys.platform == "win32" and bool(re.match(r"(?i)[\\/]{2}(?![?.][\\/](?!UNC))", name))


def file_system(path: Path) -> str | None:
    """The kind of the innermost mount that holds `path`, such as ext4, if the system says."""
    with late_import():  # Only now, as `import litequeue` loads this module.
        import psutil
    try:
        kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    except OSError:
        return None
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), None) or None


def sync_service(path: Path) -> tuple[str, Path] | None:
    """A service that seems to copy `path` to the cloud, and the folder that it watches."""
    for folder in reversed(path.parents):
        if service := _syncs(folder):
            return service, folder
    return None


def _syncs(folder: Path) -> str | None:
    for service, pattern in _FOLDER_NAMES.items():
        if re.fullmatch(pattern, folder.name):
            return service
    # A file in the synced folder. The home folder has a folder of this name, for settings.
    if os.path.isfile(folder / ".dropbox"):
        return "Dropbox"
    roots = [os.environ.get(f"OneDrive{kind}") for kind in ("", "Consumer", "Commercial")]
    if folder in [Path(os.path.realpath(root)) for root in roots if root]:
        return "OneDrive"
    # With "Desktop & Documents Folders" on, macOS lists those two in iCloud Drive.
    if folder.name in ("Desktop", "Documents") and os.path.lexists(
        folder.parent / _ICLOUD / folder.name
    ):
        return "iCloud"
    return None
