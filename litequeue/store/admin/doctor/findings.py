"""What the doctor reports."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from litequeue.store.schema import format, tables


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check. Unless it is "ok", `advice` says what to do."""

    check: str
    level: Literal["ok", "warning", "problem"]
    message: str
    advice: str | None = None


def judge(
    check: str,
    message: str,
    *,
    problem: str | Literal[False] = False,
    warning: str | Literal[False] = False,
) -> Finding:
    """A finding at the worst level for which there is advice."""
    level: Literal["ok", "warning", "problem"]
    level = "problem" if problem else "warning" if warning else "ok"
    return Finding(check, level, message, problem or warning or None)


def judge_format(found: int, present: Collection[str]) -> Finding:
    """`present` has the names of the database's tables."""
    if found > format.FORMAT:
        message = f"Format {found}, and this release reads format {format.FORMAT}."
        return Finding("Format", "problem", message, "A newer litequeue wrote it. Upgrade.")
    wanted = format.EARLIER_TABLES.get(found, tables.metadata.tables)
    missing = ", ".join(sorted(name for name in wanted if name not in present))
    if missing or found == format.UNKNOWN:
        message = f"It lacks {'a valid format number' if found == format.UNKNOWN else missing}."
        advice = "Another program has changed litequeue's tables. Restore a backup."
        return Finding("Format", "problem", message, advice)
    return judge(
        "Format",
        f"Format {found}.",
        warning=found < format.FORMAT
        and "An earlier release wrote it. Stop its workers, and run `litequeue upgrade`.",
    )
