"""A shop's background work, as a steady load to watch in the dashboard.

python examples/steady_load.py          # until Ctrl-C, or for --seconds
litequeue dashboard shop.db             # in another terminal
"""

import argparse
import contextlib
import math
import random
import time

from litequeue import Abort, LiteQueue, Priority, current_job

lq = LiteQueue()


def work(seconds: float) -> None:
    """Stands in for real work: usually about this long, and now and then much longer."""
    current_job().sleep(seconds * random.lognormvariate(0, 0.5))


@lq.task(name="shop.send_receipt", queue="emails", priority=Priority.HIGH, retries=5)
def send_receipt(order: int, to: str) -> None:
    work(0.08)
    if random.random() < 0.02:
        raise ConnectionResetError("The mail server closed the connection.")


@lq.task(name="shop.notify_partner", queue="webhooks", retries=2)
def notify_partner(order: int, url: str) -> int:
    work(0.15)
    if "legacy" in url:  # Never answers, so these jobs end as dead letters.
        raise TimeoutError(f"{url} did not answer.")
    return 200


@lq.task(name="shop.make_thumbnails", queue="images", concurrency=2)
def make_thumbnails(photo: str) -> list[int]:
    if photo.endswith(".tiff"):
        raise Abort(f"{photo} is not a JPEG or a PNG.")
    widths = [160, 480, 1200]
    for done, width in enumerate(widths):
        current_job().progress(done, len(widths), f"{width} px")
        work(0.3)
    return widths


@lq.every(60, name="shop.export_sales", queue="reports", priority=Priority.LOW)
def export_sales() -> None:
    job, steps = current_job(), ["query", "render", "upload"]
    for done, step in enumerate(steps):
        job.progress(done, len(steps), step)
        job.step(step, work, 8)


@lq.cron("30 2 * * *", tz="UTC", name="shop.expire_carts", queue="reports")
def expire_carts() -> None:
    work(2)


def place(order: int) -> None:
    partner = "legacy" if order % 400 == 1 else "api"
    with lq.batch() as batch:
        batch.add(send_receipt, order, f"customer{random.randrange(9000)}@example.com")
        batch.add(notify_partner, order, f"https://{partner}.example.com/orders")
        if order % 3 == 1:
            batch.add(make_thumbnails, f"uploads/{order}.{'tiff' if order % 900 == 1 else 'jpg'}")


def main() -> None:
    parser = argparse.ArgumentParser(description="A steady load to watch in the dashboard.")
    parser.add_argument("database", nargs="?", default="shop.db")
    parser.add_argument("--seconds", type=float, default=math.inf, help="end after this long")
    options = parser.parse_args()

    with lq.open(options.database):
        lq.start()
        print(f"Watch it with: litequeue dashboard {options.database}", flush=True)
        began, order = time.monotonic(), 0
        with contextlib.suppress(KeyboardInterrupt):
            while (elapsed := time.monotonic() - began) < options.seconds:
                order += 1
                place(order)
                per_second = 4 + 1.5 * math.sin(elapsed / 100)  # Trade comes in waves.
                time.sleep(random.expovariate(per_second))
        lq.stop(interrupt=True)
        print(f"Placed {order} orders. Unfinished jobs go on at the next start.")


if __name__ == "__main__":
    main()
