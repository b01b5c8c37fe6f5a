"""litequeue as a contender, with its default settings."""

from benchmarks.contender import Contender
from benchmarks.harness import SAMPLE_TIMEOUT, require
from litequeue import LiteQueue


class Ours(Contender):
    name = "litequeue"

    def open(self) -> None:
        self.lq = LiteQueue(self.place, durability="full" if self.synced else "normal")
        work = self.ledger.work

        @self.lq.task(name="work")
        def task(n: int) -> None:
            work(n)

        self.task = task
        others = [task.using(queue=f"queue-{n}") for n in range(1, self.ledger.load.queues)]
        self._by_queue = [task, *others]

    def enqueue(self, n: int) -> None:
        self.task.enqueue(n)

    def enqueue_many(self, numbers: range) -> None:
        tasks = self._by_queue
        with self.lq.batch() as batch:
            for n in numbers:
                batch.add(tasks[n % len(tasks)], n)

    def prepare(self, threads: int) -> None:
        self.lq.queue("default").pause()
        self.lq.start(threads)

    def go(self) -> None:
        self.lq.queue("default").resume()

    def settle(self) -> None:
        self.lq.wait_idle(SAMPLE_TIMEOUT)

    def unfinished(self) -> int:
        stats = self.lq.stats(task="work")
        return stats.total_enqueued - stats.total_succeeded

    def check_durability(self) -> None:
        self.lq._shared.db.write(lambda tx: self.check_pragmas([tx.cursor]))

    def close(self) -> None:
        stopped = self.lq.stop(interrupt=True)
        self.lq.close()
        require(stopped, "litequeue did not stop.")
