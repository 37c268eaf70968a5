"""A fleet of devices with faulty clocks and links, and the pipeline driven over it as a shard would, with no broker."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gridmedian.batch import Batch
from gridmedian.job import Job
from gridmedian.kmedian.settings import KMedianParameters
from gridmedian.service.idleness import Idleness
from gridmedian.stream.clock.state import Silence
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.output import NO_LIMIT
from gridmedian.stream.pipeline import Pipeline
from gridmedian.stream.settings import StreamParameters

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
YEAR = 365 * 24 * HOUR
NOW = 1_800_000_000_000
"""When every fleet starts. A whole hour."""
IN_2014 = 1_396_310_400_000
_REPLAY_SPEED = 30


class Fleet:
    """Readings in columns. `true` is when one was taken, `time` what its device says, `sent` when it arrives."""

    def __init__(self, minutes=40, devices=20, period=SECOND):
        ticks = np.arange(0, minutes * MINUTE, period)
        self.devices, self.end = devices, minutes * MINUTE
        self.device = np.tile(np.arange(devices), len(ticks))
        self.true = ticks.repeat(devices) + self.device * period // devices
        self.time, self.sent = self.true.copy(), self.true + 50

    @property
    def is_good(self):
        return self.time == self.true

    def flush(self, at, count, ahead, device=0, apart=SECOND):
        """A device sends many wrongly dated readings at once."""
        self.device = np.append(self.device, np.full(count, device))
        self.true, self.sent = np.append(self.true, np.full(count, at)), np.append(self.sent, np.full(count, at))
        self.time = np.append(self.time, at + ahead + apart * np.arange(count))
        return self

    def skew(self, device, by, start=0, stop=YEAR):
        self.time[(self.device == device) & (self.true >= start) & (self.true < stop)] += by
        return self

    def pause(self, start, length, but=None):
        """No readings are taken."""
        kept = (self.true < start) | (self.true >= start + length) | (self.device == but)
        self.device, self.true, self.time, self.sent = (c[kept] for c in (self.device, self.true, self.time, self.sent))
        return self

    def outage(self, start, length, draining, speed=10):
        """The first `draining` devices keep their readings, and then send them in order. The others lose theirs."""
        back = start + length
        during = (self.true >= start) & (self.true < back) & (self.device >= draining)
        self.device, self.true, self.time, self.sent = (
            c[~during] for c in (self.device, self.true, self.time, self.sent)
        )
        drains = (self.device < draining) & (self.true >= start)
        self.sent[drains] = np.maximum(self.sent, back + (self.true - start) // speed)[drains]
        return self

    def upload_every(self, interval):
        """The devices take turns."""
        turn = self.device * interval // self.devices
        self.sent = np.maximum(self.sent, -((turn - self.true) // interval) * interval + turn)
        return self


@dataclass
class Outcome:
    fleet: Fleet
    base: int
    """The event time at which the fleet started."""
    window: int
    step: int
    keyed: bool
    rejects: list = field(default_factory=list)
    results: list = field(default_factory=list)
    doubts: list = field(default_factory=list)
    stragglers: int = 0
    delays: list = field(default_factory=list)
    """For each final result, when its window ended and how much later it came."""

    @property
    def is_rejected(self):
        return np.bincount([reject.origin for reject in self.rejects], minlength=len(self.fleet.true)) > 0

    @property
    def good_rejected(self):
        return int((self.is_rejected & self.fleet.is_good).sum())

    def is_accounted_for(self):
        """Every tuple is rejected once or in its windows, but for stragglers, and no window comes twice."""
        fleet, kept = self.fleet, ~self.is_rejected
        keys = fleet.device[kept] if self.keyed else np.zeros(kept.sum(), int)
        panes, counts = np.unique((fleet.time[kept] + self.base) // self.step * 1000 + keys, return_counts=True)
        expected = Counter()
        for pane, count in zip(panes.tolist(), counts.tolist(), strict=True):
            for back in range(self.window // self.step):
                expected[pane % 1000, (pane // 1000 - back) * self.step] += count
        found = {(int(result.key or 0), result.window_start): result for result in self.results}
        counts = Counter({place: result.count for place, result in found.items()})
        # Previews leave out sliding windows that add no pane, so those count only up to the last final one.
        last_final = max(
            start for (_, start), result in found.items() if result.final and start < self.base + fleet.end
        )
        due = {place for place in expected if self.window == self.step or place[1] <= last_final}
        missing = [expected[place] - counts[place] for place in due | found.keys()]
        return (
            len(self.rejects) == self.is_rejected.sum()
            and len(found) == len(self.results)
            and min(missing, default=0) >= 0
            and sum(missing) <= self.stragglers * (self.window // self.step - 1)
        )


def drive(
    fleet,
    mode="live",
    partition_of=None,
    keyed=False,
    step="5m",
    tick=5 * SECOND,
    limit=NO_LIMIT,
    restarts=(),
    **stream,
):
    """Windows are 5m. The modes are:

    live     the readings are read as they arrive
    backlog  they are read a week later, with their Kafka timestamps
    replay   a recording of 2014 is sent quickly
    local    as live, but every device writes plain local time, 8 hours ahead
    """
    job = Job(StreamParameters(**stream), KMedianParameters(k=1, window="5m", step=step))
    base = {"replay": IN_2014, "local": NOW + 8 * HOUR}.get(mode, NOW)
    outcome = Outcome(fleet, base, *job.time_windows, keyed)
    partition = np.zeros(len(fleet.true), int) if partition_of is None else np.array(partition_of)[fleet.device]
    arrival = NOW + fleet.sent // (_REPLAY_SPEED if mode == "replay" else 1)
    everything = Batch(("x",), np.ones((len(arrival), 1)), np.arange(len(arrival)), time=base + fleet.time)
    everything.partition, everything.arrival = partition, arrival
    if keyed:
        everything.key, everything.keys = fleet.device, list(map(str, range(fleet.devices)))
    order = np.argsort(fleet.sent, kind="stable")
    everything, sent = everything.take(order), fleet.sent[order]
    shard = _Shard(job, sorted(set(partition.tolist())), outcome, limit)
    ticks = np.arange(tick, sent[-1] + 2 * tick, tick)
    cuts = [0, *sent.searchsorted(ticks).tolist()]
    for number, moment in enumerate(ticks.tolist()):
        shard.moment = moment
        shard.wall = NOW + {"replay": moment // _REPLAY_SPEED, "backlog": 7 * 24 * HOUR + number}.get(mode, moment)
        shard.take(everything.take(slice(cuts[number], cuts[number + 1])), is_restarting=number in restarts)
    shard.collect(shard.pipeline.settle(Silence.END))
    shard.collect(shard.pipeline.preview())
    return outcome


class _Shard:
    def __init__(self, job, partitions, outcome, limit):
        self.moment, self.wall, self._silences = 0, NOW, {}
        self.pipeline = Pipeline(job, ("x",), lambda: self.wall)
        self._job, self._outcome, self._limit, self._offsets = job, outcome, limit, dict.fromkeys(partitions, 0)
        self._idleness, self._heard_at, self._active = None, NOW, None

    def take(self, batch, is_restarting):
        if self._idleness is None:
            self._idleness = Idleness(self._offsets, 30, self.wall / 1000, lambda _: self._offsets)
        self._watch(set(batch.partition.tolist()))
        if len(batch):
            self._heard_at, self._silences = self.wall, {Silence.PAUSE: 5 * SECOND, Silence.LONG: 30 * SECOND}
            outputs = self.pipeline.process(batch, self._limit)
            if is_restarting:
                [first] = self.collect([next(outputs)])
                self._restart()
                rest = first.remaining
                outputs = self.pipeline.process(rest, self._limit) if rest else self.pipeline.settle(Silence.NONE)
            self.collect(outputs)
            self._watch(set())
        for silence, after in list(self._silences.items()):
            if self.wall - self._heard_at >= after:
                del self._silences[silence]
                self.collect(self.pipeline.settle(silence, self._limit))

    def _watch(self, waiting):
        active = self._idleness.active(self.pipeline.take_heard_partitions(), waiting, self._offsets, self.wall / 1000)
        if active != self._active:
            self._active = active
            self.pipeline.set_partitions(active)
            self.collect(self.pipeline.settle(Silence.NONE, self._limit))

    def _restart(self):
        ledger = Ledger()
        records = dict([*ledger.write(self.pipeline.parts()), ledger.manifest()])
        self.pipeline = Pipeline.restore(self._job, Ledger().read(records), lambda: self.wall)

    def collect(self, outputs):
        outcome, outputs = self._outcome, list(outputs)
        for out in outputs:
            outcome.rejects += out.rejects
            outcome.doubts += out.doubts
            outcome.stragglers += out.stragglers
            outcome.results += out.results["kmedian"]
            ends = [result.window_end - outcome.base for result in out.results["kmedian"] if result.final]
            outcome.delays += [(end, self.moment - end) for end in ends]
        return outputs


def scenario(seed):
    """Twenty minutes of faults after a calm start, then calm again. Returns the outcome, and which promises hold."""
    random = np.random.default_rng(seed)
    devices, period = int(random.choice([5, 8, 20])), int(random.choice([1, 2, 10])) * SECOND
    fleet = Fleet(minutes=120, devices=devices, period=period * 2)
    mode = random.choice(["live", "live", "backlog", "replay", "local"])
    partitions = int(random.choice([1, 2, 4]))
    partition_of = random.integers(partitions, size=devices)
    if random.random() < 0.3:
        partition_of[0] = partitions  # The faulty device is alone.
    faults = random.choice(
        ["flush", "skew", "behind", "outage", "pause", "uploads"], random.integers(1, 4), replace=False
    ).tolist()
    for fault in sorted(faults, key=["pause", "outage", "uploads", "skew", "behind", "flush"].index):
        at, ahead = int(random.integers(MINUTE, 20 * MINUTE)), int(random.choice([20 * MINUTE, 3 * HOUR, YEAR]))
        if fault == "flush":
            count, apart = int(random.choice([4, 510, 5000])), int(random.choice([1, 50]))
            fleet.flush(at, count, ahead, apart=apart)
        elif fault == "skew":
            fleet.skew(0, ahead, at, at + int(random.choice([MINUTE, 10 * MINUTE, YEAR])))
        elif fault == "behind":
            # Without arrival as a witness, a partition that it leads from the start is a backlog, and is waited for.
            start = int(random.choice([0, at]))
            leads = start == 0 and mode in ("replay", "local") and (partition_of == partition_of[1]).sum() <= 3
            fleet.skew(1, -3 * HOUR, start, 30 * MINUTE if leads else YEAR)
        elif fault == "outage":
            fleet.outage(at, int(random.choice([2, 20])) * MINUTE, draining=int(random.integers(devices + 1)))
        elif fault == "pause":
            fleet.pause(at, int(random.choice([50 * SECOND, 8 * MINUTE])), but=random.choice([0, None]))
        else:
            fleet.upload_every(int(random.choice([2, 10])) * MINUTE)
    options = {"keyed": random.random() < 0.5, "step": random.choice(["5m", "5m", "150s"])}
    limit = NO_LIMIT._replace(results=int(random.choice([1, 1000])), tuples=int(random.choice([300, 10**6])))
    restarts = set(random.integers(400, size=5).tolist())
    outcome = drive(fleet, mode, partition_of, tick=15 * SECOND, limit=limit, restarts=restarts, **options)
    is_live = fleet.is_good & (fleet.sent - fleet.true <= 30 * SECOND)
    calm = fleet.is_good & (fleet.true >= 75 * MINUTE)
    finals = [end for end, _ in outcome.delays if end <= fleet.end]
    outcome.about = f"{mode}, {devices} devices every {2 * period // SECOND}s on {partition_of}, {faults}, {options}"
    return outcome, {
        "every tuple is in its windows or rejected once": outcome.is_accounted_for(),
        "no good live tuple within the grace is rejected": mode not in ("live", "backlog")
        or not outcome.is_rejected[is_live].any(),
        "no good tuple is rejected once the faults are over": not outcome.is_rejected[calm].any(),
        "results go on": max(finals, default=0) >= fleet.end - 40 * MINUTE,
    }
