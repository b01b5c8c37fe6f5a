import pytest

from tests.cold import WINDOWS
from tests.crontab.runners import Runners

NEEDS_UNIX = "Needs Unix: A crontab's commands are written for its shell."
# These import the runner, which Windows cannot.
_OF_THE_RUNNER = [f"test_{each}.py" for each in ("alerts", "pid_files", "runner", "shell", "trust")]


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip(NEEDS_UNIX)


def pytest_pycollect_makemodule(module_path, parent):
    if WINDOWS and module_path.name in _OF_THE_RUNNER:
        return _Skipped.from_parent(parent, path=module_path)
    return None


@pytest.fixture
def cron(tmp_path):
    if WINDOWS:
        pytest.skip(NEEDS_UNIX)
    cron = Runners(tmp_path)
    yield cron
    cron.close()
