"""A step's error is stored, and a later run gets it again."""

import errno
import gc
import io
import json
import logging
import sqlite3
import subprocess
import sys
import traceback
import urllib.error
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path

import httpx
import pydantic
import pytest
import sqlalchemy
from django.core.exceptions import ValidationError as DjangoValidationError
from pydantic_core import PydanticCustomError

from litequeue import DuplicateJob, JobFailed, LiteQueue
from litequeue.model import raised
from litequeue.model.codec import errors
from litequeue.model.codec.typed_json import Misfit
from litequeue.model.errors import ResultTimeout


class Lost(BaseException):
    pass


def on_lost(name):
    raise Lost(name)


def again(error):
    return errors.decode(errors.encode(error), on_lost)


def caught(function, *args, **kwargs):
    with pytest.raises(BaseException) as info:
        function(*args, **kwargs)
    return info.value


def assert_prints_as(copy, error):
    assert isinstance(copy, type(error))
    assert (str(copy), repr(copy)) == (str(error), repr(error))
    assert "recorded in an earlier run" in "".join(traceback.format_exception(copy))
    record = logging.LogRecord("x", 40, "", 1, "%s %r", (copy, copy), (type(copy), copy, None))
    assert str(error) in logging.Formatter().format(record)
    assert raised.capture(copy).message == raised.capture(error).message


class Declined(Exception):
    made = 0
    response = None

    def __new__(cls, *args, **kwargs):
        Declined.made += 1
        return super().__new__(cls)

    def __init__(self, card, *, code, **more):
        Declined.made += 1
        super().__init__(f"{card} was declined")
        self.code = code
        vars(self).update(more)


@dataclass(frozen=True)
class Frozen(Exception):
    amount: object


class Slotted(ValueError, OSError):
    __slots__ = ("amount", "unset")

    def __init__(self, amount):
        self.amount = amount


def integrity_error():
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql("create table t (a not null)")
        return caught(connection.exec_driver_sql, "insert into t values (?)", (None,))


WHOLE = [
    (ValueError(), []),
    (KeyError(("a", 1)), []),
    (ValueError("a\0b", b"\xff", {1: Decimal(2)}), []),
    (caught(open, "/no/such/file"), ["errno", "strerror", "filename", "filename2"]),
    # 17 is Windows's own number for EXDEV, and other systems ignore it.
    (OSError(errno.EXDEV, "Elsewhere", Path("a"), 17, "b"), ["errno", "filename", "filename2"]),
    (OSError("no number"), ["errno"]),
    (BlockingIOError(errno.EAGAIN, "Full", 5), ["characters_written"]),
    (caught(b"\xff".decode), ["encoding", "object", "start", "end", "reason"]),
    (StopIteration((1, 2)), ["value"]),
    (SystemExit(3), ["code"]),
    (caught(compile, "a b", "file", "exec"), ["lineno", "text", "msg"]),
    (caught(__import__, "no_such_module"), ["name"]),
    (subprocess.CalledProcessError(2, ["ls", Path("a")], b"out", b"err"), ["cmd", "stdout"]),
    (subprocess.TimeoutExpired("ls", 1.5), ["timeout", "stderr"]),
    (caught(json.loads, "[1,"), ["msg", "doc", "pos", "lineno"]),
    (integrity_error(), ["statement", "params"]),
    (DuplicateJob("Taken", 7), ["job_id"]),
    (ResultTimeout("Late"), []),
    (Declined("visa", code=HTTPStatus.GONE, at={"a": [datetime.now(UTC)]}), ["code", "at"]),
    (Frozen(Decimal(3)), ["amount"]),
    (Slotted({1}), ["amount"]),
]


@pytest.mark.parametrize(("error", "names"), WHOLE, ids=[type(e).__name__ for e, _ in WHOLE])
def test_an_error_comes_back_with_its_class_args_and_attributes(error, names):
    made = Declined.made
    for copy in again(error), again(again(error)):
        assert (type(copy), copy.args, Declined.made) == (type(error), error.args, made)
        assert [repr(getattr(copy, n)) for n in names] == [repr(getattr(error, n)) for n in names]
        assert len(copy.__notes__) == 1
        assert_prints_as(copy, error)


def test_errors_within_an_error_come_back_too():
    assert type(again(integrity_error()).orig) is sqlite3.IntegrityError
    error = ExceptionGroup("both", [KeyError("a"), ExceptionGroup("inner", [Frozen(1)])])
    error.__cause__ = OSError(errno.ENOENT, "Gone")
    error.add_note("While paying.")
    copy = again(error)
    assert_prints_as(copy, error)
    assert copy.subgroup(Frozen).exceptions[0].exceptions[0].amount == 1
    assert (type(copy.__cause__), copy.__notes__[0]) == (FileNotFoundError, "While paying.")


def test_djangos_validation_error_keeps_its_messages():
    inner = DjangoValidationError("%(n)s is odd", code="odd", params={"n": 3})
    copy = again(DjangoValidationError({"age": [inner], "name": "Missing"}))
    assert copy.message_dict == {"age": ["3 is odd"], "name": ["Missing"]}
    assert copy.error_dict["age"][0].code == "odd"
    assert (type(copy), again(inner).messages) == (DjangoValidationError, ["3 is odd"])


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    sku: str = ""

    @pydantic.field_validator("sku")
    @classmethod
    def known(cls, sku):
        raise PydanticCustomError("sku", "No {sku}", {"sku": sku}) if sku else ValueError("Empty")


@pytest.mark.parametrize("text", ["{}", '{"count": 0, "sku": "a"}', '{"count": [], "sku": ""}'])
def test_pydantics_validation_error_keeps_its_errors(text):
    error = caught(Order.model_validate_json, text)
    copy = again(error)
    assert_prints_as(copy, error)
    assert (type(copy), copy.json(), copy.title) == (type(error), error.json(), "Order")


def test_a_failed_job_keeps_its_info(tmp_path):
    with LiteQueue(tmp_path / "queue.db") as lq:
        job = lq.task(lambda: 1 / 0, name="divide", retries=0).enqueue()
        caught(lq.run_due)
        error = caught(job.result)
    assert (type(again(error)), again(error).info) == (JobFailed, error.info)


def http_error():
    response = httpx.Response(429, request=httpx.Request("GET", "https://example.invalid"))
    return caught(response.raise_for_status)


def urllib_error():
    return urllib.error.HTTPError("https://example.invalid", 404, "Gone", {}, io.BytesIO())


@pytest.mark.parametrize(
    ("make", "read", "name"),
    [
        (lambda: Declined("visa", code=1, response=object()), "e.response", "response"),
        (lambda: Declined("visa", code="x" * 10**7), "getattr(e, 'code', None)", "code"),
        (lambda: Declined("visa", code=[1, object()]), "e.code", "code"),
        (lambda: Frozen(object()), "e.amount", "amount"),
        (lambda: Slotted(object()), "e.amount", "amount"),
        (lambda: KeyError("a", object()), "e.args[-1]", "args[1]"),
        (lambda: KeyError("a", object()), "[*e.args]", "args[1]"),
        (lambda: KeyError("a", object()), "e.args == ('a', 1)", "args[1]"),
        (lambda: caught(getattr, object(), "gone"), "e.obj", "obj"),
        (
            lambda: SyntaxError("a", ("file", 1, 1, "text", object(), 1)),
            "e.end_lineno",
            "end_lineno",
        ),
        (lambda: caught(Order, count=object()), "e.errors()", "errors"),
        (http_error, "e.response.status_code", "response"),
        (http_error, "e.request", "_request"),
        (urllib_error, "e.read()", "read"),
    ],
)
def test_to_read_what_was_lost_says_so_and_to_print_the_error_does_not(make, read, name):
    error = make()
    for copy in again(error), again(again(error)):
        assert_prints_as(copy, error)
        with pytest.raises(Lost) as info:
            eval(read, {"e": copy})
        assert info.value.args == (name,)


def test_what_was_kept_can_be_read_beside_what_was_lost():
    assert again(KeyError("a", object())).args[0] == "a"
    assert (again(urllib_error()).code, again(urllib_error()).reason) == (404, "Gone")
    copy = again(Declined("visa", code="x" * 10**7, response=object(), retry=True))
    copy.response = 5
    assert (copy.retry, copy.response, hasattr(copy, "other")) == (True, 5, False)


def test_a_message_that_the_attributes_do_not_give_is_kept():
    class Numbered(Exception):
        def __str__(self):
            return f"number {id(self)}"

    error = Numbered()
    assert str(again(error)) == str(error)


def test_a_class_that_each_run_defines_is_that_of_this_run():
    def handler(stored, meanwhile=lambda: None):
        class Refused(Exception):
            pass

        meanwhile()
        return Refused, stored and errors.decode(stored, on_lost)

    first, _ = handler(None)
    stored = errors.encode(first("no", object()))
    second, copy = handler(stored, meanwhile=lambda: handler(None))
    assert isinstance(copy, second)
    newest, _ = handler(None)
    assert isinstance(errors.decode(stored, on_lost), newest)


def test_a_class_that_is_gone_is_a_misfit_unless_it_was_only_the_cause():
    error = ValueError("declined")
    error.inner = error.__cause__ = type("Vanished", (Exception,), {})("why")
    stored, of_cause = errors.encode(error), errors.encode(error.__cause__)
    del error
    gc.collect()
    with pytest.raises(Misfit, match="Vanished is gone"):
        errors.decode(of_cause, on_lost)
    copy = errors.decode(stored, on_lost)
    assert str(copy.__cause__) == "why"
    assert isinstance(caught(getattr, copy, "inner"), Lost)
    assert (errors.summary(stored), errors.summary(of_cause)) == (
        "ValueError: declined",
        "Vanished: why",
    )


SCRIPT = """
import sys
from django.conf import settings
from litequeue.model.codec import errors

settings.configure()
import django; django.setup()
from django.db import models

class Refused(Exception): pass
class User(models.Model):
    class Meta: app_label = "shop"

def check():
    assert "tomllib" not in sys.modules
    kinds = [type(errors.decode(line, None)) for line in sys.stdin]
    assert kinds == [Refused, User.DoesNotExist, sys.modules["tomllib"].TOMLDecodeError], kinds

if sys.argv[1:] == ["write"]:
    import tomllib
    try:
        tomllib.loads("=")
    except ValueError as error:
        print(*map(errors.encode, [Refused(), User.DoesNotExist("None"), error]), sep="\\n")
elif __name__ == "__main__":
    check()
"""


def test_classes_of_a_script_and_of_a_module_not_yet_imported_are_found_in_another_process(
    tmp_path,
):
    def python(*args, stdin=""):
        command = [sys.executable, *args]
        return subprocess.check_output(command, cwd=tmp_path, input=stdin, text=True)

    (tmp_path / "shop.py").write_text(SCRIPT)
    stored = python("shop.py", "write")
    assert len(stored.splitlines()) == 3
    python("shop.py", stdin=stored)
    python("-c", "import shop; shop.check()", stdin=stored)


def test_any_error_is_stored_in_bounded_room():
    class Awkward(Exception):
        def __getattribute__(self, name):
            raise RuntimeError(name)

    doubled, chain = [], ValueError("x" * 10**6)
    for _ in range(100):
        doubled, cause, chain = [doubled, doubled], chain, ValueError("x" * 10**6)
        chain.__cause__ = cause
    crowd = ExceptionGroup("all", [ValueError("x" * 1000) for _ in range(5000)])
    for error in Declined("\ud800", code=doubled), chain:
        assert len(errors.encode(error)) < 2**19
        assert isinstance(again(error), type(error))
    for error in crowd, Awkward():
        assert len(errors.encode(error)) < 1000
        assert isinstance(caught(again, error), Misfit)


def test_a_group_of_many_keeps_every_member():
    copy = again(ExceptionGroup("all", [OSError(errno.EIO, f"disk {n}") for n in range(300)]))
    assert [each.strerror for each in copy.exceptions] == [f"disk {n}" for n in range(300)]


@pytest.mark.parametrize("stored", ["", "[]", '{"a":1}'])
def test_a_damaged_record_is_a_misfit(stored):
    assert isinstance(caught(errors.decode, stored, on_lost), Misfit)
    assert errors.summary(stored) == "an error whose record is damaged"
