"""Makes an import that was put off behave as if it had come with `import litequeue`."""

import datetime
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from litequeue.system import forks


@contextmanager
def late_import() -> Iterator[None]:
    """Forks wait meanwhile, and the `datetime` module has its real classes even under freezegun.

    SQLAlchemy keeps the classes that it finds in a table. With freezegun's there, it would refuse
    the application's `Mapped[datetime]` for the rest of the process.
    """
    with forks.importing:
        freezegun: Any = sys.modules.get("freezegun.api")
        if not freezegun or datetime.datetime is not freezegun.FakeDatetime:
            yield
            return
        fakes = {name: getattr(datetime, name) for name in ("date", "datetime")}
        real = {name: getattr(freezegun, f"real_{name}") for name in fakes}
        vars(datetime).update(real)
        try:
            yield
        finally:
            if freezegun.freeze_factories:  # Or another thread has ended the freeze.
                vars(datetime).update(fakes)
        # Models that are imported during the freeze name the fakes. They would have worked if the
        # application had been the first to import SQLAlchemy, so they must now too.
        table = getattr(sys.modules.get("sqlalchemy.sql.sqltypes"), "_type_map", {})
        table.update({fakes[name]: table[real[name]] for name in fakes if real[name] in table})
