"""A few cuts of each workload. `make power-cuts` makes thousands."""

import json

import pytest

from tests.power_cuts.cuts import CONTROL, build_recorder, cut, record
from tests.power_cuts.disk import MARK, SYNC
from tests.power_cuts.workloads import WORKLOADS

pytestmark = pytest.mark.linux("It records system calls through LD_PRELOAD and /proc.")


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return build_recorder(tmp_path_factory.mktemp("recorder"))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_power_cut_undoes_nothing_that_a_call_has_confirmed(recorder, workload):
    # In these, each mark stands for another kind of call, so a cut must follow each.
    assert cut(recorder, workload, {"confirmations": 60, "turns": 36}.get(workload, 12)) == []


def test_a_job_takes_two_syncs_from_enqueue_to_result_and_its_progress_none(recorder, tmp_path):
    syncs, count = {}, 0
    for event in record(recorder, "turns", "full", tmp_path / "disk"):
        count += event.kind == SYNC
        if event.kind == MARK and b'"stage"' in event.data:
            syncs[json.loads(event.data)[-1]], count = count, 0

    assert syncs["one job"] == 2
    assert syncs["progress"] == 1  # That of the job's enqueue.


def test_with_normal_durability_a_power_cut_loses_jobs_but_does_no_damage(recorder):
    broken = [each for failure in cut(recorder, CONTROL, 12, "normal") for each in failure]
    assert any(each.startswith("lost job") for each in broken)
    assert not any(each.startswith("damaged") for each in broken)
