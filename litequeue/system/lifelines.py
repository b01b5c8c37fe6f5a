"""The pipes whose end tells the watchdogs of `process_tree.py` that this process has died.

A forked copy of this process would keep the watchdogs waiting after our death, so it closes its
copies of the pipes. They are listed here because `process_tree.py` is imported late.
"""

import os

from litequeue.system.forks import ClosedInChild

pipes = ClosedInChild[int](os.close)
