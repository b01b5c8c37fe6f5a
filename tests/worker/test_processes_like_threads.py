"""One set of jobs, which give the same in a thread and in a child process."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.support import WAIT
from tests.worker.test_processes import sqlite_only, unix_only, write

SCRIPT = """
import contextvars, dataclasses, functools, json, logging, os, pickle, sys
from litequeue import JobLogHandler, LiteQueue

lq = LiteQueue("jobs.db", retries=0)
task = lq.task(process=sys.argv[1] == "process")
log = logging.getLogger(__name__)
{top}
if __name__ == "__main__":
    lq.start(threads=1, processes=1)
{main}
    lq.close()
    print(json.dumps(seen))
"""


@pytest.fixture(params=["thread", "process"])
def seen_by(request, tmp_path):
    """Runs a script, and gives what its `main` part has left in `seen`."""

    def run(top, main):
        main = textwrap.indent(textwrap.dedent(main), "    ")
        (tmp_path / "main.py").write_text(SCRIPT.format(top=textwrap.dedent(top), main=main))
        command = [sys.executable, "main.py", request.param]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=4 * WAIT))

    return run


def test_filters_and_formatters_read_the_jobs_context_variables_and_each_runs_once(seen_by):
    top = """
        import threading

        @dataclasses.dataclass
        class User:
            name: str

        class Current:
            user = contextvars.ContextVar("value")

        request = contextvars.ContextVar("value", default="none")
        lock = contextvars.ContextVar("lock")

        def tag(record):
            record.msg = f"tagged {record.msg}"
            return True

        log.addFilter(tag)

        @task
        def work(name):
            lock.set(threading.Lock())
            Current.user.set(User(name))
            log.info("before")
            request.set("r1")
            log.info("after")
            log.info("secret")
            log.debug("too low")
    """
    main = """
        def add_request(record):
            record.request = request.get()
            return True

        class WithUser(logging.Formatter):
            def format(self, record):
                return f"{Current.user.get().name} {super().format(record)}"

        for handler in logging.FileHandler("log"), JobLogHandler():
            handler.addFilter(add_request)
            handler.setFormatter(WithUser("%(name)s %(request)s %(message)s"))
            log.addHandler(handler)
        log.setLevel("INFO")
        log.addFilter(lambda record: "secret" not in record.msg)
        jobs = [work.enqueue(name) for name in ("ann", "bob")]
        jobs[1].result(30)
        kept = [line.message for job in jobs for line in job.logs()]
        lq.stop()
        seen = kept, open("log").read().splitlines()
    """
    lines = [
        f"{name} __main__ {rest}"
        for name in ("ann", "bob")
        for rest in ("none tagged before", "r1 tagged after")
    ]

    assert seen_by(top, main) == [lines, lines]


def test_a_record_does_no_harm_through_the_context_variables_that_it_carries(seen_by):
    top = """
        import tracemalloc

        table, scratch = contextvars.ContextVar("table"), contextvars.ContextVar("scratch")

        class Scratch:
            def __del__(self):
                open("deleted", "w").close()

        @task
        def work():
            table.set([str(n) * 10_000 for n in range(1000)]), scratch.set(Scratch())
            tracemalloc.start()
            log.warning("first")
            tracemalloc.reset_peak()
            log.warning("second")
            work.kept = scratch.get()
            return tracemalloc.get_traced_memory()[1] < 5_000_000
    """
    main = """
        log.addHandler(logging.NullHandler())
        is_frugal = work.enqueue().result(30)
        lq.wait_idle(30)
        seen = is_frugal, os.path.exists("deleted")
    """

    assert seen_by(top, main) == [True, False]


def test_a_handlers_filter_can_redact_a_records_arguments(seen_by):
    top = """
        @task
        def work():
            log.warning("card %s paid %d", "4242", 5)
    """
    main = """
        def redact(record):
            record.args = "****", *record.args[1:]
            return True

        log.addHandler(handler := JobLogHandler())
        handler.addFilter(redact)
        (job := work.enqueue()).result(30)
        seen = [line.message for line in job.logs()]
    """

    assert seen_by(top, main) == ["card **** paid 5"]


TRACING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
import litequeue.otel

class ToFile(SpanExporter):
    def export(self, spans):
        with open("spans", "a") as file:
            file.writelines(span.to_json(indent=None) + "\\n" for span in spans)

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ToFile(), schedule_delay_millis=600_000))
trace.set_tracer_provider(provider)
litequeue.otel.instrument(lq)
"""


def test_a_jobs_spans_are_exported_once_and_its_records_are_in_its_span(seen_by):
    top = """
        @task
        def work():
            with trace.get_tracer("shop").start_as_current_span("pay", attributes={"n": 1}) as span:
                span.add_event("charged", {"cents": 5})
                log.warning("paid")
    """
    main = """
        logged_in = []
        handler = logging.StreamHandler()
        handler.addFilter(lambda _: logged_in.append(trace.get_current_span().get_span_context()))
        log.addHandler(handler)
        work.enqueue().result(30)
        lq.stop(), provider.force_flush()
        spans = sorted(map(json.loads, open("spans")), key=lambda span: span["name"])
        seen = spans, [f"0x{each.span_id:016x}" for each in logged_in]
    """
    (pay, process, send), logged_in = seen_by(TRACING + textwrap.dedent(top), main)

    assert (pay["name"], pay["attributes"]) == ("pay", {"n": 1})
    assert [(each["name"], each["attributes"]) for each in pay["events"]] == [
        ("charged", {"cents": 5})
    ]
    assert logged_in == [pay["context"]["span_id"]]
    assert (pay["parent_id"], process["kind"]) == (
        process["context"]["span_id"],
        "SpanKind.CONSUMER",
    )
    assert process["parent_id"] == process["links"][0]["context"]["span_id"]
    assert process["parent_id"] == send["context"]["span_id"]


def test_a_lifespan_can_set_up_logging_and_each_line_comes_once(seen_by):
    top = """
        import contextlib

        @lq.lifespan
        @contextlib.contextmanager
        def logs():
            logging.basicConfig(handlers=[logging.FileHandler("log"), JobLogHandler()], force=True)
            log.addHandler(logging.FileHandler("own"))
            yield

        @task
        def work():
            log.warning("paid")
    """
    main = """
        (job := work.enqueue()).result(30)
        lq.stop()
        seen = len(job.logs()), *(open(name).read().count("paid") for name in ("log", "own"))
    """

    assert seen_by(top, main) == [1, 1, 1]


def test_a_scripts_functions_and_classes_pickle_for_files_and_for_pools(seen_by):
    top = """
        import multiprocessing, re
        from concurrent.futures import ProcessPoolExecutor

        @dataclasses.dataclass
        class Square:
            area: int

            class Unit:
                pass

        def square(side):
            return Square(side * side)

        @functools.cache
        def cached():
            pass

        @task
        def work():
            import joblib

            squares = joblib.Parallel(2)(joblib.delayed(square)(side) for side in (1, 2))
            spawn = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(1, spawn) as executor:
                squares.append(executor.submit(square, 3).result(30))
            with multiprocessing.Pool(1) as pool:
                squares += pool.map(square, [4])
            assert {type(each) for each in squares} == {Square}
            pickled = pickle.dumps([Square(1), Square.Unit(), square, cached], 0).decode()
            modules = {*re.findall(r"__\\w*main__", pickled)}
            return [each.area for each in squares], [*modules], __name__
    """

    assert seen_by(top, "seen = work.enqueue().result(60)") == [
        [1, 4, 9, 16],
        ["__main__"],
        "__main__",
    ]


# What only a child process can do: be killed, be measured, and keep one job from the next.


@sqlite_only
def test_the_spans_of_earlier_jobs_outlive_a_child_that_times_out_or_crashes(app):
    jobs = """
        @lq.task(process=True, timeout=0.2)
        def hang():
            hold_the_gil()

        @lq.task(process=True)
        def crash():
            os._exit(1)
    """
    write(app, TRACING + textwrap.dedent(jobs))
    app.run("""
        for task in pid, pid, hang, pid, crash:
            task.enqueue()
        lq.start(processes=1), lq.wait_idle(30), provider.force_flush()
    """)

    spans = map(json.loads, (app.folder / "spans").read_text().splitlines())
    ran = [each["attributes"] for each in spans if each["name"] == "process default"]
    assert [each["messaging.message.id"] for each in ran] == ["1", "2", "4"]


@sqlite_only
def test_spans_outlive_a_child_whose_lifespan_has_set_up_the_tracing(app):
    provide = "trace.set_tracer_provider(provider)"
    jobs = f"""
        import contextlib

        @lq.lifespan
        @contextlib.contextmanager
        def tracing():
            {provide}
            yield

        @lq.task(process=True)
        def crash():
            os._exit(1)
    """
    write(app, TRACING.replace(provide, "") + textwrap.dedent(jobs))
    app.run("""
        pid.enqueue(), crash.enqueue()
        lq.start(processes=1), lq.wait_idle(30), provider.force_flush()
    """)

    assert (app.folder / "spans").read_text().count('"process default"') == 1


@sqlite_only
def test_a_record_does_not_have_the_parent_import_what_only_the_job_does(app):
    (app.folder / "heavy.py").write_text(
        "from contextvars import ContextVar\nclass Device: ...\ndevice = ContextVar('device')\n"
    )
    write(
        app,
        """
        @lq.task(process=True)
        def work():
            import heavy, logging

            heavy.device.set(heavy.Device())
            logging.getLogger("shop").warning("begun")
    """,
    )
    app.run("""
        lq.start(processes=1)
        work.enqueue().result(30)
        assert "heavy" not in sys.modules
    """)


CHANGES = [
    "logging.basicConfig(force=True, level='ERROR')",
    "logging.config.dictConfig({'version': 1})",
    "logging.disable()",
    "logging.getLogger('shop').setLevel('ERROR')",
    "logging.getLogger('shop').propagate = False",
    "logging.getLogger('shop').addFilter(lambda record: False)",
    "os.chdir('..')",
    "os.umask(0o777)",
    "os.environ.update(NEW='1', OLD='2')",
    "del os.environ['OLD']",
    "sys.stdout.close(), sys.stderr.close(), sys.stdin.close()",
    "sys.stdout = io.StringIO()",
    "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
    "sys.stdout.detach()",
    "os.close(1)",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)",
]


@sqlite_only
def test_no_job_changes_what_the_next_finds_in_its_child(app):
    write(
        app,
        """
        import io, logging.config, zlib

        os.environ["OLD"] = "1"

        @lq.task(process=True)
        def change(code):
            exec(code)

        @lq.task(process=True)
        def look(code):
            print("printed after", code + sys.stdin.read())
            sys.stderr.flush()
            logging.getLogger("shop.cart").info("logged")
            os.umask(umask := os.umask(0))
            return os.getpid(), os.getcwd(), umask, os.getenv("NEW"), os.getenv("OLD")
    """,
    )
    output = app.run(f"""
        logging.basicConfig(level="INFO", handlers=[JobLogHandler()])
        lq.start(processes=1)
        first = look.enqueue("nothing").result(30)
        for code in {CHANGES}:
            change.enqueue(code).result(30)
            job = look.enqueue(code)
            assert (job.result(30), len(job.logs())) == (first, 1), code
    """)

    assert output.splitlines() == [f"printed after {code}" for code in ["nothing", *CHANGES]]


@sqlite_only
def test_what_a_module_sets_up_as_a_job_imports_it_is_there_for_later_jobs(app):
    (app.folder / "library.py").write_text(
        "import logging, os\n"
        "os.environ.setdefault('LIBRARY', 'set')\n"
        "logging.getLogger(__name__).setLevel(5)\n"
    )
    write(
        app,
        """
        @lq.task(process=True)
        def work():
            import library, logging

            found = os.getenv("LIBRARY"), logging.getLogger("library").level, os.getenv("JOB")
            os.environ["JOB"] = "set"
            return found
    """,
    )
    app.run("""
        lq.start(processes=1)
        for _ in range(2):
            assert list(work.enqueue().result(30)) == ["set", 5, None]
    """)


@sqlite_only
@unix_only
def test_max_memory_counts_the_pages_that_forks_share_once_and_their_own_for_each(app):
    write(
        app,
        """
        import multiprocessing
        from litequeue.system import processes

        def hold(size):
            own = b"x" * size
            wait_for("measured")

        @lq.task(process=True, max_memory="400M")
        def work(size):
            shared = b"x" * (120 << 20)
            fork = multiprocessing.get_context("fork")
            forks = [fork.Process(target=hold, args=[size]) for _ in range(3)]
            [each.start() for each in forks], [each.join() for each in forks]
    """,
    )
    app.run("""
        lq.start(processes=1)
        work.enqueue(120 << 20), lq.wait_idle(30)

        def measure(family, real=processes.memory_shared_once, sizes=[]):
            sizes.append(len(family))
            if sizes.count(4) > 2:
                (HERE / "measured").touch()
            return real(family)

        processes.memory_shared_once = measure
        work.enqueue(0).result(30)
    """)

    assert app.lq.job(1).info().error.type == "MemoryError"
