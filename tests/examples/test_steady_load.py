import re
from pathlib import Path

from litequeue import LiteQueue
from tests import warm

EXAMPLE = Path(__file__).parents[2] / "examples" / "steady_load.py"


def test_it_ends_by_itself_and_leaves_something_to_look_at(tmp_path):
    output = warm.output(EXAMPLE, "--seconds", "1", cwd=tmp_path)
    orders = int(re.search(r"Placed (\d+) orders", output)[1])
    with LiteQueue(tmp_path / "shop.db") as lq:
        assert lq.stats(queue="emails").total_enqueued == orders > 0
        assert {"emails", "images", "webhooks"} <= {queue.name for queue in lq.queues()}
        assert lq.stats().running == 0
