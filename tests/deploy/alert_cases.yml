# Each case's series, a sample a minute, and the alerts that are firing after 30 minutes. No others may be.
# A series is of job "gridmedian" and instance "a" unless it says otherwise, and replaces the healthy one.
healthy:
  up: 1x30
  up{instance="b"}: 1x30
  gridmedian_shards: 1x30
  gridmedian_shards{instance="b"}: 1x30
  gridmedian_shards_owned: 1x30
  gridmedian_shards_owned{instance="b"}: 0x30
  gridmedian_broker_up: 1x30
  gridmedian_heartbeat_timestamp_seconds: 0+60x30
  gridmedian_lag_messages{shard="0"}: 500x30
  gridmedian_stalled_seconds{shard="0"}: 1x30
  gridmedian_messages_total: 0+6000x30
  gridmedian_tuples_total: 0+6000x30
  gridmedian_rejects_total{reason="late"}: 0+30x30
  gridmedian_rejects_total{reason="bad_value"}: 0x30
  gridmedian_recoveries_total: 0x20 2x10
  gridmedian_gaps_total: 0x30
  gridmedian_keys{shard="0"}: 89x30
  gridmedian_keys_limit: 100x30
  gridmedian_state_bytes{shard="0"}: 790x30
  gridmedian_state_limit_bytes: 1000x30
  gridmedian_subspace_budget_reached: 0x30

cases:
  healthy: {}
  a quiet topic:
    series:
      gridmedian_lag_messages{shard="0"}: 0x30
      gridmedian_messages_total: 9x30
      gridmedian_tuples_total: 9x30
      gridmedian_rejects_total{reason="late"}: 0x30
  one replica down:
    series: {'up{instance="b"}': 0x30}
  every replica down:
    series: {up: 0x30, 'up{instance="b"}': 0x30}
    firing: {GridmedianDown: {}}
  no target left:
    series: {up: 1x10 stale, 'up{instance="b"}': 1x10 stale}
    firing: {GridmedianDown: {job: null}}
  a takeover:
    series: {gridmedian_shards_owned: 1x28 0 0}
  no owner:
    series: {gridmedian_shards_owned: 1x20 0x10}
    firing: {GridmedianNoOwner: {}}
  input waits and nothing is committed:
    series: {'gridmedian_stalled_seconds{shard="0"}': 1x20 60+60x10}
    firing: {GridmedianStalled: {instance: a}}
  a hung loop, whose lag is stuck at zero:
    series: {gridmedian_heartbeat_timestamp_seconds: 60x30, 'gridmedian_lag_messages{shard="0"}': 0x30}
    firing: {GridmedianStalled: {instance: a}}
  no broker:
    series: {gridmedian_broker_up: 1x20 0x10}
    firing: {GridmedianKafkaUnreachable: {instance: a}}
  a deleted topic:
    series: {'gridmedian_topic_missing{topic="centers"}': 1x30}
    firing: {GridmedianTopicMissing: {topic: centers}}
  a gap before the first scrape:
    series: {gridmedian_gaps_total: 1x30}
    firing: {GridmedianInputLost: {instance: a}}
  a burst:
    series: {'gridmedian_lag_messages{shard="0"}': 500x24 90000x6}
  a lasting backlog:
    series: {'gridmedian_lag_messages{shard="0"}': 7000x30}
    firing: {GridmedianLagging: {}}
  2% are late:
    series: {'gridmedian_rejects_total{reason="late"}': 0+120x30}
    firing: {GridmedianRejecting: {reason: late}}
  all are rejected:
    series:
      gridmedian_tuples_total: 0x30
      gridmedian_rejects_total{reason="late"}: 0x30
      gridmedian_rejects_total{reason="bad_value"}: 0+6000x30
    firing: {GridmedianRejecting: {reason: bad_value}}
  a fault a minute:
    series: {gridmedian_recoveries_total: 0+1x30}
    firing: {GridmedianRecovering: {instance: a}}
  near the limits:
    series:
      gridmedian_keys{shard="0"}: 91x30
      gridmedian_state_bytes{shard="0"}: 910x30
      gridmedian_subspace_budget_reached: 1x30
    firing:
      GridmedianNearKeyLimit: {instance: a, shard: "0"}
      GridmedianNearMemoryLimit: {instance: a, shard: "0"}
      GridmedianSubspaceTreeFull: {}
