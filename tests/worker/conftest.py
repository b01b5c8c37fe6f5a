import threading

import pytest


@pytest.fixture
def release(make_lq):
    """An event for handlers to wait on. It is set before the queues close, even after a failure."""
    event = threading.Event()
    yield event
    event.set()
