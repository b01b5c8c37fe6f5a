"""Runs the torture, prints its figures and the verdicts, and exits with 1 unless all is well."""

import argparse
import gc
import importlib
import secrets
import signal
import sys
import time

from litequeue.store.engine.sql_text import SqlText
from tests.torture import figures, outside
from tests.torture.evidence import Evidence
from tests.torture.ledger import Kind
from tests.torture.properties import PROPERTIES, bookkeeping
from tests.torture.sabotage import SABOTAGES
from tests.torture.supervisor import Fell, Settings, Supervisor


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.torture", description=__doc__)
    add = parser.add_argument
    add("--kills", type=int, default=100, help="at least this many; 0 for no random faults")
    add("--jobs", type=int, default=100_000, help="at least this many")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="for the faults and the jobs")
    add("--database", default="sqlite", help="sqlite, postgresql, or an empty one's path or URL")
    add("--folder", help="an empty folder in which to keep the ledgers")
    add("--stall", type=float, default=2, help="seconds after which a worker counts as frozen")
    add("--take-over", action="store_true", help="make that the workers' stall_timeout")
    add("--patience", type=float, default=60, help="seconds without progress before giving up")
    add("--linger", type=float, default=40, help="seconds that a job waits to be interrupted")
    add("--parents", type=int, default=2, help="how many of the workers run child processes")
    add("--sabotage", choices=SABOTAGES, nargs="+", default=[], help="parts to break on purpose")
    return parser.parse_args()


def preload(database):
    """Imports and compiles what litequeue leaves until later, so that no forked process has to."""
    if outside.is_sqlite(database):
        importlib.import_module("sqlalchemy.dialects.sqlite")
    else:
        importlib.import_module("sqlalchemy.dialects.postgresql")
        importlib.import_module("litequeue.store.engine.postgres.dialect")
    for each in gc.get_objects():
        if isinstance(each, SqlText):
            each.render("qmark" if outside.is_sqlite(database) else "numeric_dollar")


def judge(settings):
    """Prints the report, and returns whether all is well."""
    seen = Evidence(settings)
    required, well = figures.required(seen), True
    for name, value in (required | figures.incidental(seen)).items():
        print(f"{'-' if value is None else format(value, ','):>12}  {name}")
    for check in PROPERTIES:
        if check is bookkeeping.the_file_passes_integrity_check and seen.integrity is None:
            continue
        name, breaches = check.__name__.replace("_", " "), list(check(seen))
        print(f"{'BROKEN' if breaches else 'held':>12}  {name}")
        for breach in breaches[:5]:
            print(f"{'':16}{breach}")
        if len(breaches) > 5:
            print(f"{'':16}and {len(breaches) - 5:,} more")
        well &= not breaches
    least = dict.fromkeys(required, 1) | {"kills": settings.kills, "jobs accepted": settings.jobs}
    lacking = [name for name in required if settings.kills and required[name] < least[name]]
    reached = {list(SABOTAGES)[entry[0]] for entry in seen.noted[Kind.SABOTAGED]}
    lacking += [f"calls of the sabotaged {name}" for name in set(settings.sabotage) - reached]
    for name in lacking:
        print(f"{'TOO FEW':>12}  {name}")
    return well and not lacking


def main():
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no child is left behind.
    with outside.workplace(options.database, options.folder) as (folder, database):
        settings = Settings(**vars(options) | {"folder": folder, "database": database})
        limit = "stall_timeout" if settings.take_over else "no stall_timeout, frozen after"
        print(f"Seed {settings.seed}, {limit} {settings.stall:g} s", flush=True)
        preload(database)
        began = time.monotonic()
        try:
            Supervisor(settings).run()
        except Fell as fell:  # It is in the ledger too, but there may be no database to judge.
            print(fell, file=sys.stderr)
        print(f"{time.monotonic() - began:12.0f}  seconds")
        gc.disable()  # It would walk millions of entries again and again.
        if not judge(settings):
            sys.exit(1)


if __name__ == "__main__":
    main()
