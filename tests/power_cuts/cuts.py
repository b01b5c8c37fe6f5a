"""Records a workload, cuts its trace at many points, and holds each image to the marks so far.

python -m tests.power_cuts.cuts --cuts 500
"""

import argparse
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from random import Random

from litequeue import LiteQueue, LiteQueueError, current_job
from tests.machine import program
from tests.power_cuts.disk import MARK, SYNC, Disk, read_trace
from tests.power_cuts.workloads import WORKLOADS, declare, summary

HERE = Path(__file__).parent
#: The control: without syncs, this workload must lose jobs.
CONTROL = "workflows"


def build_recorder(folder):
    library = folder / "recorder.so"
    compiler = program("gcc", "gcc libc6-dev")
    words = ["-shared", "-fPIC", "-o", library, HERE / "recorder.c", "-ldl"]
    subprocess.run([compiler, *words], check=True)
    return library


def record(recorder, workload, durability, root):
    root.mkdir()
    trace = root.with_name("trace")
    variables = {"LD_PRELOAD": str(recorder), "RECORDED": str(root), "TRACE": str(trace)}
    command = [sys.executable, "-m", "tests.power_cuts.workloads", workload, durability]
    subprocess.run(command, cwd=HERE.parents[1], env=os.environ | variables, check=True)
    return read_trace(trace)


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*.db*")
        if path.is_file() and not path.name.endswith("-shm")
    }


def check_the_trace(events, root):
    """With nothing lost, a replay must give the real files. Or some call went unrecorded."""
    disk, image = Disk(root), root.with_name("whole")
    for event in events:
        disk.apply(event)
    disk.write_image(image, None)
    assert contents(image) == contents(root) != {}


def choose_points(events, count, random):
    """A third just after a mark, a third just before a sync, and a third anywhere."""
    marks = [n for n, event in enumerate(events) if event.kind == MARK]
    begin = next((n for n in marks if b'"begin"' in events[n].data), 0)
    anywhere = range(begin + 1, len(events) + 1)
    after_marks = [n + 1 for n in marks if n >= begin and n + 1 not in marks]
    before_syncs = [n for n in anywhere[:-1] if events[n].kind == SYNC]
    kinds = [random.sample(each, len(each)) for each in (after_marks, before_syncs, anywhere)]
    return sorted(kinds[n % 3][n // 3 % len(kinds[n % 3])] for n in range(count))


def cut(recorder, workload, cuts, durability="full", seed=1):
    """For each cut that broke a promise, what it broke."""
    random, failures = Random(seed), []
    with tempfile.TemporaryDirectory() as name:
        root, image = Path(name).resolve() / "disk", Path(name, "image")
        events = record(recorder, workload, durability, root)
        check_the_trace(events, root)
        disk, done = Disk(root), 0
        for point in choose_points(events, cuts, random):
            for event in events[done:point]:
                disk.apply(event)
            done = point
            disk.write_image(image, random)
            if broken := [*check(image, disk.marks)]:
                failures.append(broken)
            shutil.rmtree(image)
    return failures


def check(image, marks):
    promised = defaultdict(lambda: defaultdict(list))
    for database, kind, job, value in marks:
        promised[image / database][kind].append((job, value))
    for path in sorted({*promised, *image.rglob("*.db")}):
        name = path.relative_to(image)
        if not path.exists():
            yield from (f"lost job {job}: no {name}" for job, _ in promised[path]["accepted"])
            continue
        try:
            yield from check_queue(path, promised[path])
            yield from check_file(path, promised[path])
        except (LiteQueueError, sqlite3.Error) as error:
            yield f"damaged {name}: {error}"


def check_queue(path, promised):
    with LiteQueue(path, durability="normal") as lq:
        jobs = {info.id: info for info in lq.jobs(limit=10_000)}

        def lacking(kind, value_of):
            for job, value in promised[kind]:
                if job not in jobs or value_of(jobs[job]) != value:
                    yield job

        yield from map("lost job {}".format, lacking("accepted", lambda j: j.arguments["name"]))
        yield from map("lost the result of job {}".format, lacking("result", lambda j: j.result))
        yield from map("undid the end of job {}".format, lacking("state", lambda j: j.state))
        yield from map("forgot a limited start {}".format, lacking("started", lambda j: j.attempt))
        yield from map("changed job {}".format, lacking("unchanged", summary))
        if any(len(jobs) != count for _, count in promised["whole"]):
            yield f"half a backup, with {len(jobs)} jobs"

        for job, value in promised["checkpoint"]:
            if not jobs[job].finished_at and _checkpoint_on_resuming(lq) != value:
                yield f"lost the checkpoint of job {job}"

        if any(info.task == "order" for info in jobs.values()):
            called = []
            declare(lq, lambda job, step: called.append((job, step)))
            lq.run_due()
            yield from map("repeated step {}".format, set(called) & set(promised["step"]))
            jobs = {info.id: info for info in lq.jobs(limit=10_000)}
        yield from map("lost a message to job {}".format, lacking("message", lambda j: j.result))


def _checkpoint_on_resuming(lq):
    lq.task(lambda: current_job().last_checkpoint(str), name="long")
    lq.run_due()
    return lq.jobs(task="long")[0].result


def check_file(path, promised):
    with closing(sqlite3.connect(path)) as connection:
        if (report := connection.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
            yield f"damaged {path.name}: {report}"
        for _, rows in promised["notes"]:
            found = connection.execute("SELECT rowid, text FROM notes ORDER BY rowid")
            if [*map(list, found)] != rows:
                yield "changed the application's table"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuts", type=int, default=500, help="for each workload")
    parser.add_argument("--seed", type=int, default=1)
    options, passed = parser.parse_args(), True
    logging.disable()  # Most images have a crashed job to report.
    with tempfile.TemporaryDirectory() as name:
        recorder = build_recorder(Path(name))
        for workload in WORKLOADS:
            failures = cut(recorder, workload, options.cuts, seed=options.seed)
            print(f"{workload}: {len(failures)} of {options.cuts} cuts failed", *failures[:3])
            passed &= not failures
        failures = cut(recorder, CONTROL, options.cuts, "normal", options.seed)
    lost = sum(any(each.startswith("lost job") for each in broken) for broken in failures)
    damaged = sum(any(each.startswith("damaged") for each in broken) for broken in failures)
    print(f'durability="normal": {lost} of {options.cuts} cuts lost jobs, {damaged} did damage')
    sys.exit(0 if passed and lost and not damaged else 1)


if __name__ == "__main__":
    main()
