"""`litequeue enqueue` and `wait`."""

import codecs

import pytest

from tests.cli.terminal import dead_job, ok, refused, run, task_of

LINES = '{"to": "Åse"}\n{"to": "b\u2028ob"}\n'


@pytest.fixture
def send(lq):
    task = task_of(lq, queue="mail")
    lq.run_due()
    return task


def arguments_of(lq, printed):
    return [lq.job(int(word)).info().arguments for word in printed.split()]


def test_it_enqueues_with_the_tasks_defaults_or_the_options(lq, database, send):
    assert ok("enqueue", database, "send") == "1\n"
    options = "--delay", "1h", "--priority", "-5", "--queue", "q", "--key", "k", "--namespace", "n"
    assert ok("enqueue", database, "send", '{"to": "bob"}', *options) == "2\n"
    assert [(j.arguments, j.queue, j.priority, j.key, j.namespace, j.state) for j in lq.jobs()] == [
        ({"to": "bob"}, "q", -5, "k", "n", "scheduled"),
        ({}, "mail", 0, None, "default", "ready"),
    ]
    assert "'k'" in refused("enqueue", database, "send", *options)


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.strip().encode(),
        LINES.replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode(),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        ("\n" + LINES.replace("\n", " \n\n\t\n")).encode(),
        LINES.replace("{", "{\n  ").replace("}", "\n}").encode(),
        LINES.encode().replace(b"{", codecs.BOM_UTF8 + b"{"),
    ],
    ids=["plain", "unended", "notepad", "cr", "powershell", "blanks", "jq", "joined"],
)
@pytest.mark.only("sqlite")
def test_standard_input_gives_a_job_for_each_object(lq, database, send, data):
    printed = ok("enqueue", database, "send", "-", input=data)
    assert arguments_of(lq, printed) == [{"to": "Åse"}, {"to": "b\u2028ob"}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{'to': 'bob'}", "double quotes"),
        (b'{"to": "bob"', "not JSON"),
        (b'{"to": "bob"},', "not JSON"),
        (b'[{"to": "bob"}]', "jq"),
        (b'{"to": "bob", "to": "cy"}', "twice"),
        (b'{"to": "\xc5se"}', "not UTF-8"),
        (b'{"to": "\\ud800"}', "surrogate"),
        (b'{"to": NaN}', "'to'"),
        (b'{"to": 5}', "Expected `str`"),
        (b'{"ot": "bob"}', "send(to: str = ...)"),
        pytest.param(b"[" * 100_000, "", id="deep"),
    ],
)
@pytest.mark.only("sqlite")
def test_a_bad_line_is_named_and_nothing_is_enqueued(lq, database, send, line, cause):
    result = run("enqueue", database, "send", "-", input=b"{}\r\n\r\n" + line + b"\r\n{}\r\n")
    assert (result.exit_code, result.stdout, lq.jobs()) == (1, "", [])
    assert result.stderr.startswith("Error: Line 3: ") and cause in result.stderr


def test_what_gives_no_single_meaning_is_refused(lq, database, send):
    assert "The nearest: 'send'" in refused("enqueue", database, "sned")
    assert "one object" in refused("enqueue", database, "send", "{} {}")
    assert "one object" in refused("enqueue", database, "send", "")
    assert run("enqueue", database, "send", "-", "--key", "k", input="{}\n{}").exit_code == 2
    assert ok("enqueue", database, "send", "-", input="\n") == ""
    assert lq.jobs() == []


def test_every_kind_of_parameter_is_given_by_its_name(lq, database):
    lq.task(lambda a, /, b=2, *rest, c, **more: [a, b, list(rest), c, more], name="t")
    lq.run_due()
    ok("enqueue", database, "t", '{"c": 3, "rest": [8, 9], "b": 5, "a": 1, "self": 4}')
    ok("enqueue", database, "t", '{"c": 3, "a": 1}')
    lq.run_due()
    assert [job.result for job in lq.jobs()] == [[1, 2, [], 3, {}], [1, 5, [8, 9], 3, {"self": 4}]]
    assert "give 'b' too" in refused("enqueue", database, "t", '{"a": 1, "rest": [], "c": 3}')
    assert "as a list" in refused("enqueue", database, "t", '{"a": 1, "b": 2, "rest": "xy"}')


def test_a_task_of_one_namespace_is_not_enqueued_where_no_worker_has_it(make_lq, database):
    acme = make_lq(namespace="acme")
    task_of(acme)
    acme.run_due()
    assert "for the namespace 'default'" in refused("enqueue", database, "send")
    assert ok("enqueue", database, "send", "--namespace", "acme") == "1\n"


def test_enqueue_with_wait_fails_unless_all_succeed(lq, database):
    lq.task(lambda n: 1 / n, name="invert", retries=0)
    lq.run_due()
    lq.start()
    assert ok("enqueue", database, "invert", '{"n": 2}', "--wait") == "1\n"
    assert lq.job(1).info().result == 0.5
    result = run("enqueue", database, "invert", "-", "--wait", input='{"n": 0}\n{"n": 4}')
    assert (result.exit_code, result.stdout, lq.job(3).info().result) == (1, "2\n3\n", 0.25)
    assert "Job 2 is dead. ZeroDivisionError" in result.stderr


def test_wait_names_each_job_that_did_not_succeed(lq, database, send):
    good, unstorable = send.enqueue(), lq.task(object, name="object").enqueue()
    dead, waiting = dead_job(lq, "broken"), send.enqueue()
    assert ok("wait", database, good.id, unstorable.id) == ""
    assert "is dead. OSError: no route" in refused("wait", database, dead.id, good.id)
    assert "not finished in time" in refused("wait", database, waiting.id, "--timeout", "0.01")
    assert "99" in refused("wait", database, waiting.id, 99)
    waiting.cancel()
    assert "is cancelled" in refused("wait", database, waiting.id)
