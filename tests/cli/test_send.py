from litequeue import current_job
from tests.cli.terminal import ok, refused


def test_send_gives_a_waiting_job_json_or_nothing(lq, database):
    job = lq.task(
        lambda: [current_job().receive("n", object) for _ in range(3)], name="t"
    ).enqueue()
    lq.run_due()
    for bad in ("yes", "NaN", "[1e999]", '"\udcff"'):
        assert "not JSON" in refused("send", database, job.id, "n", bad, code=2)
    for value in (['{"city": "Oslo"}'], ["-5"], []):
        assert ok("send", database, job.id, "n", *value) == f"Sent 'n' to job {job.id}.\n"
    lq.run_due()
    assert job.result(0) == [{"city": "Oslo"}, -5, None]
    assert "has succeeded" in refused("send", database, job.id, "n")


def test_send_refuses_what_cannot_be_of_the_awaited_type_which_show_names(lq, database):
    job = lq.task(lambda: current_job().receive("sizes", list[int]), name="t").enqueue()
    lq.run_due()
    assert "Its type is list[int]." in ok("show", database, job.id)
    for bad in (['"big"'], ['[1, "2"]'], []):
        assert "'sizes' as list[int]" in refused("send", database, job.id, "sizes", *bad)
    assert job.info().state == "scheduled"
    ok("send", database, job.id, "another", '"big"')
    ok("send", database, job.id, "sizes", "[1, 2]")
    lq.run_due()
    assert job.result(0) == [1, 2]
