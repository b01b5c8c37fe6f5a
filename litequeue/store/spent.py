"""The dashboard's sessions that were ended early, and its forms that have been sent.

No process takes either again. Each is a row of `meta`, whose value is when it would have ended by
itself. Only its end is written, so people can sign in to a dashboard that may only read.
"""

import re
import secrets

from sqlalchemy import delete, func, insert, select

from litequeue.model import clock
from litequeue.model.errors import InvalidValue
from litequeue.store.engine.database import Database
from litequeue.store.engine.sql import Statement, p
from litequeue.store.engine.transaction import Access, Transaction
from litequeue.store.schema.tables import meta

_SESSION, _FORM = "signed out ", "sent "
#: Seconds that a visitor waits to hear that the database takes no writes.
_PATIENCE = 5.0
_FORM_LASTS = 7 * clock.DAY

_FIND = Statement(select(meta.c.value).where(meta.c.name == p.name))
_ADD = Statement(insert(meta).values(name=p.name, value=p.ends), tail="ON CONFLICT DO NOTHING")
_PRUNE = {
    kind: Statement(
        delete(meta).where(func.substr(meta.c.name, 1, len(kind)) == kind, meta.c.value < p.now)
    )
    for kind in (_SESSION, _FORM)
}


class SpentForm(InvalidValue):
    """No correction of its values can make this form act."""


def _add(tx: Transaction, kind: str, name: str, ends: int) -> bool:
    # A day late, as the clock by which another host judges a cookie may be behind.
    tx.run(_PRUNE[kind], now=tx.now - clock.DAY)
    return bool(tx.run(_ADD, name=kind + name, ends=ends))


def sign_out(db: Database, session: str, ends: int) -> None:
    db.write(lambda tx: _add(tx, _SESSION, session, ends), Access.APPEND, _PATIENCE)


def is_signed_out(db: Database, session: str) -> bool:
    return db.read(lambda tx: tx.first(_FIND, name=_SESSION + session)) is not None


def new_form() -> str:
    return f"{clock.now()}.{secrets.token_hex(12)}"


def check_form(tx: Transaction, form: str) -> int:
    """Refuses one that cannot be sent, or else returns when it ends."""
    made = re.fullmatch(r"([0-9]{1,18})\.[0-9a-f]{24}", form)
    if not made or (ends := int(made[1]) + _FORM_LASTS) < tx.now:
        raise SpentForm("That form is damaged or over a week old, so nothing was done. Try again.")
    if tx.first(_FIND, name=_FORM + form):
        raise _sent_already()
    return ends


def spend_form(tx: Transaction, form: str) -> None:
    """Call it in the transaction that acts, so that one that fails leaves the form good."""
    # Two processes may both pass the check. The second insert then waits for the first's commit.
    if not _add(tx, _FORM, form, check_form(tx, form)):
        raise _sent_already()


def _sent_already() -> SpentForm:
    return SpentForm("That form had been sent already, so nothing more was done.")
