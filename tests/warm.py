"""Starts Python processes by forking one that has done the imports, which take most of a second.

They are real processes and children of the test's, and they end as any interpreter does. A test of
importing, of hash seeds, or of a variable that Python reads as it starts, uses `subprocess`.
This needs Linux. Elsewhere, each process starts afresh.
"""

import ctypes
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache

_IMPORTED = """
    click cronsim platformdirs rich.console rich.table sqlalchemy.dialects.postgresql
    sqlalchemy.dialects.sqlite litequeue.api.lite_queue litequeue.store.engine.postgres.dialect
    litequeue.api.foreground litequeue.store.opening
"""
_PR_SET_CHILD_SUBREAPER = 36
_STREAMS = ("stdin", "stdout", "stderr")
_asking = threading.Lock()


class _Forked:
    """`Python(*words)` stands for `Popen([sys.executable, *words])`: a script, -c or -m."""

    def __init__(self, *words, cwd=None, env=None, start_new_session=False, text=False, **streams):
        assert streams.keys() <= set(_STREAMS)
        self.args, self.returncode = [sys.executable, *words], None
        environment = dict(os.environ if env is None else env)
        request = [*map(str, words)], cwd or os.getcwd(), environment, start_new_session
        with ExitStack() as ends, _asking:
            theirs = []
            for number, name in enumerate(_STREAMS):
                setattr(self, name, None)
                wanted = streams.get(name)
                if wanted == subprocess.PIPE:
                    ours, end = os.pipe() if number else reversed(os.pipe())
                    mode = ("r" if number else "w") + ("" if text else "b")
                    setattr(self, name, os.fdopen(ours, mode))
                    ends.callback(os.close, end)
                elif wanted == subprocess.DEVNULL:
                    end = ends.enter_context(open(os.devnull, "r+b")).fileno()
                elif wanted == subprocess.STDOUT:
                    end = theirs[1]
                else:
                    end = number if wanted is None else wanted
                    end = end if isinstance(end, int) else end.fileno()
                theirs.append(end)
            line, adopt = _server()[0], ctypes.CDLL(None).prctl
            # The server forks twice, and meanwhile Linux makes such orphans our children.
            adopt(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            socket.send_fds(line, [pickle.dumps(request)], theirs)
            self.pid = max(int(line.recv(16)), int(line.recv(16)))
            adopt(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def poll(self):
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, timeout=None):
        # Not `os.pidfd_open`, which some builds of Python lack. freezegun leaves this clock alone.
        began = time.clock_gettime(time.CLOCK_MONOTONIC)
        while self.poll() is None:
            waited = time.clock_gettime(time.CLOCK_MONOTONIC) - began
            if timeout is not None and waited >= timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            select.select([], [], [], min(0.001 + waited / 10, 0.02))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, input=None, timeout=None):
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError), self.stdin:
                if input:
                    self.stdin.write(input)
        if not hasattr(self, "_reads"):
            pool = ThreadPoolExecutor(2)
            self._reads = [pool.submit(_read_all, each) for each in (self.stdout, self.stderr)]
            pool.shutdown(wait=False)
        try:
            output = tuple(each.result(timeout) for each in self._reads)
        except TimeoutError:
            raise subprocess.TimeoutExpired(self.args, timeout) from None
        self.wait(timeout)
        return output

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.communicate()


if sys.platform == "linux":
    Python = _Forked
else:
    from tests.cold import Python


def _read_all(pipe):
    if pipe is None or pipe.closed:
        return None
    with pipe:
        return pipe.read()


def run(*words, timeout=None, **options):
    """Waits for a process, and gives its code and its output as `subprocess.run` does."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Python(*words, **streams | options) as process:
        try:
            output = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def output(*words, **options):
    """What a process prints on its way to a successful end."""
    done = run(*words, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return ours, subprocess.Popen(command, pass_fds=[theirs.fileno()], **quiet)


def _serve(line):
    """Returns in each new process, with what it is to be. The server ends with its client."""
    while True:
        request, streams, *_ = socket.recv_fds(line, 1 << 20, 3)
        if not request:
            os._exit(0)
        if not os.fork():
            if os.fork():
                os._exit(0)
            return streams, *pickle.loads(request)
        os.wait()
        for stream in streams:
            os.close(stream)
        line.send(b"0")


def _settle(streams, words, folder, environment, new_session):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # A file object remembers whether its descriptor can seek, so the server's will not do.
    sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__ = (
        os.fdopen(0, closefd=False),
        os.fdopen(1, "w", closefd=False),
        os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False),
    )
    if new_session:
        os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    return words


def _compile_statements():
    """Each process would otherwise spend a tenth of a second on the same ones."""
    from litequeue.store.engine.sql import Statement

    for each in gc.get_objects():
        if isinstance(each, Statement):
            each.render("qmark")
            each.render("numeric_dollar")


def _main(first, *rest):
    sys.dont_write_bytecode = True  # A test may rewrite its module within the second.
    if first == "-c":
        sys.argv[:], sys.path[:0] = [first, *rest[1:]], [""]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(rest[0], vars(main))
    elif first == "-m":
        sys.argv[:], sys.path[:0] = rest, [os.getcwd()]
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[:0] = [first, *rest], [os.path.dirname(os.path.abspath(first))]
        runpy.run_path(os.path.abspath(first), run_name="__main__")


if __name__ == "__main__":
    for name in _IMPORTED.split():
        importlib.import_module(name)
    _compile_statements()
    gc.freeze()  # Or each child's first collection would copy all that it inherited.
    with socket.socket(fileno=int(sys.argv[1])) as line:
        request = _serve(line)
        try:
            words = _settle(*request)
        finally:
            line.send(b"%d" % os.getpid())
    _main(*words)
