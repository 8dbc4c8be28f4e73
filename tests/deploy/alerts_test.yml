# For `promtool test rules`. Each case has a series that must fire beside a near one that must not.
rule_files: [../../dashboards/prometheus/alerts.yml]

tests:
  - name: a proxy is down for longer than a restart takes
    interval: 1m
    input_series:
      - {series: 'up{job="warmline", instance="gone"}', values: "1 0 0 0 0"}
      - {series: 'up{job="warmline", instance="restarted"}', values: "1 1 1 1 0"}
      - {series: 'up{job="other", instance="other"}', values: "0 0 0 0 0"}
    alert_rule_test:
      - alertname: WarmlineDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: warmline, instance: gone}
            exp_annotations: {summary: gone cannot be scraped.}

  - name: a lost worker is a warning, and the last one is critical instead
    interval: 1m
    input_series:
      - {series: 'warmline_worker_up{model="half", worker="a"}', values: "1x10"}
      - {series: 'warmline_worker_up{model="half", worker="b"}', values: "0x10"}
      - {series: 'warmline_worker_up{model="none", worker="c"}', values: "0x10"}
      - {series: 'warmline_model_state{model="broken", state="failed"}', values: "1x10"}
      - {series: 'warmline_model_state{model="resting", state="failed"}', values: "0x10"}
    alert_rule_test:
      - {alertname: WarmlineWorkerDown, eval_time: 4m}
      - alertname: WarmlineWorkerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: half, worker: b}
            exp_annotations: {summary: b is down.}
      - alertname: WarmlineModelDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, model: none}
            exp_annotations: {summary: No worker of none is up.}
          - exp_labels: {severity: critical, model: broken}
            exp_annotations: {summary: No worker of broken is up.}

  - name: three restarts are a loop, and two are not
    interval: 1m
    input_series:
      - {series: 'warmline_worker_restarts_total{worker="a"}', values: "0x15 1 2 3 3 3"}
      - {series: 'warmline_worker_restarts_total{worker="b"}', values: "0x15 1 2 2 2 2"}
    alert_rule_test:
      - alertname: WarmlineWorkerRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, worker: a}
            exp_annotations: {summary: a keeps restarting.}

  - name: failures count, and the mistakes of clients do not
    interval: 1m
    input_series:
      - {series: 'warmline_requests_total{model="a", status="200"}', values: "0+6x20"}
      - {series: 'warmline_requests_total{model="a", status="502"}', values: "0+1x20"}
      - {series: 'warmline_requests_total{model="a", status="429"}', values: "0+1x20"}
      - {series: 'warmline_requests_total{model="b", status="400"}', values: "0+50x20"}
      - {series: 'warmline_requests_total{model="b", status="499"}', values: "0+50x20"}
      - {series: 'warmline_requests_total{model="b", status="502"}', values: "0+1x20"}
    alert_rule_test:
      - alertname: WarmlineRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: a}
            exp_annotations: {summary: 25% of the requests for a fail.}

  - name: a tenant's refusals, which have no model, count against all requests
    interval: 1m
    input_series:
      - {series: 'warmline_requests_total{instance="few", model="a", status="200"}', values: "0+99x20"}
      - {series: 'warmline_requests_total{instance="few", status="429"}', values: "0+1x20"}
      - {series: 'warmline_requests_total{instance="many", model="a", status="200"}', values: "0+3x20"}
      - {series: 'warmline_requests_total{instance="many", status="429"}', values: "0+1x20"}
    alert_rule_test:
      - alertname: WarmlineRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: many}
            exp_annotations: {summary: 25% of the requests fail.}

  - name: a fifth of the turns wait long, against a twentieth
    interval: 1m
    input_series:
      - {series: 'warmline_queue_wait_seconds_bucket{model="a", le="25"}', values: "0+16x30"}
      - {series: 'warmline_queue_wait_seconds_bucket{model="a", le="60"}', values: "0+20x30"}
      - {series: 'warmline_queue_wait_seconds_bucket{model="a", le="+Inf"}', values: "0+20x30"}
      - {series: 'warmline_queue_wait_seconds_bucket{model="b", le="25"}', values: "0+19x30"}
      - {series: 'warmline_queue_wait_seconds_bucket{model="b", le="60"}', values: "0+20x30"}
      - {series: 'warmline_queue_wait_seconds_bucket{model="b", le="+Inf"}', values: "0+20x30"}
    alert_rule_test:
      - alertname: WarmlineQueueSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: a}
            exp_annotations: {summary: A tenth of the turns of a wait over 25 s for a slot.}

  - name: a reason must be common, and seen on more than a few turns
    interval: 1m
    input_series:
      - {series: 'warmline_turns_total{model="a", source="live"}', values: "0+10x45"}
      - {series: 'warmline_turns_total{model="a", source="cold"}', values: "0+10x45"}
      - {series: 'warmline_cache_misses_total{model="a", reason="system_changed"}', values: "0+10x45"}
      - {series: 'warmline_cache_misses_total{model="a", reason="regenerated"}', values: "0+1x45"}
      - {series: 'warmline_turns_total{model="quiet", source="cold"}', values: "0+0.1x45"}
      - {series: 'warmline_cache_misses_total{model="quiet", reason="evicted"}', values: "0+0.1x45"}
    alert_rule_test:
      - alertname: WarmlineCacheMissing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: a, reason: system_changed}
            exp_annotations: {summary: "50% of the turns of a miss: system_changed."}

  - name: engines fall well short of a sizeable prediction
    interval: 1m
    input_series:
      - {series: 'warmline_predicted_reuse_tokens_total{model="a"}', values: "0+10000x45"}
      - {series: 'warmline_reported_reuse_tokens_total{model="a"}', values: "0+5000x45"}
      - {series: 'warmline_predicted_reuse_tokens_total{model="close"}', values: "0+10000x45"}
      - {series: 'warmline_reported_reuse_tokens_total{model="close"}', values: "0+9000x45"}
      - {series: 'warmline_predicted_reuse_tokens_total{model="quiet"}', values: "0+100x45"}
      - {series: 'warmline_reported_reuse_tokens_total{model="quiet"}', values: "0x45"}
    alert_rule_test:
      - alertname: WarmlineReuseBelowPrediction
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: a}
            exp_annotations: {summary: The engines of a reuse 50% of what was predicted.}

  - name: a full budget matters only when evicted conversations return
    interval: 1m
    input_series:
      - {series: 'warmline_snapshot_bytes{instance="small"}', values: "95x30"}
      - {series: 'warmline_snapshot_budget_bytes{instance="small"}', values: "100x30"}
      - {series: 'warmline_cache_misses_total{instance="small", reason="evicted"}', values: "0+1x30"}
      - {series: 'warmline_snapshot_bytes{instance="full"}', values: "95x30"}
      - {series: 'warmline_snapshot_budget_bytes{instance="full"}', values: "100x30"}
      - {series: 'warmline_cache_misses_total{instance="full", reason="regenerated"}', values: "0+1x30"}
      - {series: 'warmline_snapshot_bytes{instance="roomy"}', values: "10x30"}
      - {series: 'warmline_snapshot_budget_bytes{instance="roomy"}', values: "100x30"}
      - {series: 'warmline_cache_misses_total{instance="roomy", reason="evicted"}', values: "0+1x30"}
    alert_rule_test:
      - alertname: WarmlineSnapshotBudgetTooSmall
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: small}
            exp_annotations: {summary: Conversations come back after their snapshots were evicted.}

  - name: the very first snapshot failure fires, and then ends
    interval: 1m
    input_series:
      - {series: 'warmline_snapshot_operations_total{operation="save", outcome="ok"}', values: "0+1x50"}
      - {series: 'warmline_snapshot_operations_total{operation="restore", outcome="damaged"}', values: "0x19 1x30"}
      - {series: 'warmline_snapshot_operations_total{operation="save", outcome="disk_full"}', values: "1x40 2x10"}
    alert_rule_test:
      - alertname: WarmlineSnapshotsFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, operation: restore, outcome: damaged}
            exp_annotations: {summary: A snapshot restore ended as damaged.}
      - alertname: WarmlineSnapshotsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, operation: save, outcome: disk_full}
            exp_annotations: {summary: A snapshot save ended as disk_full.}

  - name: a cache step may fail now and then, but the index may not
    interval: 1m
    input_series:
      - {series: 'warmline_cache_failures_total{step="splice"}', values: "1+1x20"}
      - {series: 'warmline_cache_failures_total{step="settle"}', values: "1x10 2x10"}
      - {series: 'warmline_index_errors_total{instance="a"}', values: "0x10 1x10"}
      - {series: 'warmline_index_errors_total{instance="mended"}', values: "7x20"}
    alert_rule_test:
      - alertname: WarmlineCacheStepFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, step: splice}
            exp_annotations: {summary: The cache step splice keeps failing.}
      - alertname: WarmlineIndexFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Reads or writes of the index fail.}

  - name: a fleet is lopsided only if it is busy, and neither weights nor a drain explain it
    interval: 1m
    input_series:
      - {series: 'warmline_worker_requests{model="uneven", worker="a"}', values: "40x40"}
      - {series: 'warmline_worker_weight{model="uneven", worker="a"}', values: "1x40"}
      - {series: 'warmline_worker_requests{model="uneven", worker="b"}', values: "3x40"}
      - {series: 'warmline_worker_weight{model="uneven", worker="b"}', values: "1x40"}
      - {series: 'warmline_worker_requests{model="weighted", worker="a"}', values: "40x40"}
      - {series: 'warmline_worker_weight{model="weighted", worker="a"}', values: "8x40"}
      - {series: 'warmline_worker_requests{model="weighted", worker="b"}', values: "3x40"}
      - {series: 'warmline_worker_weight{model="weighted", worker="b"}', values: "1x40"}
      - {series: 'warmline_worker_requests{model="draining", worker="a"}', values: "40x40"}
      - {series: 'warmline_worker_weight{model="draining", worker="a"}', values: "1x40"}
      - {series: 'warmline_worker_requests{model="draining", worker="b"}', values: "0x40"}
      - {series: 'warmline_worker_weight{model="draining", worker="b"}', values: "0x40"}
      - {series: 'warmline_worker_requests{model="quiet", worker="a"}', values: "2x40"}
      - {series: 'warmline_worker_weight{model="quiet", worker="a"}', values: "1x40"}
      - {series: 'warmline_worker_requests{model="quiet", worker="b"}', values: "0x40"}
      - {series: 'warmline_worker_weight{model="quiet", worker="b"}', values: "1x40"}
    alert_rule_test:
      - alertname: WarmlineFleetLopsided
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, model: uneven}
            exp_annotations: {summary: "One worker of uneven serves over four times as much as another, for its weight."}

  - name: a front is watched too, and so is a model for which discovery lists no worker
    interval: 1m
    input_series:
      - {series: 'up{job="warmline-front", instance="front"}', values: "0x5"}
      - {series: 'warmline_model_state{model="empty", state="down", tier="front"}', values: "1x5"}
      - {series: 'warmline_model_state{model="asleep", state="unloaded", tier="front"}', values: "1x5"}
    alert_rule_test:
      - alertname: WarmlineDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: warmline-front, instance: front}
            exp_annotations: {summary: front cannot be scraped.}
      - alertname: WarmlineModelDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, model: empty}
            exp_annotations: {summary: No worker of empty is up.}

  - name: a host's only engine is a worker, and not the whole model
    interval: 1m
    input_series:
      - {series: 'warmline_worker_up{tier="host", instance="a", model="m", worker="engine"}', values: "0x10"}
      - {series: 'warmline_model_state{tier="host", instance="a", model="m", state="down"}', values: "1x10"}
      - {series: 'warmline_worker_up{tier="front", instance="front", model="m", worker="b"}', values: "1x10"}
    alert_rule_test:
      - {alertname: WarmlineModelDown, eval_time: 6m}
      - alertname: WarmlineWorkerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, tier: host, instance: a, model: m, worker: engine}
            exp_annotations: {summary: engine is down.}

  - name: what both tiers count fires once
    interval: 1m
    input_series:
      - {series: 'warmline_requests_total{tier="front", instance="front", model="m", status="502"}', values: "0+1x45"}
      - {series: 'warmline_requests_total{tier="host", instance="host", model="m", status="502"}', values: "0+1x45"}
      - {series: 'warmline_turns_total{tier="front", instance="front", model="m"}', values: "0+10x45"}
      - {series: 'warmline_turns_total{tier="host", instance="host", model="m"}', values: "0+10x45"}
      - {series: 'warmline_cache_misses_total{tier="front", instance="front", model="m", reason="evicted"}', values: "0+10x45"}
      - {series: 'warmline_cache_misses_total{tier="host", instance="host", model="m", reason="evicted"}', values: "0+10x45"}
      - {series: 'warmline_predicted_reuse_tokens_total{tier="front", instance="front", model="m"}', values: "0+9000x45"}
      - {series: 'warmline_predicted_reuse_tokens_total{tier="host", instance="host", model="m"}', values: "0+9000x45"}
      - {series: 'warmline_reported_reuse_tokens_total{tier="front", instance="front", model="m"}', values: "0+900x45"}
      - {series: 'warmline_reported_reuse_tokens_total{tier="host", instance="host", model="m"}', values: "0+900x45"}
    alert_rule_test:
      - alertname: WarmlineRequestsFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, instance: front, model: m}
            exp_annotations: {summary: 100% of the requests for m fail.}
      - alertname: WarmlineCacheMissing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: front, model: m, reason: evicted}
            exp_annotations: {summary: "100% of the turns of m miss: evicted."}
      - alertname: WarmlineReuseBelowPrediction
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, tier: host, instance: host, model: m}
            exp_annotations: {summary: The engines of m reuse 10% of what was predicted.}

  - name: a host is not compared with one of its eight engines
    interval: 1m
    input_series:
      - {series: 'warmline_worker_requests{tier="front", model="m", worker="host"}', values: "32x40"}
      - {series: 'warmline_worker_weight{tier="front", model="m", worker="host"}', values: "1x40"}
      - {series: 'warmline_worker_requests{tier="host", model="m", worker="engine"}', values: "4x40"}
      - {series: 'warmline_worker_weight{tier="host", model="m", worker="engine"}', values: "1x40"}
    alert_rule_test:
      - {alertname: WarmlineFleetLopsided, eval_time: 35m}
