"""The runner's duties as process 1 in a container: reaping orphans, and passing signals on."""

import os
import signal
import sys

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def fork_an_init() -> None:
    """Process 1 stays in here as an init, and its fork returns. Any other process just returns.

    Call it before any thread starts. One process could not do both jobs: reaping orphans, it
    would take a command's exit status from the thread that waits for that command.
    """
    if os.getpid() != 1:
        return
    awaited = _PASSED_ON | {signal.SIGCHLD}
    # Blocked before the fork, so that one which comes before the first `sigwait` is kept for it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if runner := os.fork():
        while (status := _reap(runner)) is None:
            if (number := signal.sigwait(awaited)) in _PASSED_ON:
                os.kill(runner, number)
        if status < 0:
            print(f"The runner was killed by signal {-status}.", file=sys.stderr, flush=True)
        os._exit(status if status >= 0 else 128 - status)
    # Or Ctrl-C at a terminal would reach the runner twice, and the second one means "stop now".
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _reap(runner: int) -> int | None:
    """Reaps the children that have ended. Returns the runner's exit code, if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == runner:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            return None
