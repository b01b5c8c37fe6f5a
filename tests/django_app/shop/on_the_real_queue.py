"""Run by pytest without pytest-django, so that the project behaves as in production."""

import io
import os
import pickle
import re
import threading
from datetime import timedelta
from urllib.parse import urlencode

import django
import pytest

django.setup()

# ruff: noqa: E402
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError, call_command
from django.db import connection, connections, transaction
from django.test import Client, override_settings
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from litequeue import Abort, InvalidArguments, JobFailed, JobNotFound, LiteQueue, Snooze
from litequeue.django import Backend, lq
from shop import tasks
from shop.framework import default_task_backend, exceptions, signals, task
from shop.models import Order

on_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="Needs a server.")


@pytest.fixture(scope="module", autouse=True)
def tables():
    call_command("migrate", run_syncdb=True, verbosity=0)


@pytest.fixture(autouse=True)
def empty():
    yield
    assert lq.stop(interrupt=True)
    for job in lq.jobs(limit=10_000):
        lq.job(job.id).delete()
    Order.objects.all().delete()


@pytest.fixture
def heard():
    events = []

    def hear(signal, sender, task_result, **more):
        assert sender is Backend
        events.append((names[signal], str(task_result.status), len(task_result.errors)))

    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}
    for signal in names:
        signal.connect(hear)
    yield events
    for signal in names:
        signal.disconnect(hear)


def finished(result):
    lq.start(threads=1)
    assert lq.wait_idle(30)
    result.refresh()
    return result


def test_a_task_is_enqueued_by_name_with_its_own_parameters_and_queue():
    echo = lq.named("shop.tasks.echo").enqueue(1, third=3)
    describe = lq.named("shop.tasks.describe").enqueue()
    with pytest.raises(InvalidArguments, match="missing 'first'"):
        lq.named("shop.tasks.echo").enqueue()
    lq.run_due()
    assert tasks.echo.get_result(str(echo.id)).return_value == [1, None, 3]
    assert (describe.info().queue, describe.info().priority, describe.result(0)[0]) == (
        "mail",
        7,
        1,
    )


def test_an_enqueue_joins_the_open_block():
    with transaction.atomic():
        Order.objects.create()
        kept = tasks.count.enqueue()
        with transaction.atomic():
            lost = tasks.echo.enqueue(1)
            with lq.batch() as batch:
                batch.add(tasks.count)
            async_to_sync(tasks.count.aenqueue)()
            async_to_sync(tasks.echo.aenqueue)(2)
            lost.refresh()
            transaction.set_rollback(True)
        assert lq.job(kept.id).info().state == "ready"
        assert lq.stats().ready == 0  # No one else sees it yet.
    assert [job.id for job in lq.jobs()] == [kept.id]
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        lost.refresh()


@pytest.fixture
def without_autocommit():
    transaction.set_autocommit(False)
    yield
    transaction.rollback()
    transaction.set_autocommit(True)


@pytest.mark.parametrize("writes_first", [False, True])
def test_with_autocommit_off_an_enqueue_waits_for_the_commit(without_autocommit, writes_first):
    def add_in_a_batch():
        with lq.batch() as batch:
            batch.add(tasks.count)

    ways = [tasks.count.enqueue, tasks.version.enqueue, async_to_sync(tasks.count.aenqueue)]
    for end, kept in [(transaction.rollback, 0), (transaction.commit, 4)]:
        for enqueue in [*ways, add_in_a_batch]:
            if writes_first:
                Order.objects.create()
            enqueue()
            end()
        assert lq.stats().ready == kept


def test_with_autocommit_off_a_cancel_begins_no_transaction(without_autocommit):
    job = tasks.count.enqueue()
    assert job.info().state == "ready"
    transaction.commit()
    assert job.cancel()
    transaction.rollback()
    assert job.info().state == "cancelled"


def test_a_loop_over_an_iterator_can_save_and_enqueue():
    Order.objects.bulk_create(Order() for _ in range(6))
    lq.start(threads=1)
    for order in Order.objects.iterator(chunk_size=2):
        order.note = "seen"
        order.save()
        assert tasks.count.enqueue().result(30) == 6
    assert Order.objects.filter(note="seen").count() == 6


def test_a_cancel_inside_a_block_does_not_wait_for_that_block():
    job = tasks.count.enqueue()
    with transaction.atomic():
        Order.objects.create()
        assert job.cancel()
    assert job.info().state == "cancelled"


def test_an_async_send_joins_the_open_block():
    job = tasks.listen.enqueue()
    with transaction.atomic():
        async_to_sync(job.asend)("go", False)
        transaction.set_rollback(True)
    job.send("go", True)
    lq.start()
    assert job.result(30) is True


def test_a_block_that_reads_first_works_beside_a_busy_worker():
    with transaction.atomic():
        Order.objects.count()
        other = threading.Thread(target=tasks.count.enqueue)
        other.start()
        other.join(0.2)  # It commits, or waits for us.
        Order.objects.create()
    other.join()
    assert (Order.objects.count(), lq.stats().ready) == (1, 1)


def test_complete_commits_with_the_handlers_rows():
    lost, kept = tasks.order_once.enqueue(True), tasks.order_once.enqueue(False)
    lq.start()
    assert lq.wait_idle(30)
    assert (lost.info().state, kept.info().state, Order.objects.count()) == ("dead", "succeeded", 1)


@on_postgres
def test_a_dropped_connection_fails_no_job(monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "CONN_MAX_AGE", None)
    lq.start(threads=1)
    first = tasks.backend_pid.enqueue().result(30)
    assert tasks.backend_pid.enqueue().result(30) == first
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [first])
    assert tasks.backend_pid.enqueue().result(30) != first


def test_connections_are_closed_after_each_job_as_after_a_request():
    from django.db.backends.signals import connection_created

    made = []

    def keep(connection, **more):
        made.append(connection)

    connection_created.connect(keep)
    lq.start(threads=1)
    jobs = [each.enqueue() for each in (tasks.count, tasks.own_count_async) * 2]
    assert [job.result(30) for job in jobs] == [0] * 4
    assert [each.connection for each in made] == [None] * 4


def test_a_result_tells_how_the_task_was_called_and_how_it_went(heard):
    result = tasks.echo.using(priority=-100).enqueue((1, 2), third={1: b"x"})
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    assert lq.job(int(result.id)).info().task == "shop.tasks.echo"

    assert finished(result).return_value == [[1, 2], None, {"1": "x"}]

    found = tasks.echo.get_result(result.id)
    assert (found.args, found.kwargs) == ([[1, 2]], {"third": {"1": "x"}})
    assert (found.task.priority, found.backend, found.attempts) == (-100, "default", 1)
    assert found.enqueued_at <= found.started_at == found.last_attempted_at <= found.finished_at
    assert heard == [
        ("enqueued", "READY", 0),
        ("started", "RUNNING", 0),
        ("finished", "SUCCESSFUL", 0),
    ]
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.fail.get_result(result.id)


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_result_equals_the_one_that_is_read_back(use_tz):
    with override_settings(USE_TZ=use_tz):
        later = tasks.echo.using(priority=3, run_after=timezone.now() + timedelta(hours=1))
        results = [tasks.echo.enqueue((1, 2)), async_to_sync(later.aenqueue)(1, third=3)]
        with transaction.atomic():
            results.append(tasks.describe.enqueue())
        assert [default_task_backend.get_result(each.id) for each in results] == results


@pytest.mark.parametrize("result_id", ["999999", "abc", "", "-1", "9" * 5000, "\u0663"])
def test_an_unknown_id_has_no_result(result_id):
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        default_task_backend.get_result(result_id)


def test_a_job_of_our_own_api_has_no_result():
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        default_task_backend.get_result(str(tasks.count.enqueue().id))


def test_context_priority_queue_and_run_after():
    when = timezone.now() + timedelta(hours=1)
    later, result = tasks.version.using(run_after=when).enqueue(), tasks.describe.enqueue()
    assert finished(result).return_value == [1, result.id, "RUNNING"]
    job = lq.job(int(result.id)).info()
    assert (job.queue, job.priority) == ("mail", 7)
    assert tasks.version.get_result(later.id).task.run_after == when
    assert lq.job(int(later.id)).pause()
    later.refresh()
    assert later.status == "READY"
    assert lq.job(int(later.id)).cancel()
    later.refresh()
    assert (later.status, later.errors[0].exception_class) == ("FAILED", JobFailed)


@pytest.mark.skipif(os.name == "nt", reason="Needs Unix: only there does TIME_ZONE set the zone.")
def test_naive_times_without_time_zones():
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
        when = timezone.now() + timedelta(hours=1)
        found = tasks.version.get_result(tasks.version.using(run_after=when).enqueue().id)
        assert found.task.run_after == when
        assert abs(found.enqueued_at - timezone.now()) < timedelta(minutes=1)


def test_a_failure_is_final_by_default_and_reaches_djangos_log(heard, caplog):
    result = finished(tasks.fail.enqueue())
    [error] = result.errors
    assert (result.status, error.exception_class) == ("FAILED", KeyError)
    assert "boom" in error.traceback
    assert heard[-1] == ("finished", "FAILED", 1)
    assert [r.exc_info[0] for r in caplog.records if "state=FAILED" in r.message] == [KeyError]


@pytest.mark.parametrize(
    ("module", "name", "base"),
    [
        ("litequeue.model.jobs.signals", "Abort", Abort),
        ("litequeue.model.jobs.signals", "Snooze", Snooze),
        ("litequeue.model.errors", "JobNotFound", JobNotFound),
        ("litequeue.model.errors", "InvalidValue", ValueError),
        ("litequeue.worker.running.outcomes", "CannotRun", Abort),
        ("litequeue.worker.workflows.run", "BrokenWorkflow", Abort),
    ],
)
def test_an_error_of_ours_has_its_class_under_the_module_of_an_earlier_release(module, name, base):
    [error] = finished(tasks.fail_as.enqueue(module, name)).errors
    assert error.exception_class.__name__ == name
    assert issubclass(error.exception_class, base)


def test_a_task_finishes_once_however_often_it_is_tried(heard):
    result = finished(tasks.fail_twice.enqueue())
    assert (result.status, result.attempts) == ("READY", 1)
    lq.job(int(result.id)).retry()
    assert (finished(result).status, result.attempts, len(result.errors)) == ("FAILED", 2, 2)
    assert result.started_at < result.last_attempted_at
    assert [each for each in heard if each[0] == "finished"] == [("finished", "FAILED", 2)]


def test_a_timeout(heard):
    assert finished(tasks.dawdle.enqueue()).errors[0].exception_class is TimeoutError
    assert lq.stop()  # The timeout may be recorded before the handler has returned.
    assert heard[-1] == ("finished", "FAILED", 1)


@pytest.mark.parametrize(
    ("slow", "status", "errors"),
    [(tasks.outstay, "SUCCESSFUL", 0), (tasks.outstay_for_good, "FAILED", 1)],
)
def test_a_return_after_a_recorded_timeout_is_told_as_it_is_stored(heard, slow, status, errors):
    tasks.may_return.clear()
    result = finished(slow.enqueue())  # A worker with only a stuck job counts as idle.
    tasks.may_return.set()
    assert lq.stop()
    result.refresh()
    assert (result.status, len(result.errors), result.attempts) == (status, errors, 1)
    assert [each for each in heard if each[0] == "finished"] == [("finished", status, errors)]


def test_an_async_task_that_returns_after_its_timeout_is_not_cancelled_in_our_code(heard):
    assert finished(tasks.block_the_loop.enqueue()).attempts == 1
    assert lq.stop()
    assert heard[-1] == ("finished", "SUCCESSFUL", 0)


def test_a_plain_task_starts_no_event_loop():
    before = set(threading.enumerate())
    assert finished(tasks.echo.enqueue(1)).status == "SUCCESSFUL"
    assert "litequeue-async" not in [each.name for each in set(threading.enumerate()) - before]


def test_an_async_task_and_one_in_a_child_process_use_the_orm():
    Order.objects.create()
    assert finished(tasks.count_async.enqueue()).return_value == 1
    result = finished(tasks.count_in_child.enqueue())
    assert not result.errors
    assert result.return_value[0] != os.getpid()
    assert result.return_value[1] == 1
    assert lq.jobs(task="shop.tasks.count") == []  # It was rolled back, in the child too.


def test_a_task_can_be_a_workflow(heard):
    result = finished(tasks.workflow.enqueue())
    assert (result.status, result.attempts) == ("SUCCESSFUL", 1)
    assert [each for each in heard if each[0] == "finished"] == [("finished", "SUCCESSFUL", 0)]


@pytest.mark.parametrize("workflow", [tasks.gather_a_failure, tasks.wait_in_vain])
def test_a_failed_wait_finishes_a_task_that_has_retries_left(heard, workflow):
    result = workflow.enqueue()
    lq.start()
    with pytest.raises(JobFailed):
        lq.job(int(result.id)).result(30)
    assert [each for each in heard if each[0] == "finished"] == [("finished", "FAILED", 1)]


def test_an_error_on_the_way_out_of_a_wait_does_not_finish_a_task(heard, caplog):
    result = finished(tasks.stumble_into_a_wait.enqueue())
    assert result.status == "READY"
    assert [each for each in heard if each[0] == "finished"] == []
    assert caplog.text.count("waits all the same") == 1


def test_a_task_that_swallows_its_wait_has_not_finished(heard):
    assert finished(tasks.swallow_a_wait.enqueue()).status == "READY"
    assert [each for each in heard if each[0] == "finished"] == []


def test_a_task_outside_tasks_py_is_imported_when_a_job_names_it():
    from litequeue.django.project_queue import state

    lq.start()
    with LiteQueue(state.place) as producer:
        hidden = producer.task(lambda args, kwargs: None, name="shop.elsewhere.hidden")
        assert hidden.enqueue([], {}).result(30) == "found"


def test_an_argument_from_newer_code_waits():
    lq.start()
    result = finished(tasks.echo.enqueue(1, fourth=4))
    assert (result.status, result.attempts) == ("READY", 0)


def plain(): ...


def test_a_task_has_its_own_retention():
    kept, brief = tasks.echo.enqueue(1), tasks.forgettable.enqueue()
    assert lq.run_due() == 2
    lq.start()
    try:
        assert lq.wait_idle(30)
    finally:
        lq.stop()
    assert [str(job.id) for job in lq.jobs()] == [kept.id] != [brief.id]


def test_what_cannot_work_is_refused():
    with pytest.raises(exceptions.TaskException, match="retries must be"):
        task(retries=-1)(plain)
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(object())
    with pytest.raises(AttributeError, match=r"task\.enqueue"):
        tasks.echo.delay(1)
    assert lq.jobs() == []


@lq.task
def unhinted(order): ...


@lq.task
def hinted(order: Order | list[Order]): ...


@pytest.mark.parametrize("receiver", [unhinted, hinted, tasks.echo])
def test_a_model_is_refused_in_favour_of_its_primary_key(receiver):
    order = Order.objects.create()
    for value in (order, [order], {"all": [(1, order)]}, SimpleLazyObject(lambda: order)):
        with pytest.raises((InvalidArguments, TypeError), match=r"`Order`.*Pass its primary key"):
            receiver.enqueue(value)
    for value in (Order.objects, Order.objects.all(), Order.objects.values_list("pk", flat=True)):
        with pytest.raises((InvalidArguments, TypeError), match="a list of their primary keys"):
            receiver.enqueue(value)
    assert lq.jobs() == []


def test_a_model_is_no_message():
    with pytest.raises(InvalidArguments, match="Pass its primary key"):
        tasks.listen.enqueue().send("go", Order.objects.create())


@pytest.mark.skipif(django.VERSION < (6, 1), reason="Django's tasks could not be pickled.")
def test_a_task_can_be_pickled():
    assert pickle.loads(pickle.dumps(tasks.fail_twice)) == tasks.fail_twice


def visitor(name=None, *permissions, **flags):
    client = Client(SERVER_NAME="localhost", enforce_csrf_checks=True)
    if name:
        user = User.objects.create(username=name, **flags)
        for each in permissions:
            user.user_permissions.add(Permission.objects.get(codename=each))
        client.force_login(user)
    return client


def test_the_permissions_are_offered_in_the_admin_and_upset_no_command():
    call_command("remove_stale_contenttypes", interactive=False)
    form = visitor("admin", is_staff=True, is_superuser=True).get("/admin/auth/group/add/")
    assert "Job queue | queue | Can view the queue" in form.text
    assert "Job queue | queue | Can change the queue" in form.text
    call_command("makemigrations", check=True, verbosity=0)
    for every_row in (False, True):
        call_command("dumpdata", "litequeue", all=every_row, stdout=(dump := io.StringIO()))
        assert dump.getvalue().strip() == "[]"


def test_staff_need_a_permission_to_look_at_the_dashboard_and_another_to_change(monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    job = tasks.count.enqueue()
    cancel = f"/admin/queue/jobs/{job.id}/cancel"

    stranger, staff = visitor(), visitor("viewer", "view_queue", is_staff=True)
    boss = visitor("boss", "view_queue", "change_queue", is_staff=True)
    assert stranger.get("/admin/queue/jobs").url == "/admin/login/?next=/admin/queue/jobs"
    assert stranger.post(cancel).status_code == 302
    for refused in (
        visitor("customer"),
        visitor("clerk", is_staff=True),
        visitor("former", "view_queue", "change_queue"),
        visitor("blind", "change_queue", is_staff=True),
    ):
        for page in ("", f"jobs/{job.id}", "metrics", "healthz"):
            assert refused.get(f"/admin/queue/{page}").status_code == 403
        assert refused.post(cancel).status_code == 403
    root = visitor("root", is_staff=True, is_superuser=True)
    for page in ("", "jobs?state=ready", f"jobs/{job.id}", "queue?queue=default"):
        assert 'method="post"' not in staff.get(f"/admin/queue/{page}").text
        assert 'method="post"' in boss.get(f"/admin/queue/{page}").text
        assert 'method="post"' in root.get(f"/admin/queue/{page}").text
    page = staff.get("/admin/queue/jobs", {"task": "shop.tasks.count"})
    assert f"/admin/queue/jobs/{job.id}" in page.text
    assert 'href="/admin/">Django admin</a>' in page.text
    assert "default-src 'none'" in page["Content-Security-Policy"]
    assert staff.get("/admin/queue/").status_code == 200
    assert staff.get("/admin/queue/static/style.css")["Content-Type"].startswith("text/css")
    assert staff.get("/admin/queue/n\xf6ne?q=\xf6").status_code == 404
    assert staff.post(cancel).status_code == 403
    enqueue = "/admin/queue/task/enqueue?task=shop.tasks.count"
    for change in (enqueue, f"/admin/queue/jobs/{job.id}/pause", "/admin/queue/limit/set?name=a"):
        assert staff.post(change).status_code == 403
    assert boss.post(cancel, headers={"Origin": "http://example.org"}).status_code == 403
    assert job.info().state == "ready"
    done = boss.post(cancel, headers={"Origin": "http://localhost"})
    assert (done.status_code, done["Location"]) == (303, "/admin/queue/")
    assert job.info().state == "cancelled"
    boxes = re.findall(r'name="([^"]+)"(?: value="([^"]*)")?', boss.post(f"{enqueue}&ask=1").text)
    form = urlencode(boxes), "application/x-www-form-urlencoded"
    assert [boss.post(enqueue, *form).status_code for _ in range(2)] == [303, 400]
    assert len(lq.jobs(task="shop.tasks.count", state="ready")) == 1


def test_commands_need_no_database():
    def output(*words):
        call_command("litequeue", *words, stdout=(printed := io.StringIO()))
        return printed.getvalue()

    job = tasks.fail.enqueue()
    lq.run_due(raise_errors=False)
    assert f"$ python manage.py litequeue show {job.id}" in output("status")
    assert "KeyError" in output("show", job.id)
    assert "manage.py litequeue retry --dead" in output("retry", "--help")
    output("retry", job.id)
    assert lq.stats().ready == 1
    with pytest.raises(CommandError, match="999999"):
        output("show", "999999")
    with pytest.raises(JobNotFound):
        lq.job(999_999)


def test_a_condition_may_query_and_leaves_no_connection_open():
    used = []

    def has_no_orders():
        used.append(connections["default"])
        return not Order.objects.exists()

    job = lq.task(name="restock", requires=has_no_orders)(lambda: "done").enqueue()
    lq.run_due()
    assert (job.result(timeout=30), [each.connection for each in used]) == ("done", [None])
