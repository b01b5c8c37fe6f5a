import re
import subprocess
import sys

PROGRAM = """
from typing import assert_type

from litequeue import Job, LiteQueue, current_job

lq = LiteQueue()

@lq.task
def add(a: int, b: int) -> int:
    return current_job().step("sum", int.__add__, a, b)

@lq.task(retries=3)
async def fetch(url: str) -> bytes:
    return b""

@lq.every(60, queue="chores")
def tidy() -> None: ...

assert_type(add(1, 2), int)
assert_type(add.using(delay=5).enqueue(1, b=2), Job[int])
assert_type(fetch.enqueue("x").result(), bytes)
assert_type(tidy.enqueue(), Job[None])

job = current_job()
assert_type(job.spawn("a", add, 1, b=2), Job[int])
assert_type(job.gather(job.spawn("b", fetch, "x")), bytes)
assert_type(job.gather(job.spawn_all("c", fetch, ["x"])), list[bytes])

job.spawn("d", add, 1, "2")  # wrong
add.enqueue("1", 2)  # wrong
add.enqueue(1)  # wrong
add.using(dealy=5)  # wrong
add.using(priority=1).enqueue(1, 2, 3)  # wrong
fetch.enqueue(url=3)  # wrong
lq.batch().add(add, 1, "2")  # wrong
lq.task(retries="3")  # wrong
"""


def test_a_wrong_argument_is_a_type_error_and_a_right_one_is_not(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Our dependencies' own types are left unread, which saves most of the time.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n[mypy-sqlalchemy.*,psycopg.*,pydantic.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", "mypy", "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line) for line in re.findall(r"^program.py:(\d+): error", report, re.MULTILINE)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, report
