"""The commands in crontabs' jobs and schedules, and who else could change them."""

from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import func, select

from litequeue.model.crontabs import (
    Command,
    ScheduleChanges,
    StoredEntry,
    command_in,
    file_task,
    label_of,
    shown_arguments,
)
from litequeue.model.errors import InvalidValue
from litequeue.model.values import DEFAULT
from litequeue.store import schedules
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schedules import Stored
from litequeue.store.schema.tables import jobs, payloads

_ARGUMENTS = Statement(
    select(func.coalesce(payloads.c.arguments, jobs.c.arguments))
    .outerjoin_from(jobs, payloads, payloads.c.job == jobs.c.id)
    .where(jobs.c.id == p.id)
)
# A role also has the rights of those that it may switch to, and a schema's owner can replace its
# tables. The server's administrators stand for root. On a hosted server they only have CREATEROLE.
_OTHER_WRITERS_IN_POSTGRES = SqlText("""
    SELECT login.rolname FROM pg_roles AS login
    WHERE login.rolcanlogin AND NOT (login.rolsuper OR login.rolcreaterole)
    AND NOT pg_has_role(login.oid, current_user, 'MEMBER')
    AND EXISTS (
        SELECT FROM pg_roles AS held, pg_class AS ours
        JOIN pg_namespace AS home ON home.oid = ours.relnamespace
        WHERE home.oid = (SELECT relnamespace FROM pg_class WHERE oid = 'litequeue_jobs'::regclass)
        AND ours.relkind = 'r' AND starts_with(ours.relname, 'litequeue_')
        AND pg_has_role(login.oid, held.oid, 'MEMBER')
        AND (
            held.oid IN (ours.relowner, home.nspowner)
            OR has_any_column_privilege(held.oid, ours.oid, 'INSERT, UPDATE')
            OR has_table_privilege(held.oid, ours.oid, 'TRIGGER')
        )
    )
    ORDER BY login.rolname
""")


def whole_command(tx: Transaction, job_id: int) -> Command:
    """That of a run, with the values of its variables, which its `JobInfo` hides."""
    arguments = tx.column(_ARGUMENTS, id=job_id)[0]
    return msgspec.json.decode(arguments, type=dict[str, Command])["command"]


def other_writers(tx: Transaction) -> list[str]:
    """On PostgreSQL, the roles that can log in and change jobs, but for ours and administrators."""
    return tx.column(_OTHER_WRITERS_IN_POSTGRES)


def entries(tx: Transaction, names: Iterable[str] | None = None) -> dict[str, StoredEntry]:
    """The schedules in the runners' namespace, or those of them that have these names."""
    if names is None:
        rows = [each for each in schedules.changed_since(tx, 0) if each.namespace == DEFAULT]
    else:
        rows = [row for name in names if (row := schedules.find(tx, DEFAULT, name))]
    return {
        row.name: StoredEntry(row.name, file_task(row.task), _stored_command(row)) for row in rows
    }


def change_schedules(tx: Transaction, changes: ScheduleChanges) -> ScheduleChanges:
    for schedule in changes.save:
        schedules.save(tx, schedule)
    for name in changes.remove:
        schedules.remove(tx, DEFAULT, name)
    return changes


def _stored_command(schedule: Stored) -> Command | None:
    """None unless the schedule is a crontab's, and undamaged."""
    return command_in(_arguments_of(schedule))


def shown_command(schedule: Stored) -> Command | None:
    """`_stored_command`, with the values of its variables hidden."""
    return command_in(shown_arguments(schedule.task, _arguments_of(schedule)))


def _arguments_of(schedule: Stored) -> dict[str, Any]:
    if label_of(schedule.task) is None:
        return {}
    try:
        return msgspec.json.decode(schedule.new_job().arguments, type=dict[str, Any])
    except (InvalidValue, msgspec.DecodeError):
        return {}


def runner_arguments(rows: Iterable[Stored]) -> tuple[str, ...]:
    """The paths and options for a runner of these, as far as they are on record."""
    commands = map(_stored_command, {each.task: each for each in rows}.values())
    known = [each.runner_arguments for each in commands if each and each.runner_arguments]
    if not known:
        return ("FILE",)
    options = known[0][1:]  # Crontabs with other options had another runner.
    return (*sorted({each[0] for each in known if each[1:] == options}), *options)
