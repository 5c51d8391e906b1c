# promtool test rules alerts/rules_test.yaml
# Each test holds the case that must fire beside near misses that must not. A sample is one minute.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: one shard goes down while another loses only a replica
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x10 stale
      - series: sla_planner_leader{instance="b", lease="ops/west"}
        values: 1x10 stale
      - series: sla_planner_leader{instance="c", lease="ops/west"}
        values: 0x10 1x30
    alert_rule_test:
      - {alertname: SLAPlannerDown, eval_time: 14m, exp_alerts: []}
      - alertname: SLAPlannerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, lease: ops/east}
            exp_annotations:
              summary: No sla-planner of ops/east is reporting.
              description: Its policies' replica counts stay as they are, whatever the load does.
              runbook_url: docs/runbooks.md#slaplannerdown
      - {alertname: SLAPlannerNoLeader, eval_time: 20m, exp_alerts: []}

  - name: a dry run gives way to a real install
    input_series:
      - series: sla_planner_leader{instance="dry"}
        values: 1x5 stale
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: _x7 1x20
    alert_rule_test:
      - {alertname: SLAPlannerDown, eval_time: 20m, exp_alerts: []}

  - name: the only shard goes down, which is one alert
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x5 stale
    promql_expr_test:
      - expr: count by (lease) (ALERTS{alertname="SLAPlannerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{lease="ops/east"}', value: 1}]

  - name: no planner has ever reported
    input_series:
      - series: up{job="other"}
        values: 1x10
    alert_rule_test:
      - alertname: SLAPlannerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No sla-planner is reporting.
              description: Its policies' replica counts stay as they are, whatever the load does.
              runbook_url: docs/runbooks.md#slaplannerdown

  - name: one shard has only standbys
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x4 0x10
      - series: sla_planner_leader{instance="b", lease="ops/east"}
        values: 0x15
      # This one changes leader within a minute.
      - series: sla_planner_leader{instance="c", lease="ops/west"}
        values: 1x8 0x6
      - series: sla_planner_leader{instance="d", lease="ops/west"}
        values: 0x9 1x5
    alert_rule_test:
      - {alertname: SLAPlannerNoLeader, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerNoLeader
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, lease: ops/east}
            exp_annotations:
              summary: No sla-planner holds the Lease ops/east.
              description: Every replica is a standby, so no replica count is written.
              runbook_url: docs/runbooks.md#slaplannernoleader

  - name: a leader stalls, and elsewhere only a standby does
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x20
      - series: sla_planner_interval_seconds{instance="a"}
        values: 15x20
      - series: sla_planner_last_cycle_timestamp_seconds{instance="a"}
        values: 0+60x5 300x14
      - series: sla_planner_leader{instance="b", lease="ops/west"}
        values: 0x20
      - series: sla_planner_interval_seconds{instance="b"}
        values: 15x20
      - series: sla_planner_last_cycle_timestamp_seconds{instance="b"}
        values: 0x20
      - series: sla_planner_leader{instance="c", lease="ops/west"}
        values: 1x20
      - series: sla_planner_interval_seconds{instance="c"}
        values: 15x20
      - series: sla_planner_last_cycle_timestamp_seconds{instance="c"}
        values: 0+60x20
      - series: process_start_time_seconds{instance="c"}
        values: 0x20
    alert_rule_test:
      - {alertname: SLAPlannerStalled, eval_time: 7m, exp_alerts: []}
      - alertname: SLAPlannerStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, lease: ops/east}
            exp_annotations:
              summary: The leading sla-planner of ops/east has stopped deciding.
              description: It has not ended a cycle for 10m 0s.
              runbook_url: docs/runbooks.md#slaplannerstalled

  - name: a planner with no Lease never ends its first cycle
    input_series:
      - series: sla_planner_leader{instance="a"}
        values: 1x10
      - series: sla_planner_interval_seconds{instance="a"}
        values: 15x20
      - series: process_start_time_seconds{instance="a"}
        values: 0x10
    alert_rule_test:
      - alertname: SLAPlannerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The leading sla-planner has stopped deciding.
              description: It has not ended a cycle for 10m 0s.
              runbook_url: docs/runbooks.md#slaplannerstalled

  - name: two shards follow one policy
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x10
      - series: sla_planner_leader{instance="b", lease="ops/west"}
        values: 1x10
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="llama"}
        values: 0x10
      - series: sla_planner_fallback_active{instance="b", policy_namespace="serving", policy="llama"}
        values: 0x10
      # This one is also seen by a dry run, and by a second scrape of its own planner.
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0x10
      - series: sla_planner_leader{instance="dry"}
        values: 1x10
      - series: sla_planner_fallback_active{instance="dry", policy_namespace="serving", policy="qwen"}
        values: 0x10
      - series: sla_planner_leader{instance="a-again", lease="ops/east"}
        values: 1x10
      - series: sla_planner_fallback_active{instance="a-again", policy_namespace="serving", policy="qwen"}
        values: 0x10
    alert_rule_test:
      - {alertname: SLAPlannerShardsOverlap, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerShardsOverlap
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is followed by 2 planners.
              description: Each has a Lease of its own, so they all write its replica counts.
              runbook_url: docs/runbooks.md#slaplannershardsoverlap

  - name: fallback outlasts a change of reason and of leader, and then clears
    input_series:
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="llama"}
        values: 1x14 stale
      - series: sla_planner_fallback_reason{instance="a", policy_namespace="serving", policy="llama", reason="NoSeries"}
        values: 1x4 stale
      - series: sla_planner_fallback_reason{instance="a", policy_namespace="serving", policy="llama", reason="SelectorMatchesNothing"}
        values: _x5 1x9 stale
      - series: sla_planner_fallback_active{instance="b", policy_namespace="serving", policy="llama"}
        values: _x16 1x4 0x10
      # This one is only learning.
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="qwen"}
        values: 1x30
      - series: sla_planner_fallback_reason{instance="a", policy_namespace="serving", policy="qwen", reason="Learning"}
        values: 1x30
    alert_rule_test:
      - {alertname: SLAPlannerFallbackHeld, eval_time: 9m, exp_alerts: []}
      - alertname: SLAPlannerFallbackHeld
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is in fallback.
              description: The planner cannot trust its data or its model (SelectorMatchesNothing), so it is not sizing for the objective.
              runbook_url: docs/runbooks.md#slaplannerfallbackheld
      - alertname: SLAPlannerFallbackHeld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is in fallback.
              description: The planner cannot trust its data or its model, so it is not sizing for the objective.
              runbook_url: docs/runbooks.md#slaplannerfallbackheld
      - {alertname: SLAPlannerFallbackHeld, eval_time: 24m, exp_alerts: []}

  - name: learning goes on for hours
    input_series:
      - series: sla_planner_fallback_reason{instance="a", policy_namespace="serving", policy="llama", reason="Learning"}
        values: 1x130
      - series: sla_planner_fallback_reason{instance="a", policy_namespace="serving", policy="qwen", reason="Learning"}
        values: 1x20 stale
    alert_rule_test:
      - {alertname: SLAPlannerStillLearning, eval_time: 1h, exp_alerts: []}
      - alertname: SLAPlannerStillLearning
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama still has no trusted model.
              description: Until it has one, the planner only reacts to queues and misses.
              runbook_url: docs/runbooks.md#slaplannerstilllearning

  - name: a correction factor stays high and later low, while another is absorbed
    input_series:
      - series: sla_planner_correction_factor{instance="a", policy_namespace="serving", policy="llama", component="decode", latency="itl"}
        values: 1.5x39 1x9 0.6x40
      - series: sla_planner_correction_factor{instance="a", policy_namespace="serving", policy="qwen", component="decode", latency="itl"}
        values: 1.5x10 1.1x80
    alert_rule_test:
      - {alertname: SLAPlannerCorrectionDrifting, eval_time: 29m, exp_alerts: []}
      - alertname: SLAPlannerCorrectionDrifting
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama, component: decode, latency: itl}
            exp_annotations:
              summary: serving/llama does not perform as its model predicts.
              description: The itl of decode is 1.50 times the prediction.
              runbook_url: docs/runbooks.md#slaplannercorrectiondrifting
      - {alertname: SLAPlannerCorrectionDrifting, eval_time: 45m, exp_alerts: []}
      - alertname: SLAPlannerCorrectionDrifting
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama, component: decode, latency: itl}
            exp_annotations:
              summary: serving/llama does not perform as its model predicts.
              description: The itl of decode is 0.60 times the prediction.
              runbook_url: docs/runbooks.md#slaplannercorrectiondrifting

  - name: the budget burns fast and then stops
    input_series:
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="llama"}
        values: 0.95x60
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+1000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+400x40 16000x19
      # Above its budget, but not fast.
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0.95x60
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0+1000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0+100x60
      # Every request misses, but there is one in five minutes.
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="rare"}
        values: 0.95x60
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="rare"}
        values: 0+0.2x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="rare"}
        values: 0+0.2x60
      # Idle.
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="idle"}
        values: 0.95x60
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="idle"}
        values: 0x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="idle"}
        values: 0x60
    alert_rule_test:
      - alertname: SLAPlannerErrorBudgetFastBurn
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is burning its error budget fast.
              description: 40% of requests missed the objective in the last 30 minutes.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn
      - {alertname: SLAPlannerErrorBudgetFastBurn, eval_time: 48m, exp_alerts: []}

  - name: a loose objective can burn fast too
    input_series:
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="llama"}
        values: 0.8x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+750x40
    alert_rule_test:
      - alertname: SLAPlannerErrorBudgetFastBurn
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is burning its error budget fast.
              description: 75% of requests missed the objective in the last 30 minutes.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn

  - name: the budget burns slowly
    input_series:
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="llama"}
        values: 0.95x90
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+1000x90
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+100x90
      # Spending the budget, as the planner means to.
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0.95x90
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0+1000x90
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0+48x90
      # A burst of misses that ended long ago.
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="past"}
        values: 0.95x90
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="past"}
        values: 0+1000x90
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="past"}
        values: 0+900x10 9000x79
    alert_rule_test:
      - {alertname: SLAPlannerErrorBudgetSlowBurn, eval_time: 10m, exp_alerts: []}
      - alertname: SLAPlannerErrorBudgetSlowBurn
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is steadily missing its objective.
              description: 10% of requests missed the objective in the last 6 hours.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetslowburn

  - name: a short window pages sooner than a day would, and a long one later
    input_series:
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="hour"}
        values: 0.99x40
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="hour"}
        values: 3600x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="hour"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="hour"}
        values: 0+30x40
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="month"}
        values: 0.99x40
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="month"}
        values: 2592000x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="month"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="month"}
        values: 0+100x40
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="outage"}
        values: 0.99x40
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="outage"}
        values: 2592000x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="outage"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="outage"}
        values: 0+200x40
    alert_rule_test:
      - alertname: SLAPlannerErrorBudgetFastBurn
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, policy_namespace: serving, policy: hour}
            exp_annotations:
              summary: serving/hour is burning its error budget fast.
              description: 3% of requests missed the objective in the last 30 minutes.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn
          - exp_labels: {severity: critical, policy_namespace: serving, policy: outage}
            exp_annotations:
              summary: serving/outage is burning its error budget fast.
              description: 20% of requests missed the objective in the last 30 minutes.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn

  - name: a slow burn follows the window too
    input_series:
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="hour"}
        values: 0.99x40
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="hour"}
        values: 3600x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="hour"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="hour"}
        values: 0+13x40
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="month"}
        values: 0.99x40
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="month"}
        values: 2592000x40
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="month"}
        values: 0+1000x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="month"}
        values: 0+20x40
    alert_rule_test:
      - alertname: SLAPlannerErrorBudgetSlowBurn
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: hour}
            exp_annotations:
              summary: serving/hour is steadily missing its objective.
              description: 1.3% of requests missed the objective in the last 6 hours.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetslowburn

  - name: the budget is spent, nearly spent, or spent by a few requests
    input_series:
      - series: sla_planner_objective_window_seconds{instance="a", policy_namespace="serving", policy="llama"}
        values: 604800x40
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="llama"}
        values: -0.2x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+50x40
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0.05x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="qwen"}
        values: 0+50x40
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="rare"}
        values: -3x40
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="rare"}
        values: 0+0.1x40
    alert_rule_test:
      - {alertname: SLAPlannerErrorBudgetSpent, eval_time: 20m, exp_alerts: []}
      - alertname: SLAPlannerErrorBudgetSpent
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama has spent its error budget.
              description: Attainment is below the objective over its window (7d 0h 0m 0s).
              runbook_url: docs/runbooks.md#slaplannererrorbudgetspent

  - name: the maximum holds one policy, and another only briefly
    input_series:
      - series: sla_planner_limited_by{instance="a", policy_namespace="serving", policy="llama", component="decode", reason="AtMaximum"}
        values: 1x20
      - series: sla_planner_limited_by{instance="a", policy_namespace="serving", policy="qwen", component="decode", reason="AtMaximum"}
        values: 1x5 stale
      - series: sla_planner_limited_by{instance="a", policy_namespace="serving", policy="idle", component="decode", reason="AtMinimum"}
        values: 1x20
    alert_rule_test:
      - {alertname: SLAPlannerAtMaximum, eval_time: 14m, exp_alerts: []}
      - alertname: SLAPlannerAtMaximum
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama, component: decode}
            exp_annotations:
              summary: serving/llama is held at maxReplicas.
              description: The load calls for more decode replicas than the policy allows.
              runbook_url: docs/runbooks.md#slaplanneratmaximum
      - {alertname: SLAPlannerOutOfGpuBudget, eval_time: 16m, exp_alerts: []}

  - name: the GPU budget holds one policy, and another only waits for a shrink
    input_series:
      - series: sla_planner_limited_by{instance="a", policy_namespace="serving", policy="llama", component="decode", reason="GpuBudget"}
        values: 1x20
      - series: sla_planner_limited_by{instance="a", policy_namespace="serving", policy="qwen", component="decode", reason="WaitingForGpus"}
        values: 1x3 stale
    alert_rule_test:
      - {alertname: SLAPlannerOutOfGpuBudget, eval_time: 14m, exp_alerts: []}
      - alertname: SLAPlannerOutOfGpuBudget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is held back by its GPU budget.
              description: The load calls for more replicas than its budget, or its share of a pool, allows.
              runbook_url: docs/runbooks.md#slaplanneroutofgpubudget

  - name: one policy's pods find no node, and another's soon do
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="Unschedulable"}
        values: 1x20
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="Unschedulable"}
        values: 1x8 stale
    alert_rule_test:
      - {alertname: SLAPlannerPodsUnschedulable, eval_time: 14m, exp_alerts: []}
      - alertname: SLAPlannerPodsUnschedulable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama has pods that no node can take.
              description: Replicas that the load calls for are not starting.
              runbook_url: docs/runbooks.md#slaplannerpodsunschedulable

  - name: an objective is unreachable
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="ObjectiveUnreachable"}
        values: 1x40
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="TtftEstimated"}
        values: 1x40
    alert_rule_test:
      - {alertname: SLAPlannerObjectiveUnreachable, eval_time: 29m, exp_alerts: []}
      - alertname: SLAPlannerObjectiveUnreachable
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama cannot meet its objective at any size.
              description: Even an idle replica misses it, so the planner sizes for throughput instead.
              runbook_url: docs/runbooks.md#slaplannerobjectiveunreachable

  - name: one deadline is at risk for long, and another briefly
    interval: 1m
    input_series:
      - series: sla_planner_note{policy_namespace="serving", policy="llama", reason="DeadlineAtRisk"}
        values: 1x15
      - series: sla_planner_note{policy_namespace="serving", policy="qwen", reason="DeadlineAtRisk"}
        values: 1x5 stale
    alert_rule_test:
      - {alertname: SLAPlannerDeadlineAtRisk, eval_time: 9m, exp_alerts: []}
      - alertname: SLAPlannerDeadlineAtRisk
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama may not finish its batch backlog in time.
              description: Its DeadlineAtRisk Event says why.
              runbook_url: docs/runbooks.md#slaplannerdeadlineatrisk

  - name: one policy spills over for long and has a poor router, and another does both briefly
    input_series:
      - series: sla_planner_variant_reason{policy_namespace="serving", policy="llama", component="decode", variant="h100", reason="SpillOver"}
        values: 1x70
      - series: sla_planner_note{policy_namespace="serving", policy="llama", reason="RoutingWastesMix"}
        values: 1x70
      - series: sla_planner_variant_reason{policy_namespace="serving", policy="qwen", component="decode", variant="h100", reason="SpillOver"}
        values: 1x30 stale
      - series: sla_planner_variant_reason{policy_namespace="serving", policy="qwen", component="decode", variant="a100", reason="CheapestMix"}
        values: 1x70
      - series: sla_planner_note{policy_namespace="serving", policy="qwen", reason="VariantTooSlow"}
        values: 1x30 stale
    alert_rule_test:
      - {alertname: SLAPlannerSpillingOver, eval_time: 59m, exp_alerts: []}
      - {alertname: SLAPlannerVariantsWasted, eval_time: 59m, exp_alerts: []}
      - alertname: SLAPlannerSpillingOver
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: serving, policy: llama, component: decode}
            exp_annotations:
              summary: serving/llama cannot get its cheapest mix of variants.
              description: One variant of decode has stood in for another for an hour.
              runbook_url: docs/runbooks.md#slaplannerspillingover
      - alertname: SLAPlannerVariantsWasted
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, policy_namespace: serving, policy: llama, reason: RoutingWastesMix}
            exp_annotations:
              summary: serving/llama gets less from its variants than it could.
              description: The planner has reported RoutingWastesMix for an hour.
              runbook_url: docs/runbooks.md#slaplannervariantswasted

  - name: another autoscaler competes with one policy, and runs beside a dry one
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="CompetingWriter"}
        values: 1x10
      - series: sla_planner_policy_info{instance="a", policy_namespace="serving", policy="llama", mode="Scale"}
        values: 1x10
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="CompetingWriter"}
        values: 1x10
      - series: sla_planner_policy_info{instance="a", policy_namespace="serving", policy="qwen", mode="DryRun", gpu_pool="h100"}
        values: 1x10
    alert_rule_test:
      - {alertname: SLAPlannerCompetingAutoscaler, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerCompetingAutoscaler
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama targets a workload that something else scales.
              description: The planner does not write its replica count.
              runbook_url: docs/runbooks.md#slaplannercompetingautoscaler

  - name: nothing follows one policy, and another's ScaledObject came two minutes after it
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="NotConsumed"}
        values: 1x10
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="NotConsumed"}
        values: 1x2 stale
    alert_rule_test:
      - {alertname: SLAPlannerNotConsumed, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerNotConsumed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: Nothing applies the counts that serving/llama publishes.
              description: Its mode is Publish, and no autoscaler follows it.
              runbook_url: docs/runbooks.md#slaplannernotconsumed

  - name: one policy's writes keep failing, and another has one conflict
    input_series:
      - series: sla_planner_writes_total{instance="a", policy_namespace="serving", policy="llama", component="decode", result="failed"}
        values: 0+4x20
      - series: sla_planner_writes_total{instance="a", policy_namespace="serving", policy="qwen", component="decode", result="conflict"}
        values: 0 0 1x18
      - series: sla_planner_writes_total{instance="a", policy_namespace="serving", policy="qwen", component="decode", result="succeeded"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: SLAPlannerWritesFailing, eval_time: 9m, exp_alerts: []}
      - alertname: SLAPlannerWritesFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, policy_namespace: serving, policy: llama, component: decode}
            exp_annotations:
              summary: serving/llama cannot be scaled.
              description: Changes to the replica count of decode keep being refused.
              runbook_url: docs/runbooks.md#slaplannerwritesfailing

  - name: pods are gated and then refused, and another policy's only briefly
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="SchedulingGated"}
        values: 1x5 stale
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="PodsRefused"}
        values: _x6 1x20
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="PodNotStarting"}
        values: 1x5 stale
    alert_rule_test:
      - {alertname: SLAPlannerPodsStalled, eval_time: 9m, exp_alerts: []}
      - alertname: SLAPlannerPodsStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama has pods that are stalled.
              description: Pods are refused, wait at a scheduling gate, or fail to start or to stop.
              runbook_url: docs/runbooks.md#slaplannerpodsstalled

  - name: one refused edit stands, and another is soon mended
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="InvalidPolicy"}
        values: 1x20
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="InvalidPolicy"}
        values: 1x2 stale
    alert_rule_test:
      - {alertname: SLAPlannerEditRefused, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerEditRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: The last edit of serving/llama was refused.
              description: The planner still follows the version before it.
              runbook_url: docs/runbooks.md#slaplannereditrefused

  - name: one workload stays behind, and another is soon scaled by hand
    input_series:
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="llama", reason="ReplicasLeftBehind"}
        values: 1x20
      - series: sla_planner_note{instance="a", policy_namespace="serving", policy="qwen", reason="ReplicasLeftBehind"}
        values: 1x2 stale
    alert_rule_test:
      - {alertname: SLAPlannerReplicasLeftBehind, eval_time: 4m, exp_alerts: []}
      - alertname: SLAPlannerReplicasLeftBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama has left a workload that nothing scales.
              description: It holds GPUs that no policy counts on, or it is asleep and will not wake.
              runbook_url: docs/runbooks.md#slaplannerreplicasleftbehind

  - name: alerts on misses outlast a planner that stops counting, but not the traffic or the policy
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x100
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="blind"}
        values: 0+600x40 24000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="blind"}
        values: 0+540x40 21600x60
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="blind"}
        values: 0x40 1x60
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="blind"}
        values: -1x40 stale
      - series: sla_planner_decision_timestamp_seconds{instance="a", policy_namespace="serving", policy="blind"}
        values: 0+60x100
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="blind"}
        values: 0.95x40 stale
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="stalled"}
        values: 0+600x40 24000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="stalled"}
        values: 0+540x40 21600x60
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="stalled"}
        values: 0x100
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="stalled"}
        values: -1x100
      - series: sla_planner_decision_timestamp_seconds{instance="a", policy_namespace="serving", policy="stalled"}
        values: 0+60x40 2400x60
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="stalled"}
        values: 0.95x100
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="idle"}
        values: 0+600x40 24000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="idle"}
        values: 0+540x40 21600x60
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="idle"}
        values: 0x100
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="idle"}
        values: -1x100
      - series: sla_planner_decision_timestamp_seconds{instance="a", policy_namespace="serving", policy="idle"}
        values: 0+60x100
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="idle"}
        values: 0.95x100
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="deleted"}
        values: 0+600x40 stale
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="deleted"}
        values: 0+540x40 stale
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="deleted"}
        values: 0x40 stale
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="deleted"}
        values: -1x40 stale
      - series: sla_planner_decision_timestamp_seconds{instance="a", policy_namespace="serving", policy="deleted"}
        values: 0+60x40 stale
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="deleted"}
        values: 0.95x40 stale
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="healthy"}
        values: 0+600x40 24000x60
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="healthy"}
        values: 0x100
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="healthy"}
        values: 0x40 1x60
      - series: sla_planner_error_budget_remaining_ratio{instance="a", policy_namespace="serving", policy="healthy"}
        values: 1x40 stale
      - series: sla_planner_decision_timestamp_seconds{instance="a", policy_namespace="serving", policy="healthy"}
        values: 0+60x100
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="healthy"}
        values: 0.95x40 stale
    promql_expr_test:
      - expr: count by (policy) (ALERTS{alertname=~"SLAPlannerErrorBudget.*", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{policy="blind"}', value: 3}, {labels: '{policy="stalled"}', value: 3}, {labels: '{policy="idle"}', value: 3}, {labels: '{policy="deleted"}', value: 3}]
      - expr: count by (policy) (ALERTS{alertname=~"SLAPlannerErrorBudget.*", alertstate="firing"})
        eval_time: 100m
        exp_samples: [{labels: '{policy="blind"}', value: 3}, {labels: '{policy="stalled"}', value: 3}, {labels: '{policy="idle"}', value: 1}]  # its budget is still spent

  - name: alerts on misses outlast a planner that is down, and end once it counts few misses
    input_series:
      - series: sla_planner_leader{instance="a", lease="ops/east"}
        values: 1x40 stale _x38 1x30
      - series: sla_planner_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+600x40 stale _x39 0+600x30
      - series: sla_planner_missed_requests_total{instance="a", policy_namespace="serving", policy="llama"}
        values: 0+540x40 stale _x39 0x30
      - series: sla_planner_fallback_active{instance="a", policy_namespace="serving", policy="llama"}
        values: 0x40 stale _x39 0x30
      - series: sla_planner_objective_attainment_ratio{instance="a", policy_namespace="serving", policy="llama"}
        values: 0.95x40 stale _x39 0.95x30
    promql_expr_test:
      - expr: count by (policy) (ALERTS{alertname=~"SLAPlannerErrorBudget.*", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{policy="llama"}', value: 2}]
      - expr: count by (policy) (ALERTS{alertname=~"SLAPlannerErrorBudget.*", alertstate="firing"})
        eval_time: 82m
        exp_samples: [{labels: '{policy="llama"}', value: 2}]
      - expr: count by (policy) (ALERTS{alertname=~"SLAPlannerErrorBudget.*", alertstate="firing"})
        eval_time: 90m
        exp_samples: []
    alert_rule_test:
      - alertname: SLAPlannerErrorBudgetFastBurn
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: critical, policy_namespace: serving, policy: llama}
            exp_annotations:
              summary: serving/llama is burning its error budget fast.
              description: Requests were missing the objective when the planner stopped counting them.
              runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn
