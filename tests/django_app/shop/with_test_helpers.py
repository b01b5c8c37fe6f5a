"""A project's own tests that use `eager` and `crashes`."""

from django.db import transaction
from django.test import TestCase, TransactionTestCase

from litequeue import current_job
from litequeue.django import lq
from litequeue.testing import crashes, eager
from shop import tasks
from shop.framework import signals
from shop.models import Order


@lq.task
def place_order():
    with transaction.atomic():
        current_job().step("create", lambda: Order.objects.create().pk)
        tasks.version.enqueue()


class Either:
    def test_both_kinds_of_task_run_at_once(self):
        Order.objects.create()
        with eager(lq):
            assert tasks.count.enqueue().info().result == 1
            result = tasks.count_async.enqueue()
            result.refresh()
            assert result.return_value == 1

    async def test_aenqueue(self):
        with eager(lq):
            result = await tasks.count_async.aenqueue()
            await result.arefresh()
            assert result.return_value == 0

    def test_djangos_signals_come_in_order(self):
        seen, expected = [], [signals.task_enqueued, signals.task_started, signals.task_finished]

        def note(signal, **details):
            seen.append(signal)

        for each in expected:
            each.connect(note)
            self.addCleanup(each.disconnect, note)
        with eager(lq):
            tasks.version.enqueue()
        assert seen == expected

    def test_a_job_waits_for_its_block_and_goes_with_a_rollback(self):
        with eager(lq):
            with transaction.atomic():
                tasks.version.enqueue()
                transaction.set_rollback(True)
            with transaction.atomic():
                job = tasks.count.enqueue()
                Order.objects.create()
            assert job.info().state == self.state_after_block
        assert [each.result for each in lq.jobs()] == [1]

    def test_a_death_rolls_back_a_block_with_its_step_and_its_job(self):
        own, jobs = tasks.count.enqueue(), []
        for crash in crashes(lq):
            Order.objects.all().delete()
            place_order.enqueue()
            crash.run_due()
            assert Order.objects.count() == 1, crash
            jobs.append(lq.stats().succeeded)
        assert jobs[:2] == [2, 2]
        assert own.info().state == "ready"


class NeverCommits(Either, TestCase):
    state_after_block = "ready"


class Commits(Either, TransactionTestCase):
    state_after_block = "succeeded"
