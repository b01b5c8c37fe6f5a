"""The changes that steer work: pauses, priorities, limits, a schedule's times, and new jobs.

Each can be undone and done again, so the state alone cannot tell a second post from a first. A form
therefore carries a random `once`, which the transaction that acts uses up.

Values are typed into a `Question`. Its dialog is outside the parts that a refresh changes, and a
refusal shows it again with what was typed.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import msgspec

from litequeue.api.inspector import Form, Outdated, SpentForm, Timing, new_form, stamp
from litequeue.api.limits import LimitDetails
from litequeue.api.named import NamedTask
from litequeue.api.wording import parse_when, version
from litequeue.dashboard import actions, filters, render
from litequeue.dashboard.actions import Field, Question, Tick
from litequeue.dashboard.request import PageRequest
from litequeue.model import checks, clock
from litequeue.model.codec import messages
from litequeue.model.crontabs import job_title
from litequeue.model.durations import format_duration, parse_duration, relative
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.limits import Caps
from litequeue.model.outline import Parameter
from litequeue.model.text import count, quoted, some
from litequeue.model.values import ScheduleInfo, State

# What the forms share.


def _form(request: PageRequest) -> Form:
    return Form(request.posted("once"), request.query.get("seen"))


def _target(request: PageRequest, seen: str | None, **more: object) -> str:
    return request.url(request.path, **request.query | {"ask": None, "seen": seen} | more)


def _ask_or_act(
    request: PageRequest, ask: Callable[[], Question], act: Callable[[Form], str]
) -> str | Question:
    if "ask" in request.query:
        return replace(ask(), once=new_form())
    form = _form(request)
    # First, or a second post would be told of what the first has changed, and be asked again.
    request.inspector.check_form(form)
    try:
        return act(form)
    except LiteQueueError as error:
        if isinstance(error, SpentForm) or "back" not in request.query:
            raise
        question = ask()
        # Only one who is told of a change may go on from it. A typo must not hide that news.
        target = question.target if isinstance(error, Outdated) else _target(request, form.seen)
        typed = [
            replace(each, value=request.form.get(each.name, [each.value])[0])
            for each in question.inputs
        ]
        ticked = request.form.get("tick", [])
        return replace(
            question,
            target=target,
            inputs=typed,
            ticks=[replace(each, is_on=each.value in ticked) for each in question.ticks],
            problem=str(error),
            once=form.once or new_form(),
        )


def _typed(request: PageRequest, name: str) -> str:
    # A WSGI server may drop a chunked body, and that must not be taken for an emptied box.
    if (text := request.posted(name)) is None:
        raise InvalidValue(f"The form arrived without its {name}, so nothing was done.")
    return text


def _integer(label: str, text: str, least: int) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text.strip()):
        raise InvalidValue(f"{label} must be a whole number, such as 5, not {quoted(text)}.")
    return checks.integer(label, int(text), least)


def _priority(text: str) -> int:
    return _integer("Priority", text, -checks.INT32 - 1)


def _priority_field(value: object) -> Field:
    return Field("priority", "Priority", str(value), "A whole number. Higher runs first.")


# One job.

_STILL_RUNS = "A running job is paused once its handler stops, and succeeds if that finishes first."


def pause_job(request: PageRequest) -> str:
    job = request.lq.job(request.job_id)
    changed, info = request.inspector.pause(job, _form(request)), job.info()
    if not changed:
        state = "stopping" if info.state is State.RUNNING else info.state
        raise InvalidValue(f"Job {job.id} is {state} already, so nothing was changed.")
    children = request.lq.select(parent=job.id, state=[State.PAUSED, State.RUNNING])
    also = ", and its unfinished descendants" * bool(request.inspector.newest(children, 1))
    if info.state is State.PAUSED:
        return f"Paused job {job.id}{also}."
    return f"Asked to pause job {job.id}{also}. {_STILL_RUNS}"


def resume_job(request: PageRequest) -> str:
    job = request.lq.job(request.job_id)
    if not request.inspector.resume(job, _form(request)):
        raise InvalidValue(f"Job {job.id} is not paused, so nothing was changed.")
    return f"Resumed job {job.id}."


def set_priority(request: PageRequest) -> str | Question:
    job = request.lq.job(request.job_id)
    finished = InvalidValue(f"Job {job.id} has finished, so its priority was not changed.")

    def ask() -> Question:
        if (info := job.info()).finished_at:
            raise finished
        facts = {"Namespace": info.namespace, "State": info.state, "Task": job_title(info)}
        return Question(
            f"Set the priority of job {job.id}",
            facts | {"Priority now": str(info.priority)},
            "It does not interrupt a job that is running.",
            "Set it",
            _target(request, stamp(info.priority)),
            inputs=[_priority_field(info.priority)],
        )

    def act(form: Form) -> str:
        priority = _priority(_typed(request, "priority"))
        if not request.inspector.set_priority(job, priority, form):
            raise finished
        return f"Job {job.id} now has priority {priority}."

    return _ask_or_act(request, ask, act)


def forget_and_retry(request: PageRequest) -> str | Question:
    """A step's name travels as hex, because a browser would rewrite a line break in it."""
    inspector, job = request.inspector, request.lq.job(request.job_id)
    reach = inspector.reach_of_forgetting(job)

    def ask() -> Question:
        if (info := job.info()).state not in (State.DEAD, State.CANCELLED):
            raise InvalidValue(f"Job {job.id} is now {info.state}, so nothing was done.")
        block = inspector.retry_blocks([job.id]).get(job.id)
        notes = {
            entry.name: entry.error or "done"
            for entry in inspector.timeline(info).entries
            if entry.kind in ("step", "spawn")
        }
        for name in block.names if block else ():
            notes[name] = "cleaned up" if block and name in block.clean_ups else notes.get(name, "")
        # What a clean-up has undone is for a person to say, so then nothing is ticked for them.
        advised = block.names if block and not block.clean_ups else ()
        advice = " Tick the clean-up, and every step that it has undone." * bool(
            block and block.clean_ups
        )
        return Question(
            f"Forget steps of job {job.id}, and retry it?",
            {"Namespace": info.namespace, "State": info.state, "Task": job_title(info)},
            f"The ticked steps are called again, and the other finished ones are not.{advice}",
            "Retry it",
            _target(request, version(info)),
            reach,
            [("others", len(reach))],
            ticks=[
                Tick(name.encode().hex(), name, note, name in advised)
                for name, note in notes.items()
            ],
        )

    def act(form: Form) -> str:
        try:
            names = [bytes.fromhex(each).decode() for each in request.form.get("tick", [])]
        except ValueError:
            raise InvalidValue("The list of steps is damaged. Tick them again.") from None
        if not names:
            raise InvalidValue("Tick at least one step to forget.")
        if actions.is_untold(request, reach):
            raise InvalidValue("Other jobs would now be retried too, so nothing was done yet.")
        began = inspector.now()
        inspector.retry_forgetting(job, names, form)
        told = f"Forgot {some([quoted(name) for name in names])}. "
        told += actions.when_it_starts(request, job)
        return told + actions.became_of_others(request, reach, began)

    return _ask_or_act(request, ask, act)


# The jobs that match some filters, or the ticked ones among them.

Steering = Literal["pause", "resume", "update"]
_WORDS = {
    "pause": ("Pause", f"Their unfinished descendants are paused too. {_STILL_RUNS}"),
    "resume": ("Resume", "The descendants that were paused with them are resumed too."),
    "update": ("Set the priority of", "It does not interrupt a job that is running."),
}


def steer_selection(action: Steering, request: PageRequest) -> str | Question:
    """Like `act_on_selection`, it touches only the jobs that its question has counted."""
    filters.refuse_others(request, *filters.LABELS, "ticked")
    inspector, chosen = request.inspector, filters.selection(request)
    counted = request.posted("counted")
    if counted is None:
        ids = inspector.steerable(chosen, action, actions.ticked(request))
    else:
        ids = actions.unpack_ids(counted, request.lq.stats().total_enqueued)

    def ask() -> Question:
        verb, consequence = _WORDS[action]
        question = actions.ask_of_counted(request, verb, consequence, ids)
        if action != "update":
            return question
        return replace(question, verb="Set it", inputs=[_priority_field("")])

    def act(form: Form) -> str:
        priority = _priority(_typed(request, "priority")) if action == "update" else None
        inspector.spend_form(form)
        jobs = inspector.counted(chosen, ids)
        if action == "update":
            done = jobs.update(priority=priority)
            told = f"Gave {count(done, 'job')} priority {priority}."
        elif action == "resume":
            done = jobs.resume()
            told = f"Resumed {count(done, 'job')}."
        else:
            done = jobs.pause()
            asked = min(done, actions.count_in(request, ids, State.RUNNING))
            told = f"Paused {count(done - asked, 'job')}. " * (done > asked or not done)
            told += f"Asked {count(asked, 'running job')} to pause. {_STILL_RUNS}" * bool(asked)
        return told.strip() + f" {len(ids) - done:,} had changed." * (done < len(ids))

    if counted is None:
        return replace(ask(), once=new_form())
    return _ask_or_act(request, ask, act)


# Limits.


def _limit(request: PageRequest) -> LimitDetails:
    limit = request.inspector.limit(name := request.required("name"))
    if name not in request.inspector.tasks_in_use() and (
        unknown := request.inspector.unknown_limit(name)
    ):
        raise InvalidValue(unknown)
    return limit


def set_limit(request: PageRequest) -> str | Question:
    """A box that is left as it was goes on following the code."""
    name = request.required("name")

    def ask() -> Question:
        limit = _limit(request)
        concurrency, rate = limit.caps.concurrency, limit.caps.rate_limit
        return Question(
            f"Change the limit {name}",
            {
                "Namespace": request.inspector.namespace_seen(None) or "All namespaces",
                "Now": render.caps(limit.caps),
                "In the code": render.caps(limit.declared),
            },
            "It takes effect within a second, and wins over the code until it is reset. Running "
            "jobs finish.",
            "Set it",
            _target(request, stamp(limit.caps)),
            inputs=[
                Field(
                    "concurrency",
                    "Concurrency",
                    "" if concurrency is None else str(concurrency),
                    "Jobs at once. 0 starts none, and empty is no limit.",
                ),
                Field(
                    "rate_limit", "Rate", rate or "", "Such as 10/s or 5/15m. Empty is no limit."
                ),
            ],
        )

    def act(form: Form) -> str:
        before, text = _limit(request).caps, _typed(request, "concurrency").strip()
        form.expect(f"The limit {name!r}", before)
        after = Caps(
            _integer("Concurrency", text, 0) if text else None,
            _typed(request, "rate_limit").strip() or None,
        )
        changes = {
            option: getattr(after, option)
            for option in ("concurrency", "rate_limit")
            if getattr(after, option) != getattr(before, option)
        }
        if not changes:
            return f"Nothing was changed. {name} is still: {render.caps(before)}."
        request.inspector.set_limit(name, changes, form)
        return f"Changed {name} to: {render.caps(after)}."

    return _ask_or_act(request, ask, act)


def reset_limit(request: PageRequest) -> str:
    request.inspector.check_form(form := _form(request))
    request.inspector.set_limit(name := _limit(request).name, None, form)
    return f"Reset {name} to: {render.caps(request.inspector.limit(name).caps)}."


def release_holds(request: PageRequest) -> str:
    request.inspector.check_form(form := _form(request))
    request.inspector.release_holds(name := _limit(request).name, form)
    return f"Ended the holds of {name}."


# Schedules.


def _schedule(request: PageRequest) -> ScheduleInfo:
    return request.lq.schedules.get(request.required("name"), namespace=request.namespace)


def _with_zone(when: str, tz: str | None) -> str:
    return f"{when} · {tz}" if tz else when


def _as_typed(schedule: ScheduleInfo) -> str:
    """Empty for a trigger, which has no form that could be typed."""
    if isinstance(schedule.rule, timedelta):
        return format_duration(schedule.rule // timedelta(microseconds=1))
    if schedule.rule is None:
        return "never"
    return schedule.rule if isinstance(schedule.rule, str) else ""


def _facts_of(schedule: ScheduleInfo, timing: Timing) -> dict[str, str]:
    now = _with_zone(timing.when, timing.tz)
    return {"Namespace": schedule.namespace, "Schedule": schedule.name, "Now": now}


def _new_times(request: PageRequest, verb: str) -> str:
    schedule = _schedule(request)
    told = f"{verb} {schedule.name} to: {_with_zone(schedule.when, schedule.tz)}."
    if schedule.paused or not schedule.next_at:
        return told + " It is still paused." * schedule.paused
    return f"{told} Its next run is due {relative(schedule.next_at, request.inspector.now())}."


def retime_schedule(request: PageRequest) -> str | Question:
    """A box that is left as it was goes on following the code."""

    def ask() -> Question:
        timing = request.inspector.timing(schedule := _schedule(request))
        return Question(
            "Change this schedule's times",
            _facts_of(schedule, timing),
            "This wins over the code or the crontab until the schedule is reset.",
            "Set them",
            _target(request, stamp(timing)),
            inputs=[
                Field(
                    "when",
                    "When",
                    _as_typed(schedule),
                    "A cron expression such as 30 2 * * *, a duration such as 6h, or never.",
                ),
                Field("tz", "Zone", timing.tz or "", "Such as Europe/Berlin, for times of day."),
            ],
        )

    def act(form: Form) -> str:
        timing = request.inspector.timing(schedule := _schedule(request))
        form.expect(f"The schedule {schedule.name!r}", timing)
        text, tz = _typed(request, "when").strip(), _typed(request, "tz").strip()
        when: object = ...
        if text != _as_typed(schedule):
            if not text:
                raise InvalidValue("When is empty. To run it only by Run now, write never.")
            when = None if text == "never" else parse_when(text)
        if not tz and timing.tz:
            raise InvalidValue(f"Zone is empty. Write one such as {timing.tz}.")
        if when is ... and tz == (timing.tz or ""):
            return f"Nothing was changed. {schedule.name} keeps its times."
        request.inspector.retime(schedule, form, when, None if tz == timing.tz else tz)
        return _new_times(request, "Changed")

    return _ask_or_act(request, ask, act)


def reset_schedule(request: PageRequest) -> str | Question:
    def ask() -> Question:
        if not (schedule := _schedule(request)).overridden:
            raise InvalidValue(f"{schedule.name} has no edit to reset, so nothing was changed.")
        timing = request.inspector.timing(schedule)
        facts = _facts_of(schedule, timing)
        facts["Back to"] = _with_zone(timing.defined_when, timing.defined_tz)
        if timing.other_edits:
            facts["Also undone"] = ", ".join(timing.other_edits)
        consequence = "It is again as it was last declared or added."
        target = _target(request, stamp(timing))
        return Question("Reset this schedule?", facts, consequence, "Reset it", target)

    def act(form: Form) -> str:
        request.inspector.reset_schedule(_schedule(request), form)
        return _new_times(request, "Reset")

    return _ask_or_act(request, ask, act)


# A new job, from the parameters that a worker has stored.

_EMPTY_TEXT = '""'
#: By a JSON Schema's `format`.
_EXAMPLES = {
    "date": "2030-01-31",
    "time": "14:30:00",
    "date-time": "2030-01-31T14:30:00Z",
    "duration": "PT90S",
}


def enqueue(request: PageRequest) -> str | Question:
    inspector, name = request.inspector, request.required("task")
    namespace = inspector.namespace_seen(request.namespace)
    if namespace is None and (known := inspector.stored_tasks().get(name)):
        namespace = known.options.namespace
    namespace = inspector.namespace_acted_on(namespace)
    task = inspector.named(name, namespace)
    parameters, defaults = task.outline.parameters, task.outline.options

    def ask() -> Question:
        return Question(
            f"Enqueue {task.name}",
            {"Namespace": namespace},
            "" if parameters else "It takes no arguments.",
            "Enqueue it",
            _target(request, stamp(parameters), namespace=namespace, view=_view(request)),
            inputs=[
                *map(_argument_field, parameters),
                Field("queue", "Queue", "", placeholder=defaults.queue, is_short=True),
                Field(
                    "priority", "Priority", "", placeholder=str(defaults.priority), is_short=True
                ),
                Field("delay", "Delay", "", placeholder="Such as 10m", is_short=True),
                Field("key", "Key", "", placeholder="None", is_short=True),
            ],
        )

    def act(form: Form) -> str:
        form.expect(f"The task {task.name!r}", parameters)
        job = inspector.enqueue(task, _arguments(request, task), form, **_options(request))
        why = inspector.why_it_waits(job.info())
        return f"Enqueued job {job.id}.{f' {why.message}' if why else ''}"

    return _ask_or_act(request, ask, act)


def _view(request: PageRequest) -> str | None:
    return None if request.chosen_namespace else "all"


def _options(request: PageRequest) -> dict[str, Any]:
    readers: Mapping[str, Callable[[str], object]] = {
        "queue": str.strip,
        "priority": _priority,
        "delay": lambda text: parse_duration(text) / clock.SECOND,
        "key": str,
    }
    typed = {name: _typed(request, name) for name in readers}
    return {name: readers[name](text) for name, text in typed.items() if text.strip()}


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in ("VAR_POSITIONAL", "VAR_KEYWORD")


def _members(parameter: Parameter) -> Sequence[Mapping[str, Any]]:
    """The schema of each member of its hint's union."""
    schema = msgspec.json.decode(parameter.schema or "{}")
    return list(schema.get("anyOf", [schema]))


def _is_none(member: Mapping[str, Any]) -> bool:
    return member.get("type") == ["null"]


def _takes_text(parameter: Parameter) -> bool:
    """Whether any value that it takes, but None, can be written as a JSON string."""

    def is_text(member: Mapping[str, Any]) -> bool:
        if "enum" in member:
            return all(isinstance(each, str) for each in member["enum"])
        return "string" in member.get("type", ())

    members = [each for each in _members(parameter) if not _is_none(each)]
    return not _is_variadic(parameter) and bool(members) and all(map(is_text, members))


def _argument_field(parameter: Parameter) -> Field:
    hint = messages.type_name(parameter.schema) if parameter.schema else "Any"
    if _is_variadic(parameter):
        shape = "list" if parameter.kind == "VAR_POSITIONAL" else "object"
        hint, empty = f"Further arguments, as a JSON {shape}.", "No more"
    else:
        hint += ", as plain text." if _takes_text(parameter) else ", as JSON."
        choices = [value for each in _members(parameter) for value in each.get("enum", ())]
        if choices and "|" not in hint:
            hint += f" One of {some([str(each) for each in choices], 10)}."
        for each in _members(parameter):
            hint += (
                f" Such as {_EXAMPLES[each['format']]}." if each.get("format") in _EXAMPLES else ""
            )
        may_be_none = any(map(_is_none, _members(parameter)))
        empty = "Its default" if parameter.has_default else "None" if may_be_none else "Required"
    return Field(f"argument.{parameter.name}", parameter.name, "", hint, empty, has_lines=True)


def _arguments(request: PageRequest, task: NamedTask) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    parameters = task.outline.parameters
    typed = {each: _typed(request, f"argument.{each.name}") for each in parameters}
    # Before it is decoded, which can take thirty times its size.
    if sum(map(len, typed.values())) > actions.longest_message(request):
        raise InvalidValue("That is far over max_payload, so nothing was enqueued. Give less.")
    for parameter, text in typed.items():
        name, is_text = parameter.name, _takes_text(parameter)
        if not (text if is_text else text.strip()):
            if parameter.has_default or _is_variadic(parameter):
                continue
            if not any(map(_is_none, _members(parameter))):
                advice = f" For an empty text, write {_EMPTY_TEXT}." * is_text
                raise InvalidValue(f"{name} needs a value.{advice}")
            arguments[name] = None
        elif is_text:
            # A browser sends every line break as CRLF.
            arguments[name] = "" if text == _EMPTY_TEXT else text.replace("\r\n", "\n")
        elif parameter.kind != "VAR_KEYWORD":
            arguments[name] = _json(name, text)
        elif not isinstance(more := _json(name, text), dict):
            raise InvalidValue(f'{name} must be a JSON object, such as {{"a": 1}}.')
        elif own := [each.name for each in parameters if each.name in more and each != parameter]:
            raise InvalidValue(f"{own[0]} has a box of its own, so take it out of {name}.")
        else:
            arguments |= more
    return arguments


def _json(name: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidValue(
            f'{name} is not JSON. Write a value such as 5, true, [1, 2] or {{"a": 1}}, with any '
            "text in double quotes."
        ) from None
