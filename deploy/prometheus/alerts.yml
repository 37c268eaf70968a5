# One Prometheus job per gridmedian --name, with a job name that starts with "gridmedian".
groups:
  - name: gridmedian
    rules:
      - alert: GridmedianDown
        expr: max by (job) (up{job=~"gridmedian.*"}) == 0 or absent(up{job=~"gridmedian.*"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers Prometheus.
          action: Read the last line of a replica's log. If it is running, check --metrics-host.

      - alert: GridmedianNoOwner
        expr: max by (job) (gridmedian_shards) - sum by (job) (gridmedian_shards_owned) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shard has no owner, and publishes nothing.
          action: Look for "will open the shard again" in the logs, and check the group's coordinator.

      - alert: GridmedianStalled
        expr: |
          max by (job, instance) (gridmedian_stalled_seconds) > 60
          or on (job, instance) time() - gridmedian_heartbeat_timestamp_seconds > 600
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Input is waiting and nothing is committed, or the loop hangs.
          action: The log names a failing commit, an unreachable registry or unusable input. If it is silent, restart the replica.

      - alert: GridmedianKafkaUnreachable
        expr: gridmedian_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replica reaches no broker.
          action: Restore the brokers or the network. The service resumes by itself.

      - alert: GridmedianTopicMissing
        expr: max by (job, topic) (gridmedian_topic_missing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A topic of the service has been deleted, so it publishes nothing.
          action: Make the topic again. A restart makes the output topics.

      - alert: GridmedianInputLost
        expr: increase(gridmedian_gaps_total[1h]) > 0 or gridmedian_gaps_total > 0 unless gridmedian_gaps_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: Input expired unread or was cut back, and --accept-gap let it pass.
          action: Windows over the gap lack tuples. Raise the input topic's retention, and unset --accept-gap.

      - alert: GridmedianLagging
        expr: sum by (job) (gridmedian_lag_messages) / (sum by (job) (rate(gridmedian_messages_total[5m])) > 0) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The backlog has been over a minute of work for ten minutes.
          action: If clustering takes the time, lengthen --step or drop --certify. Otherwise batch tuples or --scale-out.

      - alert: GridmedianRejecting
        expr: |
          sum by (job, reason) (rate(gridmedian_rejects_total[5m]))
            / on (job) group_left ()
          (sum by (job) (rate(gridmedian_rejects_total[5m])) + sum by (job) (rate(gridmedian_tuples_total[5m])))
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the input is rejected for one reason.
          action: The dead letters' headers give each cause. Fix the producer or, for late and far_ahead, raise --grace or --max-ahead.

      - alert: GridmedianRecovering
        expr: increase(gridmedian_recoveries_total[15m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Faults keep making the replica restore its state.
          action: The log gives the cause. Repeated fencing means that transactions outlast transaction.timeout.ms.

      - alert: GridmedianNearKeyLimit
        expr: gridmedian_keys / on (job, instance) group_left gridmedian_keys_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A shard is past 90% of --max-keys, where new keys are rejected.
          action: Check that --key is not unique per event. Then raise --max-keys, or set --retire-after.

      - alert: GridmedianNearMemoryLimit
        expr: gridmedian_state_bytes / on (job, instance) group_left gridmedian_state_limit_bytes > 0.82
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A shard's models are at their coarsest and still growing. At 90% of --max-memory, new keys are rejected.
          action: Raise --max-memory with the container's limit, or lengthen --step.

      - alert: GridmedianSubspaceTreeFull
        expr: max by (job) (gridmedian_subspace_budget_reached) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A subspace tree is at its memory budget, so small clusters can be missed.
          action: Raise --tree-memory.
