import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "simplest.py"


def test_it_prints_the_result(tmp_path):
    assert subprocess.check_output([sys.executable, EXAMPLE], cwd=tmp_path, text=True) == "5\n"
