"""Converts the rows of formats 1 and 2 to those of format 3.

Each function in `CONVERSIONS` runs inside the migration, while the database has both the old tables
and columns and the new ones, and no indexes but its primary keys.
"""

import zlib
from collections.abc import Callable

import msgspec
from sqlalchemy import update

from litequeue.model.jobs import Stage
from litequeue.store.engine.sql import Statement, given
from litequeue.store.engine.sql_text import SqlText, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.crontab_secrets import take_secrets_out_of_crontabs
from litequeue.store.schema.tables import Work, jobs

# The function that finds one text in another.
_FIND = {"sqlite": "instr", "postgresql": "strpos"}

#: Rows in memory at once. Each may hold a large value.
_PAGE = 128
#: Between the positions of two steps, to leave room for the waits that came between them.
_GAP = 1_000_000
#: What format 2 called each kind of wait. Its key for a wait was `kind:repeat:name`.
_WAIT_KINDS = {"time": "suspend", "jobs": "gather", "message": "receive"}


def _fill_renamed_tables(tx: Transaction, found: int) -> None:
    def fill(table: str, columns: str, old_table: str, old_columns: str) -> None:
        tx.cursor.execute(
            f"INSERT INTO litequeue_{table} ({columns}) "
            f"SELECT {old_columns} FROM litequeue_{old_table}"
        )

    same = "job, blocker, needs_success, unchecked" + ("" if found == 1 else ", kind")
    fill("dependencies", same, "waits", same)
    fill("parked_keys", "limit_key, lane, check_at", "gates", "limit_key, lane, opens_at")
    if found == 1:
        return
    fill("kept_results", "job, result_of", "needs", "job, needed")
    for work, columns, old_table, old_columns in (
        (Work.DEPENDENTS, "job, next_job, fate", "cascades", "blocker, next_job, fate"),
        (
            Work.CHILDREN,
            "job, next_job, last_job",
            "cancelled_families",
            "parent, next_job, last_job",
        ),
        (Work.LEFTOVERS, "job", "leftovers", "job"),
    ):
        fill("bookmarks", f"work, {columns}", old_table, f"{work:d}, {old_columns}")


def _drop_rows_of_deleted_jobs(tx: Transaction, found: int) -> None:
    """Release 0.1.0 could delete a job of format 2, and knew nothing of some of its rows."""
    for table in ("logs", "messages", "kept_results"):
        tx.cursor.execute(
            f"DELETE FROM litequeue_{table} WHERE NOT EXISTS "
            f"(SELECT 1 FROM litequeue_jobs WHERE id = litequeue_{table}.job)"
        )


def _move_steps_to_the_journal(tx: Transaction, found: int) -> None:
    tx.cursor.execute(f"""
        INSERT INTO litequeue_journal (job, kind, name, repeat, at, position, status, value)
        SELECT job, 'step', name, 0, {"NULL" if found == 1 else "s.finished_at"},
            (position + 1) * {_GAP}, 'done', s.result
        FROM litequeue_steps AS s JOIN litequeue_jobs ON id = job
    """)


def _parts_of_wait(tx: Transaction, key: str) -> tuple[str, str, str]:
    """The SQL for the kind, the name and the repeat in a key."""
    find = _FIND[tx.dialect]
    rest = f"substr({key}, {find}({key}, ':') + 1)"
    cases = " ".join(f"WHEN '{old}' THEN '{new}'" for old, new in _WAIT_KINDS.items())
    return (
        f"CASE substr({key}, 1, {find}({key}, ':') - 1) {cases} END",
        f"substr({rest}, {find}({rest}, ':') + 1)",
        f"CAST(substr({rest}, 1, {find}({rest}, ':') - 1) AS BIGINT)",
    )


def _move_waits_to_the_journal(tx: Transaction, found: int) -> None:
    if found == 1:
        return
    kind, name, repeat = _parts_of_wait(tx, 'a."key"')
    # An answer with another time of enqueue is from a call that release 0.1.0 has since replaced.
    tx.cursor.execute(f"""
        INSERT INTO litequeue_journal
            (job, kind, name, repeat, at, position, status, deadline, value)
        SELECT a.job, {kind}, {name}, {repeat}, a.reached_at, a.next_step * {_GAP} + turn,
            CASE WHEN a.status = 0 THEN 'open'
                WHEN a.status = 1 OR {kind} = 'suspend' THEN 'done' ELSE 'timed_out' END,
            a.deadline, a.value
        FROM (
            SELECT job, "key", row_number() OVER (
                PARTITION BY job, next_step ORDER BY reached_at, status = 0, "key"
            ) AS turn FROM litequeue_answers
        ) AS ordered
        JOIN litequeue_answers AS a ON a.job = ordered.job AND a."key" = ordered."key"
        JOIN litequeue_jobs AS j ON j.id = a.job AND j.enqueued_at = a.enqueued_at
    """)


def _mark_workflows(tx: Transaction, found: int) -> None:
    """A job that stopped at a wait gave its attempt's number back, and kept it in `waited_in`."""
    if found == 1:
        return
    kind, name, _ = _parts_of_wait(tx, "suspension")
    stopped = "attempt < waited_in AND started_at IS NOT NULL"
    at_a_wait = f"{stopped} AND stage < {Stage.DEAD:d}"
    tx.cursor.execute(f"""
        UPDATE litequeue_jobs SET
            is_workflow = 1,
            attempt = CASE WHEN {stopped} THEN waited_in ELSE attempt END,
            wait_kind = CASE WHEN {at_a_wait} THEN {kind} END,
            wait_name = CASE WHEN {at_a_wait} THEN {name} END,
            wake_at = CASE WHEN {stopped} AND stage = {Stage.BLOCKED:d} THEN (
                SELECT a.wake_at FROM litequeue_answers AS a
                WHERE a.job = litequeue_jobs.id AND a."key" = litequeue_jobs.suspension
            ) END
        WHERE waited_in IS NOT NULL
    """)


def _tell_spawns_from_steps(tx: Transaction, found: int) -> None:
    """Format 2 stored a spawn as a step with the result {"spawned":[ids]}, which any may have.

    A spawn marked its job as a workflow. It made each child at the instant of its record, and if
    it found an existing job instead, it kept that one's result.
    """
    if found == 1:
        return
    # A number that is too large for an id counts as 0, which is no job's either.
    ids = """
        SELECT CASE WHEN value < 1e18 THEN value ELSE 0 END AS id
        FROM json_each(litequeue_journal.value, '$.spawned')
    """
    if tx.dialect == "postgresql":
        ids = """
            SELECT CASE WHEN length(digits) < 19 THEN CAST(digits AS BIGINT) ELSE 0 END AS id
            FROM unnest(string_to_array(rtrim(substr(value, 13), ']}'), ',')) AS digits
        """
    named = f"SELECT 1 FROM ({ids}) AS named LEFT JOIN litequeue_jobs AS j ON j.id = named.id"
    made_by_it = "j.parent = litequeue_journal.job AND j.enqueued_at = at"
    kept = """
        SELECT 1 FROM litequeue_kept_results
        WHERE job = litequeue_journal.job AND result_of = named.id
    """
    its_job = "SELECT 1 FROM litequeue_jobs WHERE id = job"
    # A job that is gone may have been a child, unless it is older. The CASE keeps other results
    # from being read as ids.
    tx.cursor.execute(f"""
        UPDATE litequeue_journal SET kind = 'spawn'
        WHERE kind = 'step' AND at IS NOT NULL AND substr(value, 1, 12) = '{{"spawned":['
            AND EXISTS ({its_job} AND is_workflow = 1)
            AND CASE WHEN ltrim(substr(value, 13), '0123456789,') = ']}}' THEN NOT EXISTS (
                {named} WHERE (j.id IS NOT NULL OR named.id < litequeue_journal.job)
                AND ({made_by_it}) IS NOT TRUE AND NOT EXISTS ({kept})
            ) END
    """)
    # With no child to prove it, as for an empty list, it could be either. A job that may run again
    # gets both entries, and finds the one that its code asks for.
    tx.cursor.execute(f"""
        INSERT INTO litequeue_journal (job, kind, name, repeat, at, position, status, value)
        SELECT job, 'step', name, repeat, at, position, status, value FROM litequeue_journal
        WHERE CASE WHEN kind = 'spawn' AND EXISTS ({its_job} AND stage != {Stage.SUCCEEDED:d})
            THEN NOT EXISTS ({named} WHERE {made_by_it}) END
    """)


_TIED_NOTES = SqlText(f"""
    SELECT id, call_note, coalesce(p.arguments, j.arguments)
    FROM litequeue_jobs AS j LEFT JOIN litequeue_payloads AS p ON p.job = id
    WHERE id > $id AND call_note LIKE '%"checksum":%' ORDER BY id LIMIT {_PAGE}
""")
_id, _note = given(2).c
_SET_NOTES = Statement(
    update(jobs).where(jobs.c.id == _id).values(call_note=_note), row=jobs.c["id", "call_note"]
)


def _untie_call_notes(tx: Transaction, found: int) -> None:
    """Release 0.1.0 could replace a job's arguments and leave its note, as a checksum shows."""
    job = 0
    while rows := tx.all(_TIED_NOTES, id=job):
        tx.many(_SET_NOTES, [(job, _untied(note, arguments)) for job, note, arguments in rows])
        job = rows[-1][0]


def _untied(stored: str, arguments: str) -> str | None:
    try:
        note = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return stored  # Whoever reads a damaged note ignores it.
    checksum = note.pop("checksum", None)
    fits = checksum is None or bytes(checksum) == b"%d" % zlib.crc32(arguments.encode())
    return to_json(note) if fits else None


def _name_the_rule_that_never_fires(tx: Transaction, found: int) -> None:
    """It was stored as an instant long past."""
    tx.cursor.execute("""
        UPDATE litequeue_schedules SET rule = '{"kind":"never"}'
        WHERE rule = '{"kind":"date","at":1}'
    """)


def _store_exit_statuses(tx: Transaction, found: int) -> None:
    """The error of a crontab's command had its exit status only in its first sentence."""
    start = '{"type":"CommandFailed","message":"The command exited with status '
    rest = f"substr(error, {len(start) + 1}, 4)"
    status = f"substr({rest}, 1, {_FIND[tx.dialect]}({rest}, '.') - 1)"
    runs = """
        SELECT j.id FROM litequeue_jobs AS j JOIN litequeue_lanes AS l ON l.id = j.lane
        WHERE substr(l.task, 1, 8) = 'crontab.'
    """
    for table, job in ("jobs", "id"), ("attempts", "job"):
        tx.cursor.execute(f"""
            UPDATE litequeue_{table}
            SET error = substr(error, 1, length(error) - 1)
                || ',"_exit_status":' || {status} || '}}'
            WHERE substr(error, 1, {len(start)}) = '{start}' AND {job} IN ({runs})
        """)


#: They run in this order. Each is told which format the database was found in.
CONVERSIONS: list[Callable[[Transaction, int], None]] = [
    _fill_renamed_tables,
    _drop_rows_of_deleted_jobs,
    _move_steps_to_the_journal,
    _move_waits_to_the_journal,
    _mark_workflows,
    _tell_spawns_from_steps,
    _untie_call_notes,
    _name_the_rule_that_never_fires,
    _store_exit_statuses,
    take_secrets_out_of_crontabs,
]
