"""Reads and writes the jobs' journals, and notes whose results a job may yet ask for.

`model/journal.py` says what is in a journal.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec.structs import asdict, astuple
from sqlalchemy import case, delete, func, insert, literal, select, tuple_, update

from litequeue.model.errors import Interrupted
from litequeue.model.jobs import Claim, Stage, claim_lost
from litequeue.model.journal import Entry, Key, Kind, RetryBlock, Spawned, Unsaved
from litequeue.store.engine.sql import Statement, among, given, locked, p, to_json
from litequeue.store.engine.sql_text import InsertRows
from litequeue.store.engine.transaction import Transaction
from litequeue.store.job_rows import OURS
from litequeue.store.schema.tables import STOPS_FOR_PAUSE, jobs, journal, kept_results

#: What `load` gives in place of a long value, which is read only when its call is reached.
NOT_LOADED = ""
_LONGEST_LOADED = 1000

_FIELDS = Entry.__struct_fields__
_KEY = journal.c[Key._fields]
_OF_JOB = journal.c.job == p.job
_OF_KIND = (_OF_JOB, journal.c.kind == p.kind)
_THIS_ENTRY = (*_OF_KIND, journal.c.name == p.name, journal.c.repeat == p.repeat)
# A thread that ignores its timeout keeps its token. If its job is restarted meanwhile, the new
# nonce keeps that thread's steps out of the new journal.
_STILL_OURS = (*OURS, jobs.c.nonce == p.nonce)
_RUNNING = (*_STILL_OURS, jobs.c.stage == Stage.RUNNING)

_IS_OURS = Statement(select(jobs.c.id).where(*_STILL_OURS))
_LOCK_RUNNING = Statement(locked(select(jobs.c.cancel_requested, STOPS_FOR_PAUSE)).where(*_RUNNING))
_MARK_WORKFLOW = Statement(update(jobs).where(jobs.c.id == p.id).values(is_workflow=1))
_SET_COUNTS = Statement(
    update(jobs).where(*_RUNNING).values(failures=p.failures, crashes=p.crashes)
)
_COUNTS = Statement(select(jobs.c.failures, jobs.c.crashes).where(*OURS))
_SET_BLOCK = Statement(update(jobs).where(*_STILL_OURS).values(retry_block=p.block))

_is_long = func.length(journal.c.value) > _LONGEST_LOADED
_loaded = {**journal.c, "value": case((_is_long, literal(NOT_LOADED)), else_=journal.c.value)}
_LOAD = Statement(select(*(_loaded[name] for name in _FIELDS)).where(_OF_JOB))
_VALUE = Statement(select(journal.c.value).where(*_THIS_ENTRY))
_VALUES = Statement(select(journal.c.value).where(*_OF_KIND, journal.c.status == "done"))
_NAMES = Statement(select(journal.c.name).where(*_OF_KIND))
_ACCEPTS = Statement(
    select(journal.c.accepts)
    .join(jobs, (jobs.c.id == journal.c.job) & (jobs.c.wait_name == journal.c.name))
    .where(_OF_JOB, journal.c.kind == "receive", journal.c.name == p.name)
    .where(journal.c.status == "open", jobs.c.wait_kind == "receive")
    .order_by(journal.c.repeat)
    .limit(1)
)
_FINISHED_STEPS = Statement(
    select(journal.c.job, journal.c.name)
    .where(among(journal.c.job), journal.c.kind.in_(["step", "spawn"]))
    .where(journal.c.status.in_(["done", "not_stored"]))
    .group_by(journal.c.job, journal.c.name)
    .order_by(func.min(journal.c.position))
)

# An entry is there already if it is a wait or a checkpoint that moves on, or if this very commit
# went through before, although we were told otherwise.
_OVERWRITE = (
    "ON CONFLICT (job, kind, name, repeat) DO UPDATE SET "
    "status = excluded.status, value = excluded.value, accepts = excluded.accepts, "
    f"at = CASE WHEN excluded.status = 'open' THEN {journal.name}.at ELSE excluded.at END"
)
_new_entry = select(jobs.c.id, p.now, *(getattr(p, name) for name in _FIELDS)).where(*_STILL_OURS)
_INTO = ["job", "at", *_FIELDS]
_SAVE = Statement(insert(journal).from_select(_INTO, locked(_new_entry)), tail=_OVERWRITE)
_SAVE_UNLOCKED = Statement(insert(journal).from_select(_INTO, _new_entry), tail=_OVERWRITE)
_SAVE_MANY = InsertRows(journal.name, _INTO, _OVERWRITE)
_FORGET = Statement(delete(journal).where(_OF_JOB, tuple_(*_KEY).in_(given(3).select())), row=_KEY)
_FORGET_KIND = Statement(delete(journal).where(*_OF_KIND))
_FORGET_ALL = Statement(delete(journal).where(_OF_JOB))
_KEEP_RESULTS = InsertRows(kept_results.name, ["job", "result_of"], "ON CONFLICT DO NOTHING")


def _proof(claim: Claim) -> dict[str, int]:
    return {"id": claim.id, "token": claim.token, "nonce": claim.nonce}


def check_claim(tx: Transaction, claim: Claim) -> None:
    if not tx.first(_IS_OURS, **_proof(claim)):
        raise claim_lost(claim)


def load(tx: Transaction, job: int) -> list[Entry]:
    return [Entry(*row) for row in tx.all(_LOAD, job=job)]


def value_of(tx: Transaction, job: int, key: Key) -> str | None:
    row = tx.first(_VALUE, job=job, **key._asdict())
    return row[0] if row else None


def values_of(tx: Transaction, job: int, kind: Kind) -> list[str]:
    """Of the entries that are done."""
    return tx.column(_VALUES, job=job, kind=kind)


def step_keys(tx: Transaction, job: int) -> list[Key]:
    """Of its steps and spawns, whether they failed or not."""
    kinds: tuple[Kind, ...] = ("step", "spawn")
    return [Key(kind, name) for kind in kinds for name in tx.column(_NAMES, job=job, kind=kind)]


def finished_steps(tx: Transaction, ids: Collection[int]) -> dict[int, list[str]]:
    """The names of each job's steps and spawns, in order."""
    names = defaultdict(list)
    for job, name in tx.all(_FINISHED_STEPS, ids=to_json(list(ids))):
        names[job].append(name)
    return names


def awaited_schema(tx: Transaction, job: int, name: str) -> str | None:
    """The JSON Schema that a message must fit, if the job is waiting for one of this name."""
    row = tx.first(_ACCEPTS, job=job, name=name)
    return row[0] if row else None


def save(tx: Transaction, claim: Claim, entry: Entry, *, lock: bool = True) -> None:
    """Without `lock`, a transaction that stays open does not keep the worker from the job's row."""
    statement = _SAVE if lock else _SAVE_UNLOCKED
    if not tx.run(statement, now=tx.now, **asdict(entry), **_proof(claim)) and lock:
        raise claim_lost(claim)


def save_with_outcome(tx: Transaction, job: int, unsaved: Sequence[Unsaved]) -> None:
    """Call with the job's row locked."""
    receipts = {0, *map(int, tx.column(_NAMES, job=job, kind="receipt"))}
    tx.run(_FORGET_KIND, job=job, kind="receipt")
    entries = [each.entry for each in unsaved if each.receipt in receipts]
    tx.many(_SAVE_MANY, [(job, tx.now, *astuple(each)) for each in entries])
    # A later handler run is given these jobs again, and may ask for their results.
    keep_results(tx, job, {int(each.value or 0) for each in entries if each.kind == "enqueue"})


def forget(tx: Transaction, job: int, keys: Collection[Key]) -> None:
    """Has a later handler run make these calls afresh."""
    tx.many(_FORGET, list(keys), job=job)


def forget_all(tx: Transaction, job: int) -> None:
    tx.run(_FORGET_ALL, job=job)


def lock_workflow(tx: Transaction, claim: Claim) -> None:
    """Before a spawn or a wait: locks the running job against a cancel, and marks it a workflow."""
    if not (row := tx.first(_LOCK_RUNNING, **_proof(claim))):
        raise claim_lost(claim)
    cancelled, paused = row
    if cancelled:
        # Its children were cancelled with it. A new one would be missed, and a gather would
        # record them as failed.
        raise Interrupted(f"Job {claim.id} was cancelled.", reason="cancel")
    if paused:  # A new child would be missed here too.
        raise _paused(claim)
    tx.run(_MARK_WORKFLOW, id=claim.id)


def refuse_if_paused(tx: Transaction, claim: Claim) -> None:
    """Before a clean-up: a pause comes either before all of it, or after."""
    cancelled, paused = tx.first(_LOCK_RUNNING, **_proof(claim)) or (False, False)
    if paused and not cancelled:
        raise _paused(claim)


def _paused(claim: Claim) -> Interrupted:
    return Interrupted(f"Job {claim.id} was paused.", reason="pause")


def set_counts(tx: Transaction, claim: Claim, failures: int, crashes: int) -> None:
    """A job that gets somewhere starts over with its counts of failures and crashes."""
    tx.run(_SET_COUNTS, failures=failures, crashes=crashes, **_proof(claim))


def counts(tx: Transaction, claim: Claim) -> tuple[int, int]:
    """Its failures and crashes as they are now."""
    return tx.first(_COUNTS, id=claim.id, token=claim.token) or (claim.failures, claim.crashes)


def set_retry_block(tx: Transaction, claim: Claim, block: RetryBlock | None) -> None:
    if not tx.run(_SET_BLOCK, block=block and to_json(block), **_proof(claim)):
        raise claim_lost(claim)


def retry_block_in(stored: str | None) -> RetryBlock | None:
    try:
        return msgspec.json.decode(stored, type=RetryBlock) if stored else None
    except msgspec.DecodeError:
        return None  # A damaged value must not keep the job from ending.


def keep_results(tx: Transaction, job: int, needed: Iterable[int]) -> None:
    """Keeps finished jobs from pruning while this one may run. Its own children need no row."""
    tx.many(_KEEP_RESULTS, [(job, each) for each in needed])


def spawned_in(value: str) -> Spawned:
    return msgspec.json.decode(value, type=Spawned)
