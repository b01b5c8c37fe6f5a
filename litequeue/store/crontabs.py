"""The reads that only a crontab's runner needs."""

from sqlalchemy import func, select

from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.sql_text import SqlText
from litequeue.store.engine.transaction import Transaction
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


def whole_arguments(tx: Transaction, job_id: int) -> str:
    """As JSON, with the variables' values, which a `JobInfo` hides."""
    return str(tx.column(_ARGUMENTS, id=job_id)[0])


def other_writers(tx: Transaction) -> list[str]:
    """On PostgreSQL, the roles that can log in and change jobs, but for ours and administrators."""
    return tx.column(_OTHER_WRITERS_IN_POSTGRES)
