"""Stores and edits schedules, fires each slot once, and tells how their runs went.

The end of a run writes nothing here. What depends on it, the next slot of `since="finish"` and the
turn to stale, is stored as the earliest time at which it could come. Then the runs are read, and
either it has come, or a later time is stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from random import SystemRandom
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import delete, insert, select, update

from litequeue.model import zones
from litequeue.model.clock import optional_time
from litequeue.model.crontabs import shown_arguments
from litequeue.model.errors import InvalidValue, ScheduleNotFound
from litequeue.model.jobs import Stage
from litequeue.model.options import NewJob, decode_meta
from litequeue.model.schedules import rules, schedule
from litequeue.model.schedules.schedule import GRACE, Plan, Policies, Schedule, When
from litequeue.model.values import ScheduleInfo
from litequeue.store import enqueue, job_rows, runs
from litequeue.store.engine.sql import Statement, among, p, to_json
from litequeue.store.engine.transaction import Transaction
from litequeue.store.runs import History
from litequeue.store.schema.tables import jobs, meta, schedules
from litequeue.store.workers import Profile
from litequeue.system import machine

#: Values by column: of `rule`, and of the fields of `Policies`.
Settings = Mapping[str, Any]
_SETTINGS = ("rule", *Policies.__struct_fields__)
_when = lru_cache(maxsize=1024)(When.from_json)


class _Override(Struct, frozen=True):
    """A row has the settings that are in force. This says where they come from."""

    defined: dict[str, Any]
    edited: dict[str, Any]


class Stored(Policies, frozen=True, kw_only=True):
    """A schedule's row. `store/schema/tables.py` explains its columns."""

    namespace: str
    name: str
    task: str
    rule: str
    rule_text: str
    job: str
    declared: int
    anchor: int
    position: int
    next_at: int | None
    paused: int = 0
    revision: int = 0
    last_at: int | None = None
    last_job: int | None = None
    missed_count: int = 0
    missed_at: int | None = None
    skipped_count: int = 0
    skipped_at: int | None = None
    override: str | None = None
    owed: str | None = None
    ran_until: int = 0
    watched_since: int = 0
    stale_check_at: int | None = None
    stale_since: int | None = None
    deleted_success_start: int = 0
    deleted_success_end: int = 0
    deleted_run_end: int = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    def new_job(self) -> NewJob:
        return self.decode(self.job, NewJob)  # type: ignore[no-any-return]

    def check(self) -> None:
        """Raises `InvalidValue` for damage that would fail the write that fires many schedules."""
        self.owed_slots()
        for job in self.job, self.on_stale or self.job:
            self.decode(job, NewJob)

    def decode(self, text: str, kind: Any) -> Any:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError as error:
            raise InvalidValue(
                f"Schedule {self.name!r} is damaged ({error}). Add it again."
            ) from error

    def owed_slots(self) -> list[int]:
        return self.decode(self.owed, list[int]) if self.owed else []

    @property
    def rest(self) -> int | None:
        """How long after a run's end the next is due, if that is how this schedule counts."""
        with suppress(InvalidValue):
            return _when(self.rule).period if self.since else None
        return None

    @property
    def reached(self) -> int:
        """The latest time that it counts from. A clock that is far behind has been set back."""
        if self.stale_after and self.stale_check_at:
            return max(self.position, self.stale_check_at - self.stale_after)
        return self.position

    def plan(self, now: int) -> Plan:
        """What its rule has made due. It can take a while, and may raise `InvalidValue`."""
        return schedule.plan(
            _when(self.rule),
            anchor=self.position if self.rest else self.anchor,
            last=self.position,
            now=now,
            missed="once" if self.rest and self.missed == "all" else self.missed,
            ran_until=self.ran_until,
        )

    def info(self) -> ScheduleInfo:
        """Without what only its runs and the workers can tell. A damaged row is still shown."""
        rule, tz, arguments, job_meta = None, self.tz, {}, {}
        with suppress(InvalidValue):
            rule, tz = _when(self.rule).as_given(), _when(self.rule).tz
        with suppress(InvalidValue):
            job = self.new_job()
            job_meta = decode_meta(job.options.meta)
            arguments = shown_arguments(self.task, self.decode(job.arguments, dict[str, Any]))
        return ScheduleInfo(
            name=self.name,
            namespace=self.namespace,
            task=self.task,
            when=self.rule_text,
            tz=tz,
            paused=bool(self.paused),
            next_at=None if self.paused else optional_time(self.next_at),
            last_at=optional_time(self.last_at),
            last_job_id=self.last_job,
            missed_count=self.missed_count,
            skipped_count=self.skipped_count,
            rule=rule,
            arguments=arguments,
            meta=job_meta,
            declared=bool(self.declared),
            overridden=self.override is not None,
        )


class Fired(Struct, frozen=True):
    """A schedule's row after a plan, if it is still there, and the slots that got no run."""

    row: Stored | None
    missed: int = 0
    skipped: int = 0
    #: The unfinished run that they were skipped for.
    in_the_way: int | None = None
    turned_stale: bool = False


_FIELDS = Stored.__struct_fields__
_ALL = select(*schedules.c[_FIELDS])
_THIS = (schedules.c.namespace == p.namespace, schedules.c.name == p.name)
_GET = Statement(_ALL.where(*_THIS))
_CHANGED = Statement(_ALL.where(schedules.c.revision > p.revision))
_PUT = Statement(
    insert(schedules).values({name: getattr(p, name) for name in _FIELDS}),
    tail="ON CONFLICT (namespace, name) DO UPDATE SET "
    + ", ".join(
        f"{name} = excluded.{name}" for name in _FIELDS if not schedules.c[name].primary_key
    ),
)
_DELETE = Statement(delete(schedules).where(*_THIS))
_NEXT_REVISION = Statement(
    update(meta)
    .where(meta.c.name == "schedules")
    .values(value=meta.c.value + 1)
    .returning(meta.c.value)
)
_SET_SLOT = Statement(update(jobs).where(jobs.c.id == p.id).values(first_due_at=p.slot))
_MAKE_DUE = Statement(update(jobs).where(jobs.c.id == p.id).values(due_at=p.now))


def _stored(row: Sequence[Any]) -> Stored:
    return Stored(**dict(zip(_FIELDS, row, strict=True)))


def find(tx: Transaction, namespace: str, name: str) -> Stored | None:
    row = tx.first(_GET, namespace=namespace, name=name)
    return _stored(row) if row else None


def get(tx: Transaction, namespace: str, name: str) -> Stored:
    if stored := find(tx, namespace, name):
        return stored
    raise ScheduleNotFound(
        f"Namespace {namespace!r} has no schedule {name!r}. List the schedules to see their names. "
        "One in code or in a crontab is stored once a worker or the runner has loaded it."
    )


def changed_since(tx: Transaction, revision: int) -> list[Stored]:
    """The schedules that were added or edited after a revision. Firing one is no edit."""
    return [_stored(row) for row in tx.all(_CHANGED, revision=revision)]


def _put(tx: Transaction, stored: Stored, **changes: Any) -> Stored:
    stored = msgspec.structs.replace(stored, **changes)
    tx.run(_PUT, **msgspec.structs.asdict(stored))
    return stored


def _edit(tx: Transaction, stored: Stored, **changes: Any) -> None:
    tx.wake_workers = True
    _put(tx, stored, revision=tx.column(_NEXT_REVISION)[0], **changes)


# Defining and editing.


def as_new(defined: Schedule, now: int) -> Stored:
    """The row of a schedule that is first stored now."""
    settings = _in_force(_settings_of(defined), {})
    first = defined.policies.first
    return Stored(
        **_columns_of(defined),
        **settings,
        anchor=now,
        position=now,
        owed=to_json([now]) if first else None,
        next_at=now if first else defined.when.next_after(now, now),
        watched_since=now,
        stale_check_at=_first_stale_check(settings, now),
    )


def _columns_of(defined: Schedule) -> dict[str, Any]:
    """Those that no edit can override."""
    return {
        "namespace": defined.namespace,
        "name": defined.name,
        "task": defined.job.options.task,
        "job": to_json(defined.job),
        "declared": int(defined.declared),
    }


def _settings_of(defined: Schedule) -> Settings:
    when, policies = defined.when, msgspec.structs.asdict(defined.policies)
    return policies | {"rule": when.to_json(), "tz": when.tz or policies["tz"]}


def _override_of(stored: Stored) -> _Override:
    if stored.override:
        return stored.decode(stored.override, _Override)  # type: ignore[no-any-return]
    return _Override({name: getattr(stored, name) for name in _SETTINGS}, {})


def _in_force(defined: Settings, edited: Settings) -> dict[str, Any]:
    """The columns that these settings give. Edited times follow the zone that is defined."""
    settings = {**defined, **edited}
    when = _when(settings["rule"])
    if settings["tz"]:
        when = when.in_zone(settings["tz"])
    override = to_json(_Override(dict(defined), dict(edited))) if edited else None
    return settings | {"rule": when.to_json(), "rule_text": when.text, "override": override}


def _first_stale_check(settings: Settings, now: int) -> int | None:
    return now if settings["stale_after"] else None


def save(tx: Transaction, *defined: Schedule, paused: bool = False) -> None:
    """Stores or updates schedules, and keeps their users' edits. `paused` is for new ones."""
    for each in defined:
        if (old := find(tx, each.namespace, each.name)) is None:
            _edit(tx, as_new(each, tx.now), paused=int(paused))
            continue
        settings = _in_force(_settings_of(each), {}) | {"owed": None}
        with _unless_damaged():  # Adding it again is the way to mend it.
            old.owed_slots()
            settings = _in_force(_settings_of(each), _override_of(old).edited)
        _change(tx, old, settings | _columns_of(each))


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        if machine.lacks_descriptors(error):  # For a zone's file, which is no fault of the row.
            raise


def override(tx: Transaction, namespace: str, name: str, edited: Settings) -> None:
    """Lays settings over those that are defined, and over any earlier edits."""
    old = get(tx, namespace, name)
    before = _override_of(old)
    settings = _in_force(before.defined, {**before.edited, **edited})
    schedule.check_since(edited.get("since"), _when(settings["rule"]))
    schedule.check_on_stale(edited.get("on_stale"), settings["stale_after"])
    _change(tx, old, settings)


def reset(tx: Transaction, namespace: str, name: str) -> None:
    old = get(tx, namespace, name)
    _change(tx, old, defined_settings(old))


def defined_settings(stored: Stored) -> Settings:
    """The columns that a reset would give it."""
    return _in_force(_override_of(stored).defined, {})


def _change(tx: Transaction, old: Stored, columns: Mapping[str, Any]) -> None:
    """A schedule keeps its position, unless its times have changed."""
    new = msgspec.structs.replace(old, **columns)
    if new == old:
        return
    changes: dict[str, Any] = {"watched_since": old.watched_since or old.anchor}
    if new.stale_after != old.stale_after:
        changes["stale_check_at"] = _first_stale_check(columns, tx.now)
        if not _is_stale(new, runs.history(tx, *new.key), tx.now):
            changes["stale_since"] = None  # So that it warns anew, even if no worker looks between.
    if (new.rule, new.rest) != (old.rule, old.rest):
        changes |= _retimed(tx, old, new)
    _edit(tx, new, **changes)


def _retimed(tx: Transaction, old: Stored, new: Stored) -> dict[str, Any]:
    """The columns by which new times take over from the old, and from what those have made due."""
    now, when = tx.now, _when(new.rule)
    anchor, position, ran_until = now, now, 0
    due = Plan((), 0, now, None)
    with _unless_damaged():  # Then it owes nothing.
        before, past = _when(old.rule), runs.history(tx, *old.key)
        if old.paused:
            due = Plan(tuple(old.owed_slots()), 0, old.position, None)
        else:
            due = _with_owed(old, _plan_after(past, old, now), now)
        if before.only_moves_to(when) and (due.slots or old.last_job or due.last > old.anchor):
            # It goes on from the same time on the wall. If the new zone has passed that, a slot in
            # between is caught up. If it has yet to reach it, no slot comes a second time.
            assert before.tz and when.tz
            moved_to = partial(zones.same_wall_time, old=before.tz, new=when.tz)
            anchor = moved_to(old.anchor)  # A calendar interval counts its days from that date.
            last = moved_to(max(due.last, old.ran_until))
            position, ran_until = min(last, now), last if last > anchor else 0
        elif new.rest and past.end and not due.slots:
            position = min(past.end, now)
            if position + new.rest <= now and not (past.unfinished or old.paused):
                due, position = replace(due, slots=(now,)), now
    owed = () if when.rule == rules.NEVER else due.slots
    moved = {"anchor": anchor, "position": position, "ran_until": ran_until}
    return {
        **moved,
        **_counting_missed(old, due, now),
        "owed": to_json(owed) if owed else None,
        "next_at": owed[0] if owed else _next_slot(msgspec.structs.replace(new, **moved)),
    }


def _next_slot(stored: Stored) -> int | None:
    """The first after its position."""
    return stored.plan(stored.position).next_at


def remove(tx: Transaction, namespace: str, name: str) -> None:
    get(tx, namespace, name)
    tx.run(_DELETE, namespace=namespace, name=name)


def pause(tx: Transaction, namespace: str, name: str) -> None:
    _edit(tx, get(tx, namespace, name), paused=1)


def resume(tx: Transaction, namespace: str, name: str) -> None:
    """Goes on from now. The slots of the pause were not missed, so none is caught up."""
    stored, now = get(tx, namespace, name), tx.now
    if not stored.paused:
        return
    position = _plan_after(runs.history(tx, *stored.key), stored, now).last if stored.rest else now
    stored = msgspec.structs.replace(stored, position=max(stored.position, position))
    _edit(
        tx,
        stored,
        paused=0,
        owed=stored.owed and to_json([now]),
        next_at=now if stored.owed else _next_slot(stored),
        watched_since=now,
    )


# Enqueueing runs.


def run_now(tx: Transaction, namespace: str, name: str) -> int:
    """Enqueues an extra run. If runs may not overlap, one that is waiting already serves as it."""
    stored = get(tx, namespace, name)
    if stored.overlap == "skip" and (waiting := runs.first_waiting(tx, namespace, name)):
        _make_due(tx, job_rows.lock_one(tx, waiting))
        return waiting
    job_id = _add_run(tx, stored.new_job(), tx.now, run_in_the_way(tx, stored))
    if _owes_first_run(stored):
        stored = msgspec.structs.replace(stored, owed=None, next_at=_next_slot(stored))
    _put(tx, stored, last_at=tx.now, last_job=job_id, skipped_at=None)
    return job_id


def _make_due(tx: Transaction, row: job_rows.Row) -> None:
    """It keeps its slot, which the retry or the jitter that put it off has stored."""
    if row.due_at > tx.now:
        tx.run(_MAKE_DUE, id=row.id, now=tx.now)
        if row.stage == Stage.SCHEDULED:
            job_rows.move(tx, [row], Stage.READY)


def _owes_first_run(stored: Stored) -> bool:
    return bool(stored.owed and stored.first and stored.last_job is None)


def fire(tx: Transaction, seen: Stored, plan: Plan) -> Fired:
    """Carries out `seen.plan`, unless the schedule has moved since, and looks if it is stale."""
    stored, now = find(tx, seen.namespace, seen.name), tx.now
    if stored is None or _progress(stored) != _progress(seen):
        return Fired(stored)
    needs_past = stored.since or stored.min_gap or stored.stale_after
    past = runs.history(tx, *stored.key) if needs_past else History()
    if plan.last < stored.position:  # The clock was set back.
        stored = msgspec.structs.replace(stored, ran_until=0)
    if (stored.watched_since or stored.anchor) > now:  # Likewise.
        stored = msgspec.structs.replace(stored, watched_since=now)
    plan = _with_owed(stored, _plan_after(past, stored, now) if stored.rest else plan, now)
    stored, turned_stale = _check_staleness(tx, stored, past)
    changes = {"position": plan.last, "next_at": plan.next_at, "owed": None}
    changes |= _counting_missed(stored, plan, now)
    skipped, behind = 0, None
    if slots := [slot for slot in plan.slots if not _too_soon(stored, slot, past.success_start)]:
        behind = run_in_the_way(tx, stored)
        # Whoever asked for every missed slot gets them, behind the run that the outage cut short.
        catching_up = len(slots) > 1 or now - slots[0] > GRACE
        if behind is None or (stored.missed == "all" and catching_up):
            job = stored.new_job()
            for slot in slots:
                behind = _add_run(tx, job, slot, behind, _random_delay(stored, plan))
            changes |= {"last_at": slots[-1], "last_job": behind, "skipped_at": None}
        elif not _stands_in(tx, stored, behind, slots[-1]):
            skipped = len(slots)
            changes |= {"skipped_count": stored.skipped_count + skipped, "skipped_at": slots[-1]}
    return Fired(_put(tx, stored, **changes), plan.missed_count, skipped, behind, turned_stale)


def _progress(stored: Stored) -> tuple[object, ...]:
    return stored.revision, stored.position, stored.owed, stored.stale_check_at


def _plan_after(past: History, stored: Stored, now: int) -> Plan:
    """`stored.plan`, from the end of the last run if that is what the schedule counts from."""
    if not (rest := stored.rest):
        return stored.plan(now)
    if past.unfinished:
        return Plan((), 0, now, now + rest)
    return msgspec.structs.replace(stored, position=max(stored.position, past.end)).plan(now)


def _with_owed(stored: Stored, plan: Plan, now: int) -> Plan:
    owed = stored.owed_slots()
    if stored.missed == "skip" and not _owes_first_run(stored):
        on_time = [slot for slot in owed if now - slot <= GRACE]
        plan, owed = (
            replace(plan, missed_count=plan.missed_count + len(owed) - len(on_time)),
            on_time,
        )
    return plan.with_owed(owed, stored.missed)


def _counting_missed(stored: Stored, plan: Plan, now: int) -> dict[str, Any]:
    count = stored.missed_count + plan.missed_count
    return {"missed_count": count, "missed_at": now} if plan.missed_count else {}


def _too_soon(stored: Stored, slot: int, run_start: int | None) -> bool:
    """Whether `min_gap` rules the slot out. Unless each is wanted, so does any later run."""
    if not (stored.min_gap and run_start):
        return False
    return (abs(slot - run_start) if stored.missed == "all" else slot - run_start) < stored.min_gap


def _stands_in(tx: Transaction, stored: Stored, run: int, slot: int) -> bool:
    """Whether it is no cause for alarm that the slot is skipped for this unfinished run."""
    return runs.wait_for_a_condition(tx, *stored.key) or _too_soon(
        stored, slot, runs.begun_at(tx, run)
    )


def _check_staleness(tx: Transaction, stored: Stored, past: History) -> tuple[Stored, bool]:
    """Enqueues `on_stale` if the schedule has turned stale since the last look, and says so."""
    if not stored.stale_after:
        return stored, False
    since = _without_success_since(stored, past)
    if since + stored.stale_after > tx.now:
        changes = {"stale_check_at": since + stored.stale_after, "stale_since": None}
        return msgspec.structs.replace(stored, **changes), False
    turned = stored.stale_since != since
    if turned and stored.on_stale:
        enqueue.enqueue(tx, [stored.decode(stored.on_stale, NewJob).alone()])
    # It needs another success to turn stale again, and so cannot do that any sooner.
    changes = {"stale_check_at": tx.now + stored.stale_after, "stale_since": since}
    return msgspec.structs.replace(stored, **changes), turned


def _is_stale(stored: Stored, past: History, now: int) -> bool:
    limit = None if stored.paused else stored.stale_after
    return bool(limit and _without_success_since(stored, past) + limit <= now)


def _without_success_since(stored: Stored, past: History) -> int:
    return max(past.success_end, stored.watched_since or stored.anchor)


def _random_delay(stored: Stored, plan: Plan) -> int:
    longest = stored.jitter
    if stored.overlap == "skip" and plan.next_at is not None:
        # A run that is still waiting out its delay would have the next slot skipped.
        longest = min(longest, (plan.next_at - plan.last) // 2)
    # Not the shared generator: an application that seeds it would line all its machines up.
    return longest and SystemRandom().randint(0, longest)


def run_in_the_way(tx: Transaction, stored: Stored) -> int | None:
    """The run that another must wait for, if this schedule's runs may not overlap."""
    return None if stored.overlap == "allow" else runs.last_in_line(tx, *stored.key)


def _add_run(tx: Transaction, job: NewJob, slot: int, behind: int | None, delay: int = 0) -> int:
    options = msgspec.structs.replace(job.options, at=slot + delay)
    [job_id] = enqueue.add(tx, options, [job.arguments], behind)
    if delay:
        tx.run(_SET_SLOT, id=job_id, slot=slot)
    return job_id


# What users see.

_LAST_RUNS = Statement(
    select(*jobs.c["id", "stage", "due_at", "started_at"]).where(among(jobs.c.id))
)


def infos(tx: Transaction, stored: Sequence[Stored], able: Sequence[Profile]) -> list[ScheduleInfo]:
    """Schedules as users see them. `able` are the workers that are alive and not frozen."""
    last_jobs = to_json([each.last_job for each in stored if each.last_job])
    last_runs = {
        job_id: (Stage(stage).state(due_at <= tx.now), optional_time(started_at))
        for job_id, stage, due_at, started_at in tx.all(_LAST_RUNS, ids=last_jobs)
    }
    histories = runs.histories(tx) if len(stored) > 1 else {}
    found = []
    for each in stored:
        key = each.key
        past = histories.get(key) or runs.history(tx, *each.key)
        if (rest := each.rest) and not each.owed:
            last = tx.now if past.unfinished else max(each.position, past.end)
            each = msgspec.structs.replace(each, next_at=last + rest)
        state, started_at = last_runs.get(each.last_job, (None, None))
        found.append(
            replace(
                each.info(),
                last_state=state,
                last_started_at=started_at,
                last_success_at=optional_time(past.shown_success_end or None),
                served=any(profile.fires(key, each.task, bool(each.declared)) for profile in able),
                running=past.running,
                stale=_is_stale(each, past, tx.now),
            )
        )
    return found
