# The fields that were added to v1alpha1 after its first release.
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: llama, namespace: default}
spec:
  objective: {ttft: 500ms, itl: 50ms, window: 7d, priorities: [0, 10]}
  batch: {backlog: sum(batch_requests_pending), deadline: "06:00", timeZone: Europe/Berlin}
  components:
    aggregated:
      scaleTargetRef: {name: llama}
      maxReplicas: 8
      costPerHour: 9.8
---
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: mixed}
spec:
  objective: {e2e: 20s}
  components:
    aggregated:
      variants:
        - {name: h100, scaleTargetRef: {name: llama-h100}, maxReplicas: 4, costPerHour: 9.8}
        - {name: a100-spot, scaleTargetRef: {name: llama-a100}, minReplicas: 0, maxReplicas: 16, costPerHour: 2.9}
  schedules:
    - {date: "2027-03-15", endDate: "2027-03-17", expect: 3x}
    - {start: "22:00", end: "06:00", sleep: true}
