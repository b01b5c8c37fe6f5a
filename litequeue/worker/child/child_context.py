"""Carries a job's context variables and OpenTelemetry spans from a child process to its parent.

The parent's log handlers, and their filters and formatters, read the variables. Spans are sent as
they end, because those that wait in a `BatchSpanProcessor` die with a child process that is killed.

OpenTelemetry is optional, so it is used only where the application has imported it.
"""

import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar, copy_context
from types import FunctionType, ModuleType
from typing import Any

from litequeue.model import origin
from litequeue.worker.child.messages import SpanEnded, Variable

#: The most bytes of one variable's pickle, which goes with every record.
_LARGEST_VALUE = 1 << 16
# To pickle a value may log, as when a lazy query runs.
_capturing = ContextVar("litequeue_capturing", default=False)


class _SmallFile(io.BytesIO):
    """Gives up early, or every record would cost a whole copy of a large value."""

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_VALUE:
            raise pickle.PicklingError("The value is too large.")
        return super().write(data)


class _ValuePickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        # The parent's copy would delete a file that the job still uses, or close one of its own.
        if hasattr(type(value), "__del__"):
            raise pickle.PicklingError("The value has a finalizer.")
        return NotImplemented


def capture_variables() -> list[Variable]:
    """In a child process. The application's variables that are set, if their values pickle."""
    if _capturing.get():
        return []
    found, token = [], _capturing.set(True)
    for variable, value in copy_context().items():
        if not variable.name.startswith("litequeue"):
            with suppress(Exception):
                _ValuePickler(pickled := _SmallFile(), pickle.HIGHEST_PROTOCOL).dump(value)
                places = _places(variable.name)
                own = [each for each in places if origin.look_up(*each) is variable]
                found.append(Variable(variable.name, own, pickled.getvalue()))
    _capturing.reset(token)
    return found


def set_variables(variables: list[Variable]) -> None:
    """In the parent."""
    for each in variables:
        with suppress(Exception):
            found = (origin.look_up(*place) for place in each.places)
            variable = next((one for one in found if isinstance(one, ContextVar)), None)
            if each.places and variable is None:
                continue  # Only the job has imported its module, and to unpickle it would too.
            # structlog makes its variables as they are needed, and reads them by their names.
            (variable or ContextVar(each.name)).set(pickle.loads(each.value))


@functools.lru_cache(1000)
def _places(name: str) -> list[tuple[str, str]]:
    """Where modules keep variables of this name: as a global, or as an attribute of one.

    A variable does not pickle, and Python has no list of them.
    """
    places = []
    for module_name, module in sys.modules.copy().items():
        if module_name.partition(".")[0] in sys.stdlib_module_names:
            continue
        for outer, value in _attributes(module).items():
            if type(value) is ContextVar:
                if value.name == name:
                    places.append((module_name, outer))
            elif type(value) not in (ModuleType, FunctionType, str, int):
                places += [
                    (module_name, f"{outer}.{inner}")
                    for inner, held in _attributes(value).items()
                    if type(held) is ContextVar and held.name == name
                ]
    return places


def _attributes(holder: object) -> dict[str, Any]:
    """Without `vars`, which would wake a lazy module or a proxy."""
    try:
        return dict(object.__getattribute__(holder, "__dict__"))
    except Exception:
        return {}


def current_span() -> bytes | None:
    """In a child process. The ids of the current span, pickled."""
    with suppress(AttributeError, KeyError):
        ids = sys.modules["opentelemetry.trace"].get_current_span().get_span_context()
        return pickle.dumps(ids) if ids.is_valid else None
    return None


def set_current_span(pickled: bytes) -> None:
    """In the parent, so that a record can be matched with its trace."""
    with suppress(Exception):
        trace, context = sys.modules["opentelemetry.trace"], sys.modules["opentelemetry.context"]
        context.attach(trace.set_span_in_context(trace.NonRecordingSpan(pickle.loads(pickled))))


def batch_processors() -> list[Any]:
    """The global tracer provider's `BatchSpanProcessor`s. The SDK has no public list of them."""
    with suppress(AttributeError, KeyError):
        kind = sys.modules["opentelemetry.sdk.trace.export"].BatchSpanProcessor
        every = _provider()._active_span_processor._span_processors
        return [each for each in every if isinstance(each, kind)]
    return []


def _provider() -> Any:
    return sys.modules["opentelemetry.trace"].get_tracer_provider()


def divert_spans(parents_processors: int, send: Callable[[SpanEnded], None]) -> None:
    """In a child process. Each processor hands its spans to its twin in the parent, if any."""
    if len(processors := batch_processors()) == parents_processors:
        for index, processor in enumerate(processors):
            processor.on_end = functools.partial(_send_span, send, os.getpid(), index, processor)


def _send_span(
    send: Callable[[SpanEnded], None], pid: int, index: int, processor: Any, span: Any
) -> None:
    if os.getpid() == pid:  # A job's fork has no socket.
        with suppress(Exception):
            send(SpanEnded(index, pickle.dumps(_span_fields(span))))
            return
    type(processor).on_end(processor, span)


def _span_fields(span: Any) -> dict[str, Any]:
    """A span's attributes have a lock, and so do not pickle as they are."""
    same = "name", "context", "parent", "kind", "status", "start_time", "end_time"
    scope = span.instrumentation_scope
    return {name: getattr(span, name) for name in same} | {
        "attributes": _plain(span.attributes),
        "events": [(each.name, _plain(each.attributes), each.timestamp) for each in span.events],
        "links": [(each.context, _plain(each.attributes)) for each in span.links],
        "instrumentation_scope": (
            scope.name,
            scope.version,
            scope.schema_url,
            _plain(scope.attributes),
        ),
    }


def _plain(attributes: Mapping[str, object] | None) -> dict[str, object]:
    return dict(attributes or {})


def export_span(message: SpanEnded) -> None:
    """In the parent. Tracing never fails a job."""
    with suppress(Exception):
        sdk, fields = sys.modules["opentelemetry.sdk.trace"], pickle.loads(message.fields)
        fields["events"] = [sdk.Event(*each) for each in fields["events"]]
        fields["links"] = [
            sys.modules["opentelemetry.trace"].Link(*each) for each in fields["links"]
        ]
        fields["instrumentation_scope"] = sdk.InstrumentationScope(*fields["instrumentation_scope"])
        span = sdk.ReadableSpan(resource=_provider().resource, **fields)
        batch_processors()[message.processor].on_end(span)
