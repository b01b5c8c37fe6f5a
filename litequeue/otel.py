"""Tracing with OpenTelemetry, by its conventions for messaging. It needs the extra `otel`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import msgspec

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'litequeue.otel needs its extra. Run pip install "/path/to/clone[otel]".',
        name=error.name,
    ) from error

from litequeue.api.lite_queue import LiteQueue, wrap_enqueues
from litequeue.model import checks, text
from litequeue.model.errors import InvalidValue
from litequeue.model.options import NewJobs, encode_meta, merge_meta
from litequeue.model.retries import Snooze, signal_in
from litequeue.model.values import JobInfo

__all__ = ["instrument"]

_tracer = trace.get_tracer("litequeue")


def instrument(lq: LiteQueue) -> None:
    """Gives each enqueue a `send QUEUE` span, and each attempt a `process QUEUE` span under it.

    The two are joined through the job's `meta`. Call it in every process that enqueues or runs
    jobs. It uses the global tracer provider and propagator, and a second call does nothing.
    """
    if not isinstance(lq, LiteQueue):
        raise checks.wrong_type("lq", "a LiteQueue", lq)
    if wrap_enqueues(lq, _send):
        lq.around(_process)


def _attributes(operation: str, namespace: str, queue: str) -> dict[str, Any]:
    return {
        "messaging.system": "litequeue",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "litequeue.namespace": namespace,
    }


@contextmanager
def _ending(span: trace.Span) -> Iterator[None]:
    """Records any failure, and ends the span."""
    try:
        yield
    except BaseException as error:
        if isinstance(signal_in(error), Snooze):
            raise
        kind = type(error)
        name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        span.set_attribute("error.type", name)
        span.set_status(trace.StatusCode.ERROR, f"{kind.__name__}: {text.message_of(error)[:1000]}")
        with suppress(Exception):  # The error's own `__str__` may raise.
            span.record_exception(error)
        raise
    finally:
        span.end()


def _send(new: Sequence[NewJobs], store: Callable[[Sequence[NewJobs]], list[int]]) -> list[int]:
    """A batch has one span for each of its queues."""
    counts: Counter[tuple[str, str]] = Counter()
    for each in new:
        counts[each.options.namespace, each.options.queue] += len(each.arguments)
    with ExitStack() as stack:
        carriers = {}
        for where, count in counts.items():
            attributes = _attributes("send", *where)
            if counts.total() > 1:
                attributes["messaging.batch.message_count"] = count
            else:
                attributes["litequeue.task"] = new[0].options.task
            span = _tracer.start_span(
                f"send {where[1]}", kind=trace.SpanKind.PRODUCER, attributes=attributes
            )
            stack.enter_context(_ending(span))
            carriers[where] = carrier = dict[str, str]()
            propagate.inject(carrier, trace.set_span_in_context(span))
        ids = store(
            [_with(each, carriers[each.options.namespace, each.options.queue]) for each in new]
        )
        if len(ids) == 1:
            span.set_attribute("messaging.message.id", str(ids[0]))
        return ids


def _with(new: NewJobs, carrier: dict[str, str]) -> NewJobs:
    """Tracing never fails an enqueue. Where `meta` is nearly full, the baggage goes first."""
    for wanted in (carrier, {name: value for name, value in carrier.items() if name != "baggage"}):
        with suppress(InvalidValue):
            merged = merge_meta(new.options.meta, encode_meta("meta", wanted))
            options = msgspec.structs.replace(new.options, meta=merged)
            return msgspec.structs.replace(new, options=options)
    return new


def _process(job: JobInfo) -> AbstractContextManager[None]:
    # A plain function at the top level, which a child process can find by its name.
    return _processing(job)


@contextmanager
def _processing(job: JobInfo) -> Iterator[None]:
    sender = propagate.extract({k: v for k, v in job.meta.items() if isinstance(v, str)})
    attributes: dict[str, Any] = _attributes("process", job.namespace, job.queue) | {
        "messaging.message.id": str(job.id),
        "litequeue.task": job.task,
        "litequeue.attempt": job.attempt,
    }
    sent_in = trace.get_current_span(sender).get_span_context()
    links = [trace.Link(sent_in)] if sent_in.is_valid else []
    span = _tracer.start_span(
        f"process {job.queue}", sender, trace.SpanKind.CONSUMER, attributes, links
    )
    token = context.attach(trace.set_span_in_context(span, sender))
    try:
        with _ending(span):
            yield
    finally:
        context.detach(token)
