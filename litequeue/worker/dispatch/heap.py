"""Merges the lanes that a worker serves into one order."""

import heapq
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from litequeue.model.jobs import Claim
from litequeue.model.options import Lane
from litequeue.store.claim import Head, LaneReader

_LARGEST_READ = 512
# A walk that has read this many lanes one by one reads the next ones together.
_FEW_LANES = 4
# To read one lane's jobs takes about as long as to read this many lanes' heads.
_HEADS_PER_READ = 20

#: The lanes of one task that have a `limit_key`, or those that have none. They share a pool,
#: and those without a key share the task's limits, so they are open or closed together.
Group = tuple[str, int]
#: A job's rank, when its namespace was last served, its due time, its id, and its lane's id.
Key = tuple[int, int, int, int, int]
#: For `fair=True`: a number for each namespace, which is higher the later it last got a job. One
#: that is missing goes first.
Served = dict[str, int]


@dataclass(frozen=True, slots=True)
class Heads:
    """For each lane, a sort key that none of its ready jobs comes before.

    Jobs that leave a lane never make that untrue, so it serves from turn to turn. A lane's key is
    read again after anything that may have added a job to it.
    """

    #: Each list is a heap. None is changed once it is here.
    by_group: Mapping[Group, list[Key]]
    lanes: Mapping[int, Lane]
    #: The lanes that the last walk has read.
    walked: frozenset[int] = frozenset()

    @classmethod
    def of(cls, found: Iterable[tuple[Head, Lane]], served: Served | None = None) -> "Heads":
        by_group: dict[Group, list[Key]] = {}
        lanes = {}
        for (rank, due_at, job_id, lane_id), lane in found:
            served_at = served.get(lane.namespace, 0) if served else 0
            key = (rank, served_at, due_at, job_id, lane_id)
            by_group.setdefault((lane.task, lane.keyed), []).append(key)
            lanes[lane_id] = lane
        for heap in by_group.values():
            heap.sort()
        return cls(by_group, lanes)

    def updated(self, lane_ids: Collection[int], fresh: "Heads") -> "Heads":
        """With the keys of `fresh` in place of any that these lanes have."""
        if not lane_ids:
            return self
        by_group = dict(fresh.by_group)
        for group, heap in self.by_group.items():
            if kept := [key for key in heap if key[4] not in lane_ids]:
                by_group[group] = kept = kept + by_group.get(group, [])
                heapq.heapify(kept)
        return Heads(by_group, {**self.lanes, **fresh.lanes})

    def contested(self) -> set[int]:
        """The lanes whose keys concurrent workers are likely to have spoiled.

        The last walk may have passed over jobs that they had locked, and then did not take. And
        they take the best jobs, as we do.
        """
        best = (key[4] for heap in self.by_group.values() for key in heap[:_HEADS_PER_READ])
        return {*self.walked, *best}

    def trim(self, served: Served) -> Served:
        """Forgets the namespaces that would go before all of these lanes anyway."""
        oldest = min((served.get(lane.namespace, 0) for lane in self.lanes.values()), default=None)
        return {name: n for name, n in served.items() if oldest is not None and n >= oldest}


class Walk:
    """One turn's pass over the ready jobs, best first. It leaves the `Heads` it was given alone.

    Asking for the next job counts the last as taken, unless one of the `close` calls came between.
    """

    def __init__(
        self,
        heads: Heads,
        reader: LaneReader,
        wanted: Callable[[Lane], int],
        served: Served | None = None,
        *,
        lagging: bool = False,
    ) -> None:
        """`wanted` guesses how many more jobs of a lane's task will be taken. 0 closes it.

        With `served`, which it keeps up to date, namespaces take turns within a priority.
        With `lagging`, others may have taken any number of jobs since the heads were read.
        """
        self._misses_left = 10 + len(heads.lanes) // _HEADS_PER_READ if lagging else math.inf
        self._served = served
        self._before, self._reader, self._wanted = heads, reader, wanted
        self._changed: dict[Group, list[Key]] = {}
        self._closing_lane = self._closing_group = False
        self._intact = True

    def close_group(self) -> None:
        """Leaves the last job where it is, and steps over the rest of its group."""
        self._closing_group = True

    def close_lane(self) -> None:
        """Leaves the last job where it is, and steps over the rest of its lane."""
        self._closing_lane, self._intact = True, False

    def pass_over(self) -> None:
        """Leaves the last job where it is, and goes on behind it."""
        self._intact = False

    @property
    def gave_up(self) -> bool:
        """Whether it ended early, as so many keys were out of date that new heads cost less."""
        return self._misses_left < 0

    def heads_after(self) -> Heads | None:
        """What the next turn can start from. None if a job was left that no key stands for."""
        if not self._intact or self.gave_up:
            return None
        merged = {**self._before.by_group, **self._changed}
        left = {group: heap for group, heap in merged.items() if heap}
        return Heads(left, self._before.lanes, self._reader.lanes_read)

    def __iter__(self) -> Iterator[Claim]:
        """Merges on two levels: each group has a heap of its lanes, and `tops` is a heap of groups.

        Each pass takes the lane with the best key. If a job of it has been read, it yields that.
        If not, it reads some and yields nothing yet, as a key from `Heads` may be better than the
        lane's real first job. Either way, it then files the lane under its next job's key.
        """
        # A group's heap is copied into `changed` before its first change.
        lanes, changed = self._before.lanes, self._changed
        tops = sorted((heap[0], group) for group, heap in self._before.by_group.items())
        # By lane, the jobs that have been read and not yet yielded, with the best last.
        fetched: dict[int, list[Claim]] = {}
        served = self._served
        ticks = max(served.values(), default=0) if served else 0
        while tops and not self.gave_up:
            key, group = tops[0]
            served_at, lane_id = key[1], key[4]
            if served is not None and served_at < (last := served.get(lanes[lane_id].namespace, 0)):
                # Its namespace has had a job since this key was made, so the lane moves back.
                if group not in changed:
                    changed[group] = self._before.by_group[group].copy()
                heapq.heapreplace(changed[group], (key[0], last, *key[2:]))
                heapq.heapreplace(tops, (changed[group][0], group))
                continue
            if jobs := fetched.get(lane_id):
                yield jobs.pop()
                if served is None and len(tops) == 1 and len(changed[group]) == 1:
                    # A short way for the only open lane, which has nothing to be merged with. If
                    # the caller stops here, its key is left too early, which `Heads` allows.
                    while jobs and not (self._closing_group or self._closing_lane):
                        yield jobs.pop()
                if served is not None and not (self._closing_group or self._closing_lane):
                    served[lanes[lane_id].namespace] = ticks = ticks + 1
            elif (wanted := self._wanted(lanes[lane_id])) > 0:
                if group not in changed:
                    changed[group] = self._before.by_group[group].copy()
                # Its part of the wanted jobs, if this group's lanes and the other groups all vie.
                share = wanted // (len(tops) + len(changed[group]) - 1) + 1
                if lane_id not in fetched and len(fetched) >= _FEW_LANES:
                    self._read_next_lanes(changed[group], fetched, wanted, share)
                if not (jobs := fetched.get(lane_id)):
                    found = self._reader.read(lane_id, lanes[lane_id], share, _LARGEST_READ)
                    if lane_id not in fetched and not (found and found[0].id == key[3]):
                        self._misses_left -= 1
                    jobs = fetched[lane_id] = found[::-1]
            else:
                self._closing_group = True
            # The caller may have asked for a close while we were at a `yield`.
            if self._closing_group:
                self._closing_group = False
                heapq.heappop(tops)
                continue
            heap = changed[group]
            if self._closing_lane or (not jobs and self._reader.is_at_end(lane_id)):
                self._closing_lane = False
                heapq.heappop(heap)
            elif jobs:
                job = jobs[-1]
                heapq.heapreplace(heap, (job.rank, served_at, job.due_at, job.id, lane_id))
            if heap:
                heapq.heapreplace(tops, (heap[0], group))
            else:
                heapq.heappop(tops)

    def _read_next_lanes(
        self, heap: list[Key], fetched: dict[int, list[Claim]], wanted: int, share: int
    ) -> None:
        """Reads a group's best lanes at once: at most three times as many as so far."""
        keys = [heapq.heappop(heap) for _ in range(min(3 * len(fetched), wanted, len(heap)))]
        for key in keys:
            heapq.heappush(heap, key)
        named = {key[4]: self._before.lanes[key[4]] for key in keys if key[4] not in fetched}
        # One more than its share, as the job behind those that are taken gives the lane's new key.
        for lane_id, found in self._reader.read_first(named, min(share + 1, _LARGEST_READ)).items():
            fetched[lane_id] = found[::-1]
