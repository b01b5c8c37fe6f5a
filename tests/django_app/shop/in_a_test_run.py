"""A project's own tests, for Django's runner and for pytest-django."""

from asgiref.sync import sync_to_async
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase

from litequeue.django import lq
from shop import tasks
from shop.models import Order

tasks.count.enqueue()  # Not even this reaches the real queue.


class StartsEmpty:
    def test_one(self):
        assert lq.stats().total_enqueued == 0
        tasks.version.enqueue()
        assert lq.stats().ready == 1

    test_another = test_one


class RollsBack(StartsEmpty):
    def test_a_rollback_takes_its_jobs_along(self):
        once = tasks.count.using(unique_for=60, queue="rare")
        with transaction.atomic():
            once.enqueue()
            transaction.set_rollback(True)
        with transaction.atomic():
            kept = once.enqueue()
            with transaction.atomic():
                tasks.version.enqueue()
                transaction.set_rollback(True)
        with transaction.atomic():
            transaction.set_rollback(True)
        assert [(job.id, job.queue) for job in lq.jobs()] == [(kept.id, "rare")]

    def test_complete(self):
        jobs = [tasks.order_once.enqueue(roll_back) for roll_back in (True, False)]
        assert lq.run_due() == 2
        assert [job.info().state for job in jobs] == ["dead", "succeeded"]


class Simple(StartsEmpty, SimpleTestCase):
    pass


class Plain(RollsBack, TestCase):
    @classmethod
    def setUpTestData(cls):
        Order.objects.create()
        tasks.count.enqueue()

    def test_jobs_see_the_tests_rows(self):
        jobs = [tasks.count.enqueue(), tasks.own_count_async.enqueue()]
        result = tasks.count_async.enqueue()
        assert lq.run_due() == 3
        result.refresh()
        assert [*(job.result() for job in jobs), result.return_value] == [1, 1, 1]
        assert Order.objects.count() == 1

    async def test_so_they_do_in_an_async_test(self):
        job = await tasks.own_count_async.aenqueue()
        assert await sync_to_async(lq.run_due)() == 1
        assert (await job.aresult(0), await Order.objects.acount()) == (1, 1)

    def test_on_commit_sees_only_its_own_callbacks(self):
        with self.captureOnCommitCallbacks(execute=True) as callbacks:
            transaction.on_commit(tasks.count.enqueue)
        assert (len(callbacks), lq.run_due()) == (1, 1)

    def test_a_handlers_error_is_raised(self):
        tasks.fail.enqueue()
        with self.assertRaises(KeyError), self.assertLogs(level="ERROR"):
            lq.run_due()


class Committing(RollsBack, TransactionTestCase):
    def test_a_worker_that_is_left_running_ends_with_its_test(self):
        assert not lq.health().running
        lq.start()
        Order.objects.create()
        assert tasks.count.enqueue().result(30) == 1

    test_likewise = test_a_worker_that_is_left_running_ends_with_its_test

    def test_with_autocommit_off_a_rollback_takes_its_jobs_along(self):
        transaction.set_autocommit(False)
        self.addCleanup(transaction.set_autocommit, True)
        kept = tasks.count.enqueue()
        transaction.commit()
        with transaction.atomic():
            tasks.count.enqueue()
        tasks.count.enqueue()
        transaction.rollback()
        assert [job.id for job in lq.jobs()] == [kept.id]
