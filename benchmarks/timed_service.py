"""`gridmedian run`, stopped once it has committed a given number of tuples, reporting as the peers do.

    python -m benchmarks.timed_service TUPLES durable|volatile FLAGS...

`volatile` shows what durability costs: it gathers no state, and produces results outside any transaction.
"""

import os
import signal
import sys
import time

from benchmarks.peers.script import report
from gridmedian.cli.main import start as start_command
from gridmedian.kafka.clients import Clients
from gridmedian.monitoring.metrics import Metrics
from gridmedian.service.shard import Shard
from gridmedian.stream.ledger import Ledger
from gridmedian.stream.pipeline import Pipeline


class WithoutTransactions:
    def __init__(self, producer):
        self._producer, self.produce = producer, producer.produce

    def __getattr__(self, name):
        return (lambda *_: None) if "transaction" in name else getattr(self._producer, name)


def make_volatile():
    producer = Clients.producer
    Clients.producer = lambda clients, **_: WithoutTransactions(producer(clients))
    Pipeline.changes, Ledger.write = lambda _: {}, lambda *_: []


def time_until(total):
    """As with the peers, the clock starts once the first batch is in, and that batch is not counted."""
    observe, step, seen, start = Metrics.observe, Shard.step, [0], []

    def count(metrics, shard, out, seconds):
        observe(metrics, shard, out, seconds)
        seen[0] += out.accepted + len(out.rejects)

    def timed_step(shard, timeout):
        had_messages = step(shard, timeout)
        if seen[0] and not start:
            start.extend((seen[0], time.perf_counter(), time.process_time()))
        if seen[0] >= total:
            shard.commit()
            tuples, seconds, cpu = seen[0] - start[0], time.perf_counter() - start[1], time.process_time() - start[2]
            report(tuples, seconds, cpu_seconds=cpu)
            Shard.step = lambda *_: False
            os.kill(os.getpid(), signal.SIGTERM)
        return had_messages

    Metrics.observe, Shard.step = count, timed_step


if __name__ == "__main__":
    time_until(int(sys.argv[1]))
    if sys.argv[2] == "volatile":
        make_volatile()
    sys.argv[1:3] = ["run"]
    start_command()
