# Alerts for the scrape jobs "warmline" and "warmline-front". docs/operating.md says what to do about each.
# A turn passes both a front and a host, so a rule about turns reads one of them, by the label `tier` (docs/cluster.md).
groups:
  - name: warmline-service
    rules:
      - alert: WarmlineDown
        expr: up{job=~"warmline|warmline-front"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      # If discovery lists no worker, only the model's state tells of it.
      - alert: WarmlineModelDown
        expr: >-
          sum by (instance, model) (warmline_worker_up{tier!="host"}) == 0
          or sum by (instance, model) (warmline_model_state{state=~"failed|down", tier!="host"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.model }} is up."

      # A host's last engine is not its model's last.
      - alert: WarmlineWorkerDown
        expr: >-
          warmline_worker_up{tier="host"} == 0
          or warmline_worker_up == 0 and on (instance, model) sum by (instance, model) (warmline_worker_up) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} is down."

      - alert: WarmlineWorkerRestarting
        expr: increase(warmline_worker_restarts_total[15m]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.worker }} keeps restarting."

      # A request that is refused before it is read has no model. Those are set against all of the instance's requests.
      - alert: WarmlineRequestsFailing
        expr: |
          sum by (instance, model) (rate(warmline_requests_total{model!="", status=~"5..|429", tier!="host"}[5m]))
            / sum by (instance, model) (rate(warmline_requests_total[5m])) > 0.05
          or sum by (instance) (rate(warmline_requests_total{model="", status=~"5..|429", tier!="host"}[5m]))
            / sum by (instance) (rate(warmline_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests{{ with $labels.model }} for {{ . }}{{ end }} fail."

      - alert: WarmlineQueueSlow
        expr: histogram_quantile(0.9, sum by (instance, model, le) (rate(warmline_queue_wait_seconds_bucket[10m]))) > 25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the turns of {{ $labels.model }} wait over 25 s for a slot."

      # Conversations stay with their workers, so a quiet fleet is uneven by design. This asks for a busy one.
      - alert: WarmlineFleetLopsided
        expr: |
          max by (model) (
            sum by (model, worker) (avg_over_time(warmline_worker_requests{tier!="host"}[15m]))
              / max by (model, worker) (min_over_time(warmline_worker_weight{tier!="host"}[15m]) > 0)
          ) > 4 * min by (model) (
            sum by (model, worker) (avg_over_time(warmline_worker_requests{tier!="host"}[15m]))
              / max by (model, worker) (min_over_time(warmline_worker_weight{tier!="host"}[15m]) > 0)
          ) + 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One worker of {{ $labels.model }} serves over four times as much as another, for its weight."

  - name: warmline-cache
    rules:
      - alert: WarmlineCacheMissing
        expr: |
          (sum by (instance, model, reason) (increase(warmline_cache_misses_total{tier!="host"}[30m])) >= 10)
            / ignoring (reason) group_left sum by (instance, model) (increase(warmline_turns_total[30m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the turns of {{ $labels.model }} miss: {{ $labels.reason }}."

      - alert: WarmlineReuseBelowPrediction
        expr: |
          increase(warmline_reported_reuse_tokens_total{tier!="front"}[30m])
            / (increase(warmline_predicted_reuse_tokens_total[30m]) > 50000) < 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The engines of {{ $labels.model }} reuse {{ $value | humanizePercentage }} of what was predicted."

      - alert: WarmlineSnapshotBudgetTooSmall
        expr: |
          sum by (instance) (warmline_snapshot_bytes / warmline_snapshot_budget_bytes) > 0.8
            and sum by (instance) (increase(warmline_cache_misses_total{reason="evicted"}[1h])) >= 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Conversations come back after their snapshots were evicted."

      - alert: WarmlineSnapshotsFailing
        expr: increase(warmline_snapshot_operations_total{outcome!="ok"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A snapshot {{ $labels.operation }} ended as {{ $labels.outcome }}."

      - alert: WarmlineCacheStepFailing
        expr: increase(warmline_cache_failures_total[15m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "The cache step {{ $labels.step }} keeps failing."

      - alert: WarmlineIndexFailing
        expr: increase(warmline_index_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Reads or writes of the index fail."
