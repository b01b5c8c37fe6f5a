"""Keeps a finished job from being pruned while another job may yet ask for its result."""

from collections.abc import Iterable

from sqlalchemy import exists

from litequeue.model.jobs.transitions import Stage
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.schema.tables import jobs, needs

_ADD = InsertRows(needs.name, ["job", "needed"], "ON CONFLICT DO NOTHING")

_user = jobs.alias("user_of_result")
# The addition keeps the planners from searching by stage.
_may_run = _user.c.stage + 0 <= Stage.DEAD
#: Whether a job that is unfinished or dead is this one's parent, or waits or waited for it.
NEEDED = exists().where(_user.c.id == jobs.c.parent, _may_run) | exists().where(
    needs.c.needed == jobs.c.id, _user.c.id == needs.c.job, _may_run
)


def add(tx: Transaction, job: int, needed: Iterable[int]) -> None:
    """A job's own children need no row."""
    tx.many(_ADD, [(job, each) for each in needed])
