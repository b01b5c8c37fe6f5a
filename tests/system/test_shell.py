import json
import subprocess
import sys

import pytest

from litequeue.system import machine

WORDS = ["jobs.db", "--queue", r"C:\Users\Ann O'Neil\jobs.db", "a&b|c>d", "(x);^y", "@all", "1,2"]


def test_this_systems_shell_passes_each_word_on_as_it_was():
    program = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]
    assert json.loads(subprocess.check_output(machine.join(program + WORDS), shell=True)) == WORDS


def test_on_windows_only_what_needs_them_gets_double_quotes():
    words = ["litequeue", "retry", "C:\\my app\\jobs.db", "--dead", "7", "app.send"]
    assert (
        machine.join_for_windows(words) == r'litequeue retry "C:\my app\jobs.db" --dead 7 app.send'
    )


@pytest.mark.parametrize("word", ["$(calc)", "%PATH%", '" & calc', "\u201d; calc", "`n", "a\\"])
def test_on_windows_a_word_that_either_shell_would_act_on_is_left_out(word):
    assert machine.join_for_windows(["--queue", word]) == "--queue NAME"
