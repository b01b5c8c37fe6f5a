import subprocess
import sys
from pathlib import Path

from tests.release import surface


def test_the_public_names_and_signatures_are_the_pinned_ones():
    pinned = Path(surface.__file__).with_suffix(".txt").read_text().splitlines()
    assert list(surface.lines()) == pinned


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_loads_no_other_library():
    added = {name.partition(".")[0] for name in loaded_by("import litequeue") - loaded_by("")}
    assert added - sys.stdlib_module_names == {"litequeue"}
    assert "asyncio" not in added


def test_a_plain_queue_loads_nothing_of_the_other_features(tmp_path):
    loaded = loaded_by(f"import litequeue; litequeue.LiteQueue({str(tmp_path / 'jobs.db')!r})")
    assert "sqlalchemy" in loaded
    assert not loaded & {
        *("apscheduler", "click", "cronsim", "psycopg", "pydantic", "rich", "starlette"),
        *("sqlalchemy.orm", "sqlalchemy.dialects.postgresql", "tzlocal"),
    }
