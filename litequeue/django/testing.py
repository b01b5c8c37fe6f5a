"""Gives each of the project's tests an empty queue of its own, in a temporary file.

A `TestCase` never commits, so a queue in Django's test database would be out of sight of every
connection but the test's. The file is in sight of all, and imitates a rollback.
"""

import functools
import os
import shutil
import tempfile
import unittest
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from django.db import connections

from litequeue.store import opening
from litequeue.store.engine.sqlite.dialect import Scratch

#: Stands for the outermost `atomic` block, where the others have their savepoint's name.
_TRANSACTION = ""
_boundaries = 0


@functools.cache
def count_tests() -> None:
    """Django sends no signal when a test begins or ends, so we ask `unittest`."""
    run = unittest.TestCase.run

    @functools.wraps(run)
    def counted(*args: Any, **kwargs: Any) -> Any:
        global _boundaries
        _boundaries += 1
        try:
            return run(*args, **kwargs)
        finally:
            _boundaries += 1

    unittest.TestCase.run = counted  # type: ignore[method-assign]


def _current_test() -> tuple[int, int, str]:
    # pytest's variable ends in the phase, such as " (setup)". A test shares with its fixtures.
    return os.getpid(), _boundaries, os.getenv("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]


class TestDatabase:
    def __init__(self, alias: str | None, kind: type[Scratch] = Scratch) -> None:
        """`alias` names the database of Django's that would hold the real queue."""
        count_tests()
        self._alias, self._test = alias, _current_test()
        folder = tempfile.mkdtemp(prefix="litequeue-test-")
        # Unlike `atexit`, this also runs in the workers of `--parallel`, and only in its maker.
        self._remove = Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
        self._rollbacks: dict[Any, _Rollbacks] = {}
        self.db = kind(Path(folder).resolve() / "jobs.db", self._prepare_for_rollback)
        opening.connect(self.db, create=True)
        self.db.open_transaction = self._open_transaction

    @property
    def is_current(self) -> bool:
        return self._test == _current_test()

    def _open_transaction(self) -> Any:
        connection = None if self._alias is None else connections[self._alias]
        return connection if connection and _own_blocks(connection) else None

    def _prepare_for_rollback(self) -> None:
        if connection := self._open_transaction():
            connection.validate_no_broken_transaction()
            if connection not in self._rollbacks:
                self._rollbacks[connection] = _Rollbacks(connection, self.db)
            self._rollbacks[connection].prepare()

    def discard(self) -> None:
        for each in self._rollbacks.values():
            each.detach()
        self.db.wanted = False
        self.db.close()
        self._remove()


def _own_blocks(connection: Any) -> list[str]:
    """The open `atomic` blocks that can be rolled back, without those that wrap a `TestCase`."""
    names = [_TRANSACTION, *connection.savepoint_ids]
    blocks = zip(reversed(connection.atomic_blocks), reversed(names), strict=False)
    own = [name for block, name in blocks if name is not None and not block._from_testcase]
    # With autocommit turned off by hand, there is a transaction around all the blocks.
    if connection.in_atomic_block:
        is_manual = not connection.commit_on_exit
    else:
        is_manual = connection.connection is not None and not connection.autocommit
    return [*own, _TRANSACTION] if is_manual else own


class _Rollbacks:
    """Puts the queue back as it was before a block, if Django rolls that block back."""

    def __init__(self, connection: Any, db: Scratch) -> None:
        self._connection, self._db = connection, db
        self._before: dict[str, bytes] = {}
        self._hooks = {
            "savepoint_rollback": self._undo,
            "rollback": lambda: self._undo(_TRANSACTION),
            "commit": self._before.clear,
        }
        # Those of a test's own queue, if this is the queue of a round of `crashes`.
        self._outer = {name: each for name, each in vars(connection).items() if name in self._hooks}
        for name, hook in self._hooks.items():
            setattr(connection, name, self._followed_by(getattr(connection, name), hook))

    @staticmethod
    def _followed_by(method: Any, hook: Any) -> Any:
        def both(*args: Any) -> None:
            method(*args)
            hook(*args)

        return both

    def prepare(self) -> None:
        if new := [name for name in _own_blocks(self._connection) if name not in self._before]:
            self._before.update(dict.fromkeys(new, self._db.snapshot()))

    def _undo(self, name: str) -> None:
        if name in self._before:
            self._db.restore(self._before.pop(name))

    def detach(self) -> None:
        for name in self._hooks:
            vars(self._connection).pop(name, None)
        vars(self._connection).update(self._outer)
