"""What kind of Django process this is. Some must not run jobs, or touch the real queue."""

import os
import sys
from pathlib import Path

from django.apps import apps
from django.core.management import get_commands

_PROGRAMS = ("manage", "django-admin", "django")


def _command() -> str:
    """The management command that this process was started with, if any."""
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.name == "__main__.py" else program.stem
    return sys.argv[1] if name in _PROGRAMS and len(sys.argv) > 1 else ""


# Django sets its test environment up only after it has imported the apps.
_STARTED_FOR_TESTS = _command() in ("test", "testserver") or "pytest_django.plugin" in sys.modules


def is_testing() -> bool:
    utilities = sys.modules.get("django.test.utils")
    return _STARTED_FOR_TESTS or hasattr(getattr(utilities, "_TestState", None), "saved_data")


def is_reloader() -> bool:
    """Whether this is the parent under `runserver`, which keeps the code that it began with."""
    serves = "--noreload" in sys.argv or "true" in map(os.getenv, ["RUN_MAIN", "WERKZEUG_RUN_MAIN"])
    return "runserver" in " ".join(sys.argv[1:2]) and not serves


def is_djangos_chore() -> bool:
    """Whether this is a command of Django's own, such as `migrate`, which jobs must not run beside.

    In `shell` that holds only while the apps load, so that a person can still start a worker there.
    """
    command = _command()
    if command in ("", "runserver") or is_testing() or not apps.apps_ready:
        return False
    if command == "shell":
        return not apps.ready
    return str(get_commands().get(command)).startswith("django.")


def is_our_command() -> bool:
    return sys.argv[1:2] == ["litequeue"]
