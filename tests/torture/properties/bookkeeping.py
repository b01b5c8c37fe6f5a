"""The database is sound, and no process saw anything amiss."""

from collections import Counter

from tests.torture.evidence import CANCELLED, DEAD, SUCCEEDED
from tests.torture.ledger import Kind

_REMOVED, _FAILED = 100, 101
_TOTALS = {DEAD: 105, SUCCEEDED: 106, CANCELLED: 107}


def the_counters_equal_the_rows(seen):
    rows = Counter((row.task, row.stage, bool(row.pruned_at)) for row in seen.rows.values())
    counts = Counter()
    for (task, stage, pruned), count in rows.items():
        counts[task, _REMOVED if pruned else stage] += count
        if stage in _TOTALS:
            counts[task, _TOTALS[stage]] += count
    for job, *_ in seen.noted[Kind.REVIVED]:
        counts[seen.rows[job].task, _TOTALS[DEAD]] += 1
    for job, attempts in seen.history.items():
        failures = sum(outcome != "interrupted" for outcome, _ in attempts.values())
        counts[seen.rows[job].task, _FAILED] += failures
    for job, outcome in seen.replaced_history:
        counts[seen.rows[job].task, _FAILED] += outcome != "interrupted"
    for key in counts.keys() | seen.counters.keys():
        if counts[key] != seen.counters.get(key, 0):
            yield f"counter {key} is {seen.counters.get(key, 0)} for {counts[key]} rows"


def the_file_passes_integrity_check(seen):
    yield from (line for line in seen.integrity or () if line != "ok")


def no_process_meets_an_unexpected_error(seen):
    for process, code, *_ in seen.noted[Kind.FELL]:
        yield f"process {process} ended with code {code}"
    for path in seen.settings.folder.glob("*.errors"):
        yield f"process {path.stem}: {path.read_text()[-3000:]}"
