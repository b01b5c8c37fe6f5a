"""Has pytest explain the assertions of this folder's helpers too."""

import pytest

pytest.register_assert_rewrite("tests.faults.tables", "tests.faults.tripwire")
