"""Spawns another Python that has a socket to this one, and ends it with all that it has started."""

import faulthandler
import io
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

import psutil

from litequeue.system import clock, files, forks, processes
from litequeue.system.forks import on_fork

# A `ProcessTree` keeps a child process and all that it starts together, so that they can be killed,
# and die with us. No thread of the child process can see to that, because C code may hold its
# interpreter's lock for ever.

if sys.platform == "win32":
    from litequeue.system.job_object import JobObject

    ProcessTree = JobObject
else:
    _WATCHDOG = 'trap "" HUP INT TERM; read -r never; kill -s KILL 0'

    class ProcessTree:
        """A process group, led by a shell that kills the group when its input from us ends.

        That input ends when this process does, however it ends. Linux's own PR_SET_PDEATHSIG would
        spare the processes that the child process starts, and macOS has nothing like it.
        """

        def __init__(self) -> None:
            with forks.pipes.no_forks:
                theirs, self._lifeline = os.pipe()
                forks.pipes.listed.add(self._lifeline)
            try:
                self._watchdog = _popen(
                    ["/bin/sh", "-c", _WATCHDOG],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},  # A frozen program's would have the shell load that one's libraries.
                    process_group=0,
                )
            except BaseException:
                self._cut_lifeline()
                raise
            finally:
                os.close(theirs)

        def spawn(self, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
            """The group is not the terminal's foreground one, so Ctrl-C does not reach it."""
            return _popen(command, process_group=self._watchdog.pid, **options)

        def members(self) -> list[psutil.Process]:
            group = self._watchdog.pid
            return [each for _, each in processes.in_groups([group]) if each.pid != group]

        def kill(self) -> None:
            # The leader is not reaped until `close`, so its number cannot be another group's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)

        def close(self) -> None:
            self.kill()
            self._cut_lifeline()
            self._watchdog.wait()

        def _cut_lifeline(self) -> None:
            with forks.pipes.no_forks:
                forks.pipes.listed.remove(self._lifeline)
                os.close(self._lifeline)

    def _popen(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        # Popen waits for the end of a pipe that it has open for a moment. If another thread forked
        # just then, that wait would last as long as the fork lives.
        with forks.pipes.no_forks:
            return subprocess.Popen(command, **options)


# The child process's path comes first, as litequeue itself may be found only through it.
_BOOTSTRAP = """
import pickle, sys
try:
    sys.path[:], sys.argv[:], entry, ends, by_file = pickle.load(sys.stdin.buffer)
except EOFError:
    sys.exit(1)
from litequeue.worker.child.process import enter
enter(entry, ends, by_file)
"""
#: In a frozen program's child process, the code of its script, which is in no file.
frozen_script: CodeType | None = None


def _find_python() -> str:
    """In a program that embeds Python, such as uWSGI, `sys.executable` is that program."""
    spawn = sys.modules.get("multiprocessing.spawn")
    # Until `multiprocessing.set_executable`, it is whatever `sys.executable` once was.
    chosen = os.fsdecode((spawn and spawn.get_executable()) or sys.executable)
    for path in (chosen, sys.executable):
        if re.search("python|pypy", os.path.basename(path), re.IGNORECASE):
            return path
    if chosen != sys.executable:
        return chosen
    name = "python{}.{}".format(*sys.version_info)
    for prefix in (sys.prefix, sys.base_exec_prefix):
        for place in (f"bin/{name}", "Scripts/python.exe", "python.exe"):
            if os.path.isfile(path := os.path.join(prefix, place)):
                return path
    return sys.executable


def _loaded_by_file() -> dict[str, str]:
    """The files that uWSGI's --wsgi-file has loaded, by the module names that it made up."""
    modules = sys.modules.copy().items()
    made_up = {name: each.__file__ for name, each in modules if name.startswith("uwsgi_file_")}
    return {name: os.path.abspath(file) for name, file in made_up.items() if file}


class _FileFinder:
    """Lets a child process import the modules of `_loaded_by_file`."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if file := self._files.get(name):
            return spec_from_file_location(name, file, loader=SourceFileLoader(name, file))
        return None


def _command() -> tuple[list[str], dict[str, str]]:
    """The child process's command line and environment."""
    python, environment = sys.executable, dict(os.environ)
    if getattr(sys, "frozen", False):
        if (flag := getattr(sys, "_litequeue_child_flag", None)) is None:
            # It would start the whole application again, and that one another.
            raise OSError(
                "this program was frozen without litequeue's PyInstaller hook. Freeze it with "
                "PyInstaller, where litequeue is installed, or leave process=True out"
            )
        return [python, flag], environment
    if (found := _find_python()) != python:
        python = found
    elif sys.platform == "win32" and (base := getattr(sys, "_base_executable", python)) != python:
        # A virtualenv's python.exe only launches the real one, whose pid we would not know.
        python, environment["__PYVENV_LAUNCHER__"] = base, python
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [python, *flags, "-P", "-c", _BOOTSTRAP], environment


class SpawnedPython:
    """The child process calls `entry`, a `module:function`, with its end of `socket`."""

    def __init__(self, entry: str) -> None:
        with ExitStack() as on_error:
            self._tree = ProcessTree()
            on_error.callback(self._tree.close)
            self.socket, theirs = socket.socketpair()
            on_error.enter_context(self.socket)
            # Where the child process writes its stack when it crashes, with no help from its
            # interpreter.
            self._stacks = on_error.enter_context(tempfile.TemporaryFile())
            with theirs:
                self._spawn(entry, theirs)
            self._release = on_error.pop_all()
        self._known: list[psutil.Process] = []
        self._known_until = self._measured_until = 0.0
        self._measured = 0

    def _spawn(self, entry: str, theirs: socket.socket) -> None:
        command, environment = _command()
        ends: Any
        if sys.platform == "win32":
            import msvcrt

            for each in (self.socket, theirs):  # They are TCP here, which holds small writes back.
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stacks = msvcrt.get_osfhandle(self._stacks.fileno())
            os.set_handle_inheritable(stacks, True)
            # Without a console, Popen would give it a broken pipe, on which `print` raises.
            output = subprocess.DEVNULL if sys.__stdout__ is None else None
            self._process = self._tree.spawn(
                command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [stacks]}),
            )
            ends = theirs.share(self._process.pid), stacks
        else:
            ends = theirs.fileno(), self._stacks.fileno()
            self._process = self._tree.spawn(
                command, stdin=subprocess.PIPE, env=environment, pass_fds=ends
            )
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # If it has died, `ending` tells.
            path = [*map(os.fspath, sys.path)]
            pickle.dump((path, sys.argv, entry, ends, _loaded_by_file()), pipe)

    @property
    def pid(self) -> int:
        return self._process.pid

    def ending(self, wait: float = 0) -> str | None:
        """How it ended, in words, or None if it still runs after `wait` seconds."""
        try:
            status = self._process.wait(wait) if wait else self._process.poll()
        except subprocess.TimeoutExpired:
            return None
        if status is None:
            return None
        if status >= 0:
            return f"exited with status {status if status < 1 << 16 else hex(status)}"
        known = {each.value: each.name for each in signal.Signals}
        words = f"was killed by {known.get(-status, f'signal {-status}')}"
        if known.get(-status) == "SIGKILL":
            return f"{words}, as the system does when it is out of memory"
        return f"{words} ({signal.strsignal(-status)})"

    def stack(self) -> str:
        """Where its threads were when it crashed, or are now. Empty if that cannot be had."""
        if sys.platform != "win32" and self.ending() is None:
            self._process.send_signal(signal.SIGUSR2)
            time.sleep(0.05)
        self._stacks.seek(0)
        return self._stacks.read(1 << 16).decode(errors="replace")

    def family(self) -> list[psutil.Process]:
        """The child process and what it started, as far as they live."""
        members = self._tree.members()
        # One that started a session of its own has left the group, but still has its parent.
        others = processes.descendants(self.pid) if self.ending() is None else []
        return [*filter(processes.is_alive, {*members, *others})]

    def memory(self, limit: float) -> int:
        """The resident bytes of its family. Finding them is slow, so new members count late.

        So is telling which pages they share. While the sum is within `limit`, those count for each.
        """
        if (now := clock.awake()) >= self._known_until:
            self._known, self._known_until = self.family(), now + 0.25
        if (total := processes.memory(self._known)) <= limit or len(self._known) == 1:
            return total
        if now >= self._measured_until:
            self._measured = processes.memory_shared_once(self._known)
            if self._measured > limit:
                # If one ended as we read, its share of the pages was counted again for the others.
                self._measured = min(self._measured, processes.memory_shared_once(self._known))
            # Gigabytes take long to measure, and may have only a fifth of our time.
            self._measured_until = now + 5 * (clock.awake() - now)
        return self._measured

    def kill(self, before_closing: Callable[[], object] = lambda: None) -> None:
        """Returns once its whole family is gone. `before_closing` may still read the socket."""
        living, pause = self.family(), 0.001
        while living:
            self._tree.kill()
            for each in living:
                with suppress(psutil.Error):
                    each.kill()
            time.sleep(pause := min(pause * 2, 0.1))
            living = [*filter(processes.is_alive, {*living, *self._tree.members()})]
        self._process.wait()
        with self._release:
            before_closing()


def enter_frozen(script: CodeType) -> None:
    """The first call of a frozen program's child process. See `pyinstaller/rthooks`."""
    global frozen_script
    frozen_script = script
    exec(_BOOTSTRAP, {})


def enter(entry: str, ends: Any, by_file: dict[str, str]) -> None:
    """The child process's first call."""
    import pkgutil

    if by_file:
        sys.meta_path.append(_FileFinder(by_file))
    with open(os.devnull, "rb") as nothing:
        files.redirect(nothing.fileno(), 0)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A kill would lose what is in the buffer.
    if sys.platform == "win32":
        import msvcrt

        connection, stacks = socket.fromshare(ends[0]), msvcrt.open_osfhandle(ends[1], 0)
        os.set_inheritable(stacks, False)
        faulthandler.enable(stacks)
    else:
        connection, stacks = socket.socket(fileno=ends[0]), ends[1]
        for descriptor in ends:
            os.set_inheritable(descriptor, False)
        faulthandler.enable(stacks)
        faulthandler.register(signal.SIGUSR2, stacks)
        # We are in the terminal's background, where using it would suspend the whole group. With
        # these ignored, which subprocesses inherit, a write goes through and a read fails.
        for number in (signal.SIGTTIN, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        # Whoever a job forks must neither write on the socket nor keep it open.
        on_fork(after_in_child=connection.close)
    pkgutil.resolve_name(entry)(connection)
