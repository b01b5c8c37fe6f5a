"""A `LiteQueue` with all of the workload's tasks."""

from contextlib import suppress

from litequeue import Backoff, JobNotFound, LiteQueue
from tests.torture.ledger import Kind
from tests.torture.workload import children
from tests.torture.workload.basics import Basics
from tests.torture.workload.interruptions import Interruptions
from tests.torture.workload.witness import witnessed
from tests.torture.workload.workflows import Workflows


class Application:
    def __init__(self, database, ledger, board, **options):
        self.lq = LiteQueue(database, backoff=Backoff(first=0.01, cap=0.1), **options)
        self.database, self.ledger, self.board = database, ledger, board
        self.tasks = {}
        for declare_tasks in (Basics, Interruptions, Workflows, children.declare):
            declare_tasks(self)

    def declare(self, name, body=None, **options):
        self.tasks[name] = self.lq.task(name=name, **options)(witnessed(self.ledger, name, body))

    def cancel(self, job_id):
        self.ledger.note(Kind.CANCELLING, job_id)
        with suppress(JobNotFound):  # It has finished, and been pruned.
            if self.lq.job(job_id).cancel():
                self.ledger.note(Kind.CANCELLED, job_id)

    def pause(self, job_id):
        self.ledger.note(Kind.PAUSING, job_id)
        with suppress(JobNotFound):
            if self.lq.job(job_id).pause():
                self.ledger.note(Kind.PAUSED, job_id)

    def resume(self, job_id):
        self.ledger.note(Kind.RESUMING, job_id)
        with suppress(JobNotFound):
            self.lq.job(job_id).resume()
            self.ledger.note(Kind.RESUMED, job_id)
