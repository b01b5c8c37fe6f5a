"""A short torture run passes, and one with parts of the product broken does not."""

import pytest

from tests.torture.sabotage import SABOTAGES
from tests.torture.soak import ALLOWANCES

# These leave every job able to finish, so one run serves them all. `make sabotage` has each alone.
TOGETHER = (
    "commit counters cancel timeout replace unique-for retention async-slots child-kill "
    "spawn gather suspend messages sequence pause resume update"
)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("options", ["--kills 20 --jobs 1500", "--kills 10 --jobs 800 --take-over"])
def test_every_property_holds_under_every_kind_of_fault(torture, options):
    assert torture(f"{options} --stall 2.5") == (0, set())


@pytest.mark.only("sqlite")
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("parts", "options"),
    [
        ("theft", "--parents 0"),
        ("token", "--parents 0 --take-over"),
        ("recovery", "--parents 0 --patience 1"),
        pytest.param(TOGETHER, "--parents 1 --linger 3", id="many"),
    ],
)
def test_the_checker_catches_broken_parts(torture, parts, options):
    code, broken = torture(f"--kills 0 --jobs 1 --stall 1 --sabotage {parts} {options}")
    assert code == 1
    assert broken >= {SABOTAGES[part].breaks for part in parts.split()}
    assert "no process meets an unexpected error" not in broken


@pytest.mark.parametrize("measure", ALLOWANCES)
def test_the_soak_tells_steady_growth_from_a_plateau(measure):
    assert ALLOWANCES[measure].covers([min(second, 20) for second in range(90)])
    assert not ALLOWANCES[measure].covers(list(range(90)))
