"""What each process does."""

import logging
import random
import time
from contextlib import suppress

from litequeue import JobNotFound
from litequeue.worker.child import pool
from litequeue.worker.dispatch import heartbeat
from tests.torture import archive, outside, sabotage
from tests.torture.ledger import Kind, Ledger
from tests.torture.workload import children, plan
from tests.torture.workload.application import Application
from tests.torture.workload.basics import EFFECTS
from tests.torture.workload.producer import Producer

# Producers wait while this many full batches are ready, so that the faults meet the jobs being run.
_BACKLOG = 6


class _Witness(logging.Handler):
    """Notes refused outcomes, and keeps the errors that no fault explains."""

    def __init__(self, role):
        super().__init__(logging.WARNING)
        self._role = role

    def emit(self, record):
        role, outcome = self._role, getattr(record, "outcome", None)
        if outcome == "refused":
            role.ledger.note(
                Kind.REFUSED, record.job_id, role.ledger.process, attempt=record.attempt
            )
            role.board.refusals += 1
        elif record.exc_info and not outcome:  # A handler's own errors are judged in `witness.py`.
            role.ledger.complain(self.format(record))


class Role:
    def __init__(self, settings, board, process):
        self.settings, self.board = settings, board
        self.ledger = Ledger(settings.folder, process)

    def _open(self):
        self.board.bend_clock()
        logging.getLogger("litequeue").addHandler(_Witness(self))
        for name in self.settings.sabotage:
            sabotage.apply(name, self.ledger)
        options = {"retention": plan.RETENTION}
        if self.settings.take_over:
            options["stall_timeout"] = self.settings.stall
        else:  # So that freezes outlast it, without taking a minute each.
            heartbeat.FROZEN_AFTER = round(self.settings.stall * 1e6)
        return Application(self.settings.database, self.ledger, self.board, **options)

    def _producer(self, app, harmful=False):
        chance = random.Random(f"{self.settings.seed} {self.ledger.process}")
        return Producer(app, chance, harmful=harmful, children=bool(self.settings.parents))

    def prepare(self):
        self._open().lq.close()
        with outside.connect(self.settings.database) as connection:
            connection.execute(EFFECTS)
            connection.commit()
        archive.install(self.settings.database)

    def work(self, seat):
        coroutines = plan.COROUTINES if seat % 2 else None
        self.ledger.note(Kind.SEATED, self.ledger.process, coroutines or 0)
        children.introduce(self.ledger, seat)
        pool.IMPORT_TIMEOUT *= 10  # On a crowded machine, an import can outlast the usual limit.
        queues = ["default", "limited", "coroutines" if coroutines else "threads"]
        if seat < self.settings.parents:
            queues.append(children.QUEUE)
        with self._open().lq as lq:
            lq.start(
                threads=plan.THREADS, processes=plan.PROCESSES, coroutines=coroutines, queues=queues
            )
            while not self.board.closing:
                time.sleep(0.1)

    def produce(self, seat):
        app, board = self._open(), self.board
        producer = self._producer(app, harmful=seat == 0)
        # About three rounds for each kill, however many jobs that is.
        jobs, kills = self.settings.jobs, self.settings.kills
        most = min(max(2 * jobs // (3 * kills), 40), 1000) if kills else 40
        while not board.closing:
            ahead = sum(board.accepted) >= board.allowance
            if ahead or app.lq.stats(task="tiny").ready > _BACKLOG * most:
                time.sleep(0.05)
                continue
            board.accepted[seat] += producer.round(board.rounds[seat], most)
            board.rounds[seat] += 1

    def offer_hostage(self):
        """Ends when the job does."""
        with suppress(JobNotFound):  # It has been pruned already.
            self._producer(self._open()).one("hostage").result()

    def lock(self, seconds):
        outside.hold_write_lock(
            self.settings.database, seconds, lambda: self.ledger.note(Kind.LOCKED)
        )

    def drain(self):
        """Ends when all jobs have finished, or none has for too long."""
        app = self._open()
        lq = app.lq
        for schedule in lq.schedules.list():
            lq.schedules.pause(schedule.name)
        finished, since = None, time.monotonic()
        while time.monotonic() < since + self.settings.patience:
            stats = lq.stats()
            if (
                total := stats.total_succeeded + stats.total_dead + stats.total_cancelled
            ) != finished:
                finished, since = total, time.monotonic()
            for job in lq.jobs(state="paused", order="oldest", limit=1):  # Its pauser was killed.
                self.ledger.note(Kind.LEFT_PAUSED, job.id)
                app.resume(job.id)
            idle = not (stats.ready or stats.running or stats.paused)
            if idle and not self._revive(app) and not stats.scheduled:
                return
            time.sleep(0.1)

    def _revive(self, app):
        """Retries the jobs that died of our kills. The checker judges each such death."""
        dead = app.lq.jobs(state="dead", error="Crash", limit=100_000)
        innocent = [job for job in dead if job.task not in ("doomed", "poison")]
        # Singly, as two may have one key. The newest first, or a parent would take its child along.
        for job in innocent[:1]:
            with suppress(JobNotFound):  # A schedule's earlier dead runs are pruned.
                app.lq.job(job.id).retry()
                self.ledger.note(Kind.REVIVED, job.id, attempt=job.attempt)
            if job.task in ("abandoned", "forlorn"):
                app.cancel(job.id)  # The cancel that was meant for it may have found it dead.
        return bool(innocent)
