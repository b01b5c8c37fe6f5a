"""A few cuts of each workload. `make power-cuts` makes thousands."""

import pytest

from tests.power_cuts.cuts import CONTROL, build_recorder, cut
from tests.power_cuts.workloads import WORKLOADS

pytestmark = pytest.mark.linux("It records system calls through LD_PRELOAD and /proc.")


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    return build_recorder(tmp_path_factory.mktemp("recorder"))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_power_cut_undoes_nothing_that_a_call_has_confirmed(recorder, workload):
    # In this one, each mark stands for another kind of call, so a cut must follow each.
    assert cut(recorder, workload, 60 if workload == "confirmations" else 12) == []


def test_with_normal_durability_a_power_cut_loses_jobs_but_does_no_damage(recorder):
    broken = [each for failure in cut(recorder, CONTROL, 12, "normal") for each in failure]
    assert any(each.startswith("lost job") for each in broken)
    assert not any(each.startswith("damaged") for each in broken)
