"""The commands tell of a condition that a worker in another process is waiting for."""

import pytest

from litequeue import Wait
from tests.cli.terminal import as_json, ok, run
from tests.support import until


@pytest.mark.parametrize(
    ("body", "words", "is_fault"),
    [
        ("return False", "is not met.", False),
        ("raise OSError('no bus')", "counts as not met, as it raised OSError: no bus.", True),
        ("time.sleep(600)", "counts as not met, as it has not returned within 0.2 s.", True),
    ],
    ids=["false", "raises", "hangs"],
)
def test_show_status_and_schedules_name_the_condition(app, database, body, words, is_fault):
    app.write(f"""
        from litequeue.model import conditions
        conditions.HANGS_AFTER = {0.2 if "sleep" in body else 30}
        lq = LiteQueue(DATABASE)

        def docked():
            {body}

        @lq.every(3600, name="backup", requires=docked)
        def backup(): ...
    """)
    app.spawn("lq.run()")
    until(app.lq.schedules.list)
    job, sentence = app.lq.schedules.run_now("backup"), f"The condition docked {words}"
    until(lambda: [each.unmet for each in app.lq.health().workers] == [(sentence,)])
    assert job.info().waiting_for == Wait("condition", name="docked")
    assert app.lq.health().last_error == (sentence if is_fault else None)
    for command in ("show", database, job.id), ("status", database), ("schedules", database):
        assert sentence in " ".join(ok(*command).split())
    assert [each["cause"] for each in as_json("status", database)["holdups"]] == ["condition"]
    assert run("status", database, "--check").exit_code == is_fault
