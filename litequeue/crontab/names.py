"""The names under which a crontab's state is stored. Their recipes must never change."""

import hashlib
import os
import re
from pathlib import Path

from litequeue.api.crontab_runs import label_of


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def label(crontab: str) -> str:
    """Names a crontab by its path."""
    # Links are not followed: a deployment that points one at a new release keeps its history.
    path = os.path.abspath(crontab)
    return f"{re.sub('[^A-Za-z0-9_]+', '-', Path(path).name).strip('-')[:40]}-{digest(path)[:8]}"


def spare_name(task: str, name: str) -> str:
    """For an entry whose name another crontab, or an application, has in this database."""
    return f"{name[:180]}@{digest(label_of(task) or task, name)[:8]}"
