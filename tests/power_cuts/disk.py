"""Replays a trace, and writes out what a disk may hold if the power fails at some point of it.

What was synced is kept. Each other sector is kept or dropped at random, and so is each change to a
folder since its last sync.
"""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

SECTOR = 512
_HEAD = struct.Struct("4q")
CREATE, MKDIR, UNLINK, RENAME, WRITE, TRUNCATE, SYNC, MARK = b"CDURWTSM"


@dataclass(frozen=True)
class Event:
    kind: int
    inode: int
    offset: int
    data: bytes


def read_trace(path):
    raw, at, events = path.read_bytes(), 0, []
    while at < len(raw):
        kind, inode, offset, size = _HEAD.unpack_from(raw, at)
        at += _HEAD.size + size
        events.append(Event(kind, inode, offset, raw[at - size : at]))
    return events


def _always():
    return True


class File:
    def __init__(self):
        self.synced, self.pending = bytearray(), []

    def contents(self, lasts):
        data = self.synced.copy()
        for change in self.pending:
            if change.kind == TRUNCATE and lasts():
                data = data[: change.offset].ljust(change.offset, b"\0")
            start, end = change.offset, change.offset + len(change.data)
            while start < end:
                stop = min(end, start - start % SECTOR + SECTOR)
                if lasts():
                    data.extend(bytes(max(stop - len(data), 0)))
                    data[start:stop] = change.data[start - change.offset : stop - change.offset]
                start = stop
        return data


class Folder:
    """A change maps names to files, or to None for their removal. So a rename is atomic."""

    def __init__(self):
        self.synced, self.pending = {}, []

    def contents(self, lasts):
        names = self.synced.copy()
        for change in self.pending:
            if lasts():
                names |= change
        return {name: node for name, node in names.items() if node}


class Disk:
    def __init__(self, root):
        self._root = Folder()
        self._by_path, self._by_inode = {root: self._root}, {root.stat().st_ino: self._root}
        #: What the workload has been told so far.
        self.marks = []

    def apply(self, event):
        if event.kind == MARK:
            self.marks.append(json.loads(event.data))
        elif event.kind in (WRITE, TRUNCATE):
            self._by_inode[event.inode].pending.append(event)
        elif event.kind == SYNC:
            node = self._by_inode[event.inode]
            node.synced, node.pending = node.contents(_always), []
        else:
            self._change_names(event, *map(Path, event.data.decode().split("\n")))

    def _change_names(self, event, path, new_path=None):
        if event.kind in (CREATE, MKDIR):
            self._by_inode[event.inode] = node = File() if event.kind == CREATE else Folder()
            change = {path: node}
        elif event.kind == RENAME:
            assert new_path.parent == path.parent
            change = {path: None, new_path: self._by_path[path]}
        else:
            change = {path: None}
        self._by_path |= change
        self._by_path[path.parent].pending.append({each.name: change[each] for each in change})

    def write_image(self, place, random):
        """Without `random`, nothing is lost."""
        _write(self._root, place, random)


def _write(node, place, random):
    # The chance varies from file to file, as a disk may have got to all of one and none of another.
    chance = random and random.choice([0, 0, 0.5, 0.95, 1])
    contents = node.contents((lambda: random.random() < chance) if random else _always)
    if isinstance(node, File):
        place.write_bytes(contents)
        return
    place.mkdir()
    for name, child in contents.items():
        if name.endswith("-workers"):
            # Kept whole, or each image would wait a second for its dead workers to renew a lock.
            _write(child, place / name, None)
        elif not name.endswith("-shm"):  # It is written through memory, and SQLite rebuilds it.
            _write(child, place / name, random)
