# Only a shard's leader exports a policy's series, and each rule drops the labels that say which replica that is.
# `keep_firing_for` bridges the gap while a standby takes over; it needs Prometheus 2.42 or later.
groups:
  - name: sla-planner
    rules:
      - alert: SLAPlannerDown
        # A shard that reported within the last day has stopped, or no planner reports at all. A dry run has no Lease,
        # so stopping one does not fire this.
        expr: |
          (group by (lease) (last_over_time(sla_planner_leader{lease!=""}[1d])) unless on (lease) sla_planner_leader)
          or on () absent(sla_planner_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No sla-planner{{ with $labels.lease }} of {{ . }}{{ end }} is reporting."
          description: Its policies' replica counts stay as they are, whatever the load does.
          runbook_url: docs/runbooks.md#slaplannerdown

      - alert: SLAPlannerNoLeader
        expr: max by (lease) (sla_planner_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sla-planner holds the Lease {{ $labels.lease }}.
          description: Every replica is a standby, so no replica count is written.
          runbook_url: docs/runbooks.md#slaplannernoleader

      - alert: SLAPlannerStalled
        # A planner that has never ended a cycle is timed from its start.
        expr: |
          max by (lease) (
            (sla_planner_leader == 1) * ignoring (lease) group_left ()
            (
              time() - (sla_planner_last_cycle_timestamp_seconds or process_start_time_seconds)
              > 4 * sla_planner_interval_seconds + 60
            )
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The leading sla-planner{{ with $labels.lease }} of {{ . }}{{ end }} has stopped deciding."
          description: It has not ended a cycle for {{ $value | humanizeDuration }}.
          runbook_url: docs/runbooks.md#slaplannerstalled

      - alert: SLAPlannerShardsOverlap
        expr: |
          count by (policy_namespace, policy) (
            group by (policy_namespace, policy, lease) (
              sla_planner_fallback_active * ignoring (policy_namespace, policy, lease) group_left (lease)
              sla_planner_leader{lease!=""}
            )
          ) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is followed by {{ $value }} planners."
          description: Each has a Lease of its own, so they all write its replica counts.
          runbook_url: docs/runbooks.md#slaplannershardsoverlap

  - name: sla-planner-policies
    rules:
      - alert: SLAPlannerFallbackHeld
        # The alert has no reason label, so that a change of reason does not restart the wait.
        expr: |
          max by (policy_namespace, policy) (sla_planner_fallback_active) == 1
          unless on (policy_namespace, policy) sla_planner_fallback_reason{reason="Learning"}
        for: 10m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is in fallback."
          description: >-
            The planner cannot trust its data or its model
            {{- with printf "sla_planner_fallback_reason{policy_namespace=%q, policy=%q}" $labels.policy_namespace $labels.policy | query }}
            ({{ . | first | label "reason" }}){{ end }}, so it is not sizing for the objective.
          runbook_url: docs/runbooks.md#slaplannerfallbackheld

      - alert: SLAPlannerStillLearning
        expr: max by (policy_namespace, policy) (sla_planner_fallback_reason{reason="Learning"}) == 1
        for: 2h
        keep_firing_for: 1m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} still has no trusted model."
          description: Until it has one, the planner only reacts to queues and misses.
          runbook_url: docs/runbooks.md#slaplannerstilllearning

      - alert: SLAPlannerCorrectionDrifting
        # Refitting brings a factor back to 1, so half an hour off by 30% either way is an error that it cannot absorb.
        expr: |
          max by (policy_namespace, policy, component, latency) (sla_planner_correction_factor) > 1.3
          or max by (policy_namespace, policy, component, latency) (sla_planner_correction_factor) < 1 / 1.3
        for: 30m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} does not perform as its model predicts."
          description: >-
            The {{ $labels.latency }} of {{ $labels.component }} is {{ $value | printf "%.2f" }} times the prediction.
          runbook_url: docs/runbooks.md#slaplannercorrectiondrifting

      - alert: SLAPlannerErrorBudgetFastBurn
        # The 5-minute rate ends the alert soon after the misses stop. The count keeps a few requests from paging.
        # The last clause of each alert on misses keeps it firing, with the value -1, while misses are not counted.
        expr: |
          sla_planner:miss_ratio:rate30m > sla_planner:fast_burn_miss_ratio
          and sla_planner:miss_ratio:rate5m > sla_planner:fast_burn_miss_ratio
          and sum by (policy_namespace, policy) (increase(sla_planner_missed_requests_total[30m])) > 20
          or on (policy_namespace, policy) (
            -max by (policy_namespace, policy) (ALERTS{alertname="SLAPlannerErrorBudgetFastBurn", alertstate="firing"})
            and sla_planner:misses_unknown
          )
        for: 2m
        keep_firing_for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is burning its error budget fast."
          description: >-
            {{ if lt $value 0.0 }}Requests were missing the objective when the planner stopped counting them.
            {{- else }}{{ $value | humanizePercentage }} of requests missed the objective in the last 30 minutes.{{ end }}
          runbook_url: docs/runbooks.md#slaplannererrorbudgetfastburn

      - alert: SLAPlannerErrorBudgetSlowBurn
        expr: |
          sla_planner:miss_ratio:rate6h > sla_planner:slow_burn_miss_ratio
          and sla_planner:miss_ratio:rate30m > sla_planner:slow_burn_miss_ratio
          and sum by (policy_namespace, policy) (increase(sla_planner_missed_requests_total[6h])) > 20
          or on (policy_namespace, policy) (
            -max by (policy_namespace, policy) (ALERTS{alertname="SLAPlannerErrorBudgetSlowBurn", alertstate="firing"})
            and sla_planner:misses_unknown
          )
        for: 15m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is steadily missing its objective."
          description: >-
            {{ if lt $value 0.0 }}Requests were missing the objective when the planner stopped counting them.
            {{- else }}{{ $value | humanizePercentage }} of requests missed the objective in the last 6 hours.{{ end }}
          runbook_url: docs/runbooks.md#slaplannererrorbudgetslowburn

      - alert: SLAPlannerErrorBudgetSpent
        # The planner keeps this gauge over each policy's own objective.window.
        expr: |
          max by (policy_namespace, policy) (last_over_time(sla_planner_error_budget_remaining_ratio[3m])) < 0
          and sum by (policy_namespace, policy) (increase(sla_planner_missed_requests_total[6h])) > 20
          or on (policy_namespace, policy) (
            -max by (policy_namespace, policy) (ALERTS{alertname="SLAPlannerErrorBudgetSpent", alertstate="firing"})
            and sla_planner:misses_unknown
          )
        for: 30m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} has spent its error budget."
          description: >-
            Attainment is below the objective over its window
            {{- with printf "sla_planner_objective_window_seconds{policy_namespace=%q, policy=%q}" $labels.policy_namespace $labels.policy | query }}
            ({{ . | first | value | humanizeDuration }}){{ end }}.
          runbook_url: docs/runbooks.md#slaplannererrorbudgetspent

      - alert: SLAPlannerAtMaximum
        expr: max by (policy_namespace, policy, component) (sla_planner_limited_by{reason="AtMaximum"}) == 1
        for: 15m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is held at maxReplicas."
          description: The load calls for more {{ $labels.component }} replicas than the policy allows.
          runbook_url: docs/runbooks.md#slaplanneratmaximum

      - alert: SLAPlannerOutOfGpuBudget
        expr: |
          max by (policy_namespace, policy) (
            sla_planner_limited_by{reason=~"GpuBudget|WaitingForGpus|GpuCountUnknown"}
          ) == 1
        for: 15m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} is held back by its GPU budget."
          description: The load calls for more replicas than its budget, or its share of a pool, allows.
          runbook_url: docs/runbooks.md#slaplanneroutofgpubudget

      - alert: SLAPlannerPodsUnschedulable
        # Long enough for a cluster autoscaler to bring a GPU node.
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="Unschedulable"}) == 1
        for: 15m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} has pods that no node can take."
          description: Replicas that the load calls for are not starting.
          runbook_url: docs/runbooks.md#slaplannerpodsunschedulable

      - alert: SLAPlannerPodsStalled
        # The alert has no reason label, so that a change of reason does not restart the wait.
        expr: |
          max by (policy_namespace, policy) (
            sla_planner_note{reason=~"PodsRefused|SchedulingGated|PodNotStarting|PodNotStopping"}
          ) == 1
        for: 10m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} has pods that are stalled."
          description: Pods are refused, wait at a scheduling gate, or fail to start or to stop.
          runbook_url: docs/runbooks.md#slaplannerpodsstalled

      - alert: SLAPlannerEditRefused
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="InvalidPolicy"}) == 1
        for: 5m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The last edit of {{ $labels.policy_namespace }}/{{ $labels.policy }} was refused."
          description: The planner still follows the version before it.
          runbook_url: docs/runbooks.md#slaplannereditrefused

      - alert: SLAPlannerReplicasLeftBehind
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="ReplicasLeftBehind"}) == 1
        for: 5m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} has left a workload that nothing scales."
          description: It holds GPUs that no policy counts on, or it is asleep and will not wake.
          runbook_url: docs/runbooks.md#slaplannerreplicasleftbehind

      - alert: SLAPlannerObjectiveUnreachable
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="ObjectiveUnreachable"}) == 1
        for: 30m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} cannot meet its objective at any size."
          description: Even an idle replica misses it, so the planner sizes for throughput instead.
          runbook_url: docs/runbooks.md#slaplannerobjectiveunreachable

      - alert: SLAPlannerDeadlineAtRisk
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="DeadlineAtRisk"}) == 1
        for: 10m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} may not finish its batch backlog in time."
          description: Its DeadlineAtRisk Event says why.
          runbook_url: docs/runbooks.md#slaplannerdeadlineatrisk

      - alert: SLAPlannerSpillingOver
        expr: max by (policy_namespace, policy, component) (sla_planner_variant_reason{reason="SpillOver"}) == 1
        for: 1h
        keep_firing_for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} cannot get its cheapest mix of variants."
          description: One variant of {{ $labels.component }} has stood in for another for an hour.
          runbook_url: docs/runbooks.md#slaplannerspillingover

      - alert: SLAPlannerVariantsWasted
        expr: max by (policy_namespace, policy, reason) (sla_planner_note{reason=~"RoutingWastesMix|VariantTooSlow"}) == 1
        for: 1h
        keep_firing_for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} gets less from its variants than it could."
          description: The planner has reported {{ $labels.reason }} for an hour.
          runbook_url: docs/runbooks.md#slaplannervariantswasted

      - alert: SLAPlannerCompetingAutoscaler
        # A dry run writes nothing, so it does not conflict with another autoscaler.
        expr: |
          max by (policy_namespace, policy) (
            sla_planner_note{reason=~"CompetingWriter|TargetOwned"}
            unless ignoring (reason, mode, gpu_pool) sla_planner_policy_info{mode="DryRun"}
          ) == 1
        for: 5m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} targets a workload that something else scales."
          description: The planner does not write its replica count.
          runbook_url: docs/runbooks.md#slaplannercompetingautoscaler

      - alert: SLAPlannerNotConsumed
        expr: max by (policy_namespace, policy) (sla_planner_note{reason="NotConsumed"}) == 1
        for: 5m
        keep_firing_for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Nothing applies the counts that {{ $labels.policy_namespace }}/{{ $labels.policy }} publishes."
          description: "Its mode is Publish, and no autoscaler follows it."
          runbook_url: docs/runbooks.md#slaplannernotconsumed

      - alert: SLAPlannerWritesFailing
        expr: |
          sum by (policy_namespace, policy, component) (increase(sla_planner_writes_total{result!="succeeded"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.policy_namespace }}/{{ $labels.policy }} cannot be scaled."
          description: Changes to the replica count of {{ $labels.component }} keep being refused.
          runbook_url: docs/runbooks.md#slaplannerwritesfailing

  - name: sla-planner-error-budget
    rules:
      # Which Lease each policy is under. It is remembered while no leader of that Lease reports, for up to a day.
      - record: sla_planner:policy_lease
        expr: |
          group by (policy_namespace, policy, lease) (
            sla_planner_fallback_active * ignoring (policy_namespace, policy, lease) group_left (lease) sla_planner_leader
          )
          or on (policy_namespace, policy) (
            (sla_planner:policy_lease unless on (lease) sla_planner_leader == 1)
            and on (lease) last_over_time(sla_planner_leader[1d])
          )
      # 1 while no request is counted because the planner is in fallback, stalled or gone. With no traffic it is 0.
      - record: sla_planner:not_counting
        expr: |
          0 * group by (policy_namespace, policy) (irate(sla_planner_requests_total[3m]) > 0 and sla_planner_requests_total)
          or group by (policy_namespace, policy) (changes(sla_planner_decision_timestamp_seconds[3m]) == 0)
          or max by (policy_namespace, policy) (sla_planner_fallback_active)
          or group by (policy_namespace, policy) (sla_planner:policy_lease)
      # After a long gap, the rates need some minutes of new counts before they can end an alert.
      - record: sla_planner:misses_unknown
        expr: sla_planner:not_counting == 1 or avg_over_time(sla_planner:not_counting[10m]) > 0.5
      # Gauges are read over 3 minutes, so that one that vanishes ends no alert before misses are known to be uncounted.
      - record: sla_planner:allowed_miss_ratio
        expr: 1 - max by (policy_namespace, policy) (last_over_time(sla_planner_objective_attainment_ratio[3m]))
      # A planner that exports no window is taken to have the default.
      - record: sla_planner:objective_window_days
        expr: |
          max by (policy_namespace, policy) (last_over_time(sla_planner_objective_window_seconds[3m])) / 86400
          or 0 * sla_planner:allowed_miss_ratio + 1
      # The miss ratio that spends an eighth of the window's budget in 30 minutes: 6 times the allowed share for a
      # day. It stays within 2 and 14.4 times, so that an outage still pages on a long window, and under one half.
      - record: sla_planner:fast_burn_miss_ratio
        expr: clamp_max(clamp(6 * sla_planner:objective_window_days, 2, 14.4) * sla_planner:allowed_miss_ratio, 0.5)
      # The miss ratio that spends three eighths of it in 6 hours: 1.5 times the allowed share for a day. It stays
      # within 1.2 and 3 times, because the planner spends nearly the allowed share on purpose.
      - record: sla_planner:slow_burn_miss_ratio
        expr: clamp(1.5 * sla_planner:objective_window_days, 1.2, 3) * sla_planner:allowed_miss_ratio
      - record: sla_planner:miss_ratio:rate5m
        expr: |
          sum by (policy_namespace, policy) (rate(sla_planner_missed_requests_total[5m]))
          / sum by (policy_namespace, policy) (rate(sla_planner_requests_total[5m]))
      - record: sla_planner:miss_ratio:rate30m
        expr: |
          sum by (policy_namespace, policy) (rate(sla_planner_missed_requests_total[30m]))
          / sum by (policy_namespace, policy) (rate(sla_planner_requests_total[30m]))
      - record: sla_planner:miss_ratio:rate6h
        expr: |
          sum by (policy_namespace, policy) (rate(sla_planner_missed_requests_total[6h]))
          / sum by (policy_namespace, policy) (rate(sla_planner_requests_total[6h]))
