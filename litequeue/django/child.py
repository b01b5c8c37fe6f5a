"""Sets Django up in a child process that runs `process=True` jobs.

A child process imports it before Django is set up, so it imports no other part of the app.
"""

import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import django
from django.conf import ENVIRONMENT_VARIABLE
from django.db import connections

from litequeue.store.engine.database import Database


@dataclass(frozen=True)
class ChildSetUp:
    #: By alias. In a test, they are not the ones in the settings.
    database_names: dict[str, Any]
    #: The project's queue's own set-up. It is still pickled, as to load it makes that queue, which
    #: has to wait for Django.
    then: bytes

    def __call__(self, task: str, database: Callable[[], Database]) -> None:
        # Without the variable, the worker is a script that configures Django as it is imported.
        if not os.getenv(ENVIRONMENT_VARIABLE):
            return
        if "litequeue.django.project_queue" not in sys.modules:
            for alias, name in self.database_names.items():
                connections.settings[alias]["NAME"] = name
            django.setup()
        pickle.loads(self.then)(task, database)
