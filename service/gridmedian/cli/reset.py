"""`gridmedian reset`: starting over on purpose."""

import sys
import uuid
from argparse import Namespace

from gridmedian.cli.console import remark
from gridmedian.errors import GridmedianError, SettingsError
from gridmedian.kafka.clients import Clients
from gridmedian.kafka.cluster import Cluster
from gridmedian.service.allowance import Allowance
from gridmedian.service.context import STATE_TOPIC_CONFIG
from gridmedian.service.exchange import EXCHANGE, StoredExchange
from gridmedian.service.outbox import Outbox
from gridmedian.service.position import POSITION, Position
from gridmedian.settings import Settings
from gridmedian.stream.ledger import Ledger


def run(settings: Settings, arguments: Namespace) -> None:
    cluster = Cluster(Clients(settings))
    cluster.connect()
    shards = cluster.partition_count(settings.state)
    if not (shards or cluster.group_offsets(settings.events)):
        raise SettingsError(f"there is no state to erase: topic {settings.state} does not exist. Check --name")
    if members := cluster.member_count(settings.name):
        raise GridmedianError(f"{members} replica(s) of {settings.name} are running: stop them first")
    warning = f"This erases every window and center id of {settings.name}, and how far it has read"
    if not arguments.yes:
        if not sys.stdin.isatty():
            raise SettingsError(f"{warning}. Pass --yes to go on")
        if input(f"{warning}. Go on? [y/N] ").strip().lower() not in ("y", "yes"):
            raise GridmedianError("nothing was erased")
    wanted = (cluster.partition_count(settings.events) or shards or 1) if settings.scale_out else 1
    if settings.merge and 0 < shards < wanted:
        wanted = shards
    # Tombstones keep a topic that someone else made. Only a topic of the wrong size has to go.
    if shards and shards != wanted:
        cluster.delete(settings.state)
    cluster.ensure(settings.state, wanted, STATE_TOPIC_CONFIG, like=settings.events)
    if 0 < cluster.partition_count(settings.panes) < wanted:
        cluster.delete(settings.panes)
    exchange = StoredExchange(era=uuid.uuid4().hex)
    for shard in range(wanted):
        outbox, ledger = Outbox(cluster.clients, settings, shard, Allowance()), Ledger()
        stored = cluster.read_compacted(settings.state, shard, lambda: True)
        outbox.commit_in_pieces(((key, None) for key in stored), lambda: True)
        # An empty topic beside the group's offsets would look like a loss.
        blank = Position(settings={}, has_models=False, topic_id="", places={}, commits=0)
        outbox.commit([*ledger.write({EXCHANGE: exchange, POSITION: blank}), ledger.manifest()])
    remark(f"Erased the state of {settings.name}. Published results stay; the next run reads from --from.")
