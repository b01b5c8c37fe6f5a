"""Jobs as error trackers and tracers see them, through the real SDKs."""

import json
import logging
import traceback

import pytest

from litequeue import Interrupted, current_job
from tests.support import WAIT, until

TRACED = """
    import json, logging
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    import litequeue.otel

    def as_line(span):
        return span.to_json(indent=None) + "\\n"

    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=open(HERE / f"{os.getpid()}.spans", "w"), formatter=as_line)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tracer, lq = trace.get_tracer("shop"), LiteQueue(DATABASE)
"""


def spans(app):
    files = app.folder.glob("*.spans")
    found = [json.loads(line) for each in files for line in each.read_text().splitlines()]
    return {each["context"]["span_id"]: each for each in found}


def lineage(found, name):
    [span] = [each for each in found.values() if each["name"] == name]
    names = [name]
    while span := found.get(span["parent_id"]):
        names.insert(0, span["name"])
    return names


@pytest.mark.only("sqlite")
def test_a_trace_meta_and_logs_follow_a_request_through_a_child_process_and_a_coroutine(app):
    app.write(
        TRACED
        + """
    def origin():
        return {"pid": os.getpid()}

    @lq.task(queue="last", retries=0)
    async def last():
        logging.getLogger("shop").warning("in a coroutine")
        with tracer.start_as_current_span("query"):
            raise OSError("no route")

    @lq.task(queue="first", process=True)
    def first() -> int:
        last.enqueue()
        for number in range(20_000):
            logging.getLogger("shop").warning("line %d", number)
        return os.getpid()
    """
    )
    app.run("""
        litequeue.otel.instrument(lq)
        with tracer.start_as_current_span("request"):
            first.enqueue()
    """)
    app.run("""
        litequeue.otel.instrument(lq); litequeue.otel.instrument(lq); lq.on_enqueue(origin)
        logging.root.addHandler(JobLogHandler())
        lq.start(coroutines=2)
        child = lq.job(1).result(60)
        note_of_drop, *lines = [line.message for line in lq.job(1).logs()]
        assert lines == [f"line {n}" for n in range(20_000 - 8192, 20_000)], lines[-1]
        lq.wait_idle()
        assert lq.job(2).info().meta["pid"] == child != os.getpid()
    """)
    assert [line.message for line in app.lq.job(2).logs()] == ["in a coroutine"]
    found = spans(app)
    assert lineage(found, "query") == [
        *("request", "send first", "process first", "send last", "process last", "query")
    ]
    by_name = {each["name"]: each for each in found.values()}
    sent, failed = by_name["send last"], by_name["process last"]
    assert (sent["kind"], failed["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    assert sent["attributes"]["messaging.message.id"] == "2"
    assert failed["status"]["status_code"] == "ERROR"
    assert failed["attributes"]["error.type"] == "OSError"


@pytest.mark.only("sqlite")
def test_a_workflow_is_one_trace_in_which_waiting_is_no_error(app):
    app.write(
        TRACED
        + """
    litequeue.otel.instrument(lq)
    lq.on_enqueue(lambda: {"by": current_job().task})

    @lq.task(queue="pages")
    def read(page: int) -> str:
        with tracer.start_as_current_span(f"page {page}"):
            return current_job().meta["by"]

    @lq.task(queue="flows")
    def publish() -> list[str]:
        return current_job().gather(current_job().spawn_all("read", read, [1, 2]))
    """
    )
    app.run("""
        with tracer.start_as_current_span("request"):
            job = publish.enqueue()
        lq.run_due()
        assert job.result() == ["app.publish"] * 2
    """)
    found = spans(app)
    assert lineage(found, "page 2") == [
        *("request", "send flows", "process flows", "send pages", "process pages", "page 2")
    ]
    names = [each["name"] for each in found.values()]
    assert (names.count("process flows"), names.count("send pages")) == (2, 1)
    assert len({each["context"]["trace_id"] for each in found.values()}) == 1
    assert {each["status"]["status_code"] for each in found.values()} == {"UNSET"}


@pytest.mark.only("sqlite")
def test_a_snooze_from_a_task_group_is_no_error_unless_something_failed_beside_it(app):
    app.write(
        TRACED
        + """
    import asyncio
    litequeue.otel.instrument(lq)

    async def throw(error):
        raise error

    @lq.task
    async def poll(fails: bool) -> None:
        async with asyncio.TaskGroup() as group:
            for error in [Snooze(60), *[OSError()] * fails]:
                group.create_task(throw(error))
    """
    )
    app.run("poll.enqueue(False); poll.enqueue(True); lq.run_due(raise_errors=False)")
    statuses = {
        each["attributes"]["messaging.message.id"]: each["status"]["status_code"]
        for each in spans(app).values()
        if each["name"] == "process default"
    }
    assert statuses == {"1": "UNSET", "2": "ERROR"}


def test_sentry_gets_each_death_with_its_class_cause_and_frames_and_no_locals(app):
    app.write("""
        lq = LiteQueue(DATABASE, retries=0)

        class Declined(Exception):
            def __init__(self, *, code):
                self.code = code
            def __str__(self):
                return f"code {self.code}"

        def charge(card):
            try:
                {}["key"]
            except KeyError as error:
                raise Declined(code=51) from error

        @lq.task
        def in_thread(card: str):
            charge(card)

        @lq.task
        async def in_coroutine(card: str):
            charge(card)

        @lq.task(process=True)
        def in_child(card: str):
            charge(card)
    """)
    output = app.run("""
        import json, logging, sentry_sdk
        from sentry_sdk.integrations.logging import LoggingIntegration

        class Local(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    print(json.dumps(event, default=str), flush=True)

        from_log = LoggingIntegration(event_level=logging.ERROR)
        sentry_sdk.init(
            "http://key@localhost/1",
            transport=Local, integrations=[from_log], auto_enabling_integrations=False,
        )
        for task in (in_thread, in_coroutine, in_child):
            task.enqueue("4111" + "-secret")
        lq.start(coroutines=1); lq.wait_idle(); lq.stop()
    """)
    events = {each["extra"]["task"]: each for each in map(json.loads, output.splitlines())}
    assert (len(events), "4111-secret" in output) == (3, False)
    for task, event in events.items():
        cause, error = event["exception"]["values"]
        assert (cause["type"], cause["value"]) == ("KeyError", "'key'")
        assert (error["module"], error["type"], error["value"]) == ("app", "Declined", "code 51")
        outer, inner = error["stacktrace"]["frames"]
        assert (f"app.{outer['function']}", inner["function"]) == (task, "charge")
        assert inner["context_line"].strip() == "raise Declined(code=51) from error"
    assert app.lq.job(3).info().error.module == "app"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("Expecting value", "", 0),
        ExceptionGroup("two", [KeyError("k"), ValueError(object)]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_failed_attempts_record_prints_as_its_error_did(lq, caplog, error):
    @lq.task
    def work():
        raise error

    job = work.enqueue()
    lq.run_due(raise_errors=False)
    [record] = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert isinstance(record.exc_info[1], type(error))
    assert "".join(traceback.format_exception(*record.exc_info)) == job.info().error.traceback


def test_a_job_knows_its_task_its_meta_and_its_last_attempt(lq):
    seen = []

    @lq.task(name="work", retries=5, backoff=lambda failures: 0)
    def work():
        job = current_job()
        seen.append((job.task, job.meta, job.is_last_attempt))
        raise OSError

    work.using(retries=1, meta={"a": 1}).enqueue()
    lq.run_due(raise_errors=False)
    with pytest.raises(OSError):
        work()
    assert seen == [("work", {"a": 1}, False), ("work", {"a": 1}, True), (None, {}, False)]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("words", ["was cancelled", "ran past its timeout", "worker is stopping"])
def test_an_interruption_says_which_it_was(lq, words):
    said = []

    @lq.task(retries=0, timeout=0.01 if "timeout" in words else None)
    def work():
        said.append(None)
        try:
            current_job().sleep(WAIT)
        except Interrupted as error:
            said.append(str(error))
            raise

    job = work.enqueue()
    lq.start()
    until(lambda: said)
    if "cancel" in words:
        job.cancel()
    elif "stop" in words:
        lq.stop(interrupt=True)
    [attempt] = until(lambda: job.info().history)
    assert words in said[1]
    assert words in attempt.error.message
