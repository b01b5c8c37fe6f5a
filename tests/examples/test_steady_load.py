import re
import subprocess
import sys
from pathlib import Path

from litequeue import LiteQueue

EXAMPLE = Path(__file__).parents[2] / "examples" / "steady_load.py"


def test_it_ends_by_itself_and_leaves_something_to_look_at(tmp_path):
    words = [sys.executable, EXAMPLE, "--seconds", "1"]
    output = subprocess.check_output(words, cwd=tmp_path, text=True)
    orders = int(re.search(r"Placed (\d+) orders", output)[1])
    with LiteQueue(tmp_path / "shop.db") as lq:
        assert lq.stats(queue="emails").total_enqueued == orders > 0
        assert {"emails", "images", "webhooks"} <= {queue.name for queue in lq.queues()}
        assert lq.stats().running == 0
