"""Shards that merge their panes, in any order of events and with crashes, against plain counting."""

from collections import Counter, deque

import msgspec
import numpy as np
import pytest

from gridmedian.batch import Batch
from gridmedian.service.context import service_job
from gridmedian.settings import Settings
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.output import NO_LIMIT
from gridmedian.stream.parts import Parts, encode_part, unpack_array
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.relay import Dispatch, Relay, Seat
from tests.service.streams import MINUTE, START, blobs, published_counts, window_counts

NAMES, KEYS = ("x", "y"), ["a", "b", "c", "d", "e"]
HOUR, DAY = 60 * MINUTE, 1440 * MINUTE


class Shards:
    """Each reads one partition. A queue stands in for each partition of the panes topic."""

    def __init__(self, count, **settings):
        self.job = service_job(Settings(features="x,y", k=3, key="key", time="time", **settings))
        self.seats = [Seat(shard, count, count) for shard in range(count)]
        self.owned = [Pipeline(self.job, NAMES) for _ in self.seats]
        self.relays = [Relay(self.job, own, seat, Parts({})) for own, seat in zip(self.owned, self.seats, strict=True)]
        self.queues, self.stored = [deque() for _ in self.seats], [{} for _ in self.seats]
        self.results, self.rejected, self.turned_away = [], Counter(), Counter()

    def _note(self, outputs):
        for out in outputs:
            self.results += [result.to_record() for result in out.results["kmedian"]]
            self.rejected.update(reject.reason for reject in out.rejects)
            for pooled in out.turned_away:
                self.turned_away[pooled.reason] += pooled.tuples

    def read(self, shard, times, keys=None, points=None):
        times, rows = np.asarray(times), np.arange(len(times))
        columns = {"time": times, "arrival": times, "partition": np.full(len(times), shard)}
        keys = np.zeros_like(rows) if keys is None else keys
        batch = Batch(NAMES, blobs(len(times)) if points is None else points, rows, key=keys, keys=KEYS, **columns)
        self._note(self.relays[shard].process(batch, NO_LIMIT._replace(tuples=1000)))

    def commit(self, shard, then_crash=False):
        for queue, dispatch in zip(self.queues, self.relays[shard].dispatches(), strict=False):
            queue.append((shard, encode_part(dispatch)))
        self.stored[shard] |= {name: part and encode_part(part) for name, part in self.relays[shard].changes().items()}
        if then_crash:
            parts = Parts({name: part for name, part in self.stored[shard].items() if part})
            self.owned[shard] = Pipeline.restore(self.job, parts, is_stored=True)
            self.relays[shard] = Relay(self.job, self.owned[shard], self.seats[shard], parts)

    def receive(self, shard):
        if self.queues[shard]:
            sender, encoded = self.queues[shard].popleft()
            dispatch = msgspec.msgpack.decode(encoded, type=Dispatch, ext_hook=unpack_array)
            self._note(self.relays[shard].receive(sender, dispatch, NO_LIMIT))
            self._note(self.relays[shard].settle(Silence.NONE))

    def calm_down(self):
        while True:
            for shard in range(len(self.seats)):
                self.commit(shard)
            if not any(self.queues):
                return
            for shard, queue in enumerate(self.queues):
                while queue:
                    self.receive(shard)

    def close_all(self, time):
        for shard, relay in enumerate(self.relays):
            self.read(shard, [time] * 10)
            self._note(relay.settle(Silence.END))
        self.calm_down()


@pytest.mark.parametrize("seed", range(8))
def test_each_window_comes_once_with_its_count_and_true_bounds(seed):
    rng, n = np.random.default_rng(seed), 20_000
    steps = [2, 40][seed % 2]  # The longer has blocks of panes.
    shards = Shards(3, window=f"{steps}m", step="1m", grace="10s", max_cells=64, scale="none", strays=0)
    points, keys = blobs(n, seed), rng.choice(5, n, p=[0.8, 0.05, 0.05, 0.05, 0.05])
    times, homes = START + 150 * np.arange(n) + rng.integers(5000, size=n), rng.integers(3, size=n)
    unread = [np.flatnonzero(homes == shard) for shard in range(3)]
    while any(map(len, unread)):
        shard, action = int(rng.integers(3)), rng.choice(["read", "receive", "receive", "commit"])
        if action == "read" and len(unread[shard]):
            rows, unread[shard] = np.split(unread[shard], [rng.choice([3, 100, 1500])])
            shards.read(shard, times[rows], keys[rows], points[rows])
        elif action == "receive":
            shards.receive(shard)
        elif action == "commit":
            shards.commit(shard, then_crash=rng.random() < 0.3)
    shards.close_all(START + DAY)
    assert not shards.rejected and not shards.turned_away
    assert published_counts(shards.results) == window_counts(np.array(KEYS)[keys], times, steps * MINUTE, MINUTE)
    for result in [result for result in shards.results if result["count"]][::7]:
        inside = (
            (result["window_start"] <= times) & (times < result["window_end"]) & (keys == KEYS.index(result["key"]))
        )
        centers = np.array([list(center["position"].values()) for center in result["centers"]])
        cost = np.linalg.norm(points[inside, None] - centers, axis=2).min(axis=1).mean()
        assert result["optimum_lower"] <= cost + 1e-9 and cost <= result["cost_upper"] + 1e-9


def minutes(first, last):
    return np.arange(START + first * MINUTE, START + last * MINUTE, 500)


def test_a_slow_shard_holds_windows_open_for_all_and_those_ahead_wait_for_it():
    shards = Shards(2, window="1m", grace="10s", max_memory=1)
    shards.read(1, minutes(0, 1))
    shards.read(0, minutes(0, 60))
    shards.calm_down()
    assert not shards.results and [relay.must_wait() for relay in shards.relays] == [True, False]
    shards.read(0, [START + 5])
    shards.read(1, minutes(1, 61))
    shards.calm_down()
    assert [result["count"] for result in shards.results] == [241] + [240] * 58
    assert not shards.relays[0].must_wait()


def test_the_others_wait_for_a_shard_that_has_stopped_while_it_was_idle():
    shards = Shards(2, window="1m", grace="10s", max_memory=1)
    shards.read(0, minutes(0, 1))
    shards.relays[1].set_partitions({1: False})
    shards.calm_down()
    shards.read(0, minutes(1, 90))
    shards.commit(0)
    assert shards.relays[0].must_wait()
    shards.calm_down()
    assert not shards.relays[0].must_wait() and len(shards.results) == 89


def test_a_shard_that_read_its_backlog_first_is_followed_once_the_other_is_idle():
    shards = Shards(2, window="1m", grace="10s")
    shards.read(0, minutes(0, 30))
    shards.calm_down()
    shards.read(1, minutes(0, 10))
    shards.calm_down()
    shards.relays[1].set_partitions({1: False})
    shards.calm_down()
    assert [result["count"] for result in shards.results] == [240] * 10 + [120] * 19


def test_one_shard_that_follows_a_wrong_jump_loses_nothing():
    shards = Shards(2, window="1m", grace="10s")
    for shard in range(2):
        shards.read(shard, minutes(0, 3))
    shards.read(0, START + 300 * DAY + np.arange(2000))
    shards.calm_down()
    for shard in range(2):
        shards.read(shard, minutes(3, 9))
    shards.calm_down()
    assert not shards.rejected and [result["count"] for result in shards.results] == [240] * 8


def test_if_all_follow_a_wrong_jump_they_come_back_and_every_tuple_is_accounted_for():
    shards = Shards(2, window="1m", grace="10s")
    for times in (minutes(0, 3), START + 300 * DAY + np.arange(2000), *np.split(minutes(3, 9), 36)):
        for shard in range(2):
            shards.read(shard, times)
        shards.calm_down()
    assert [result["count"] for result in shards.results[-4:]] == [240] * 4 and shards.turned_away["late"] > 0
    shards.close_all(START + 301 * DAY)
    counted = sum(published_counts(shards.results).values())
    assert counted + shards.rejected.total() + shards.turned_away.total() == 2 * (9 * 120 + 2000)


def test_a_key_that_its_owner_has_no_room_for_is_turned_away_with_its_count():
    shards = Shards(1, window="1m", max_keys=2)
    shards.read(0, minutes(0, 1), np.arange(120) % 3)
    shards.calm_down()
    assert shards.turned_away == {"key_limit": 40}
