# The planner decides and an HPA writes. The HPA needs the gauge as an external metric; with prometheus-adapter:
#
#   externalRules:
#     - seriesQuery: sla_planner_desired_replicas
#       resources: {overrides: {policy_namespace: {resource: namespace}}}
#       metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: gemma, namespace: serving}
spec:
  mode: Publish
  objective: {ttft: 1s, itl: 50ms}
  components:
    aggregated:
      scaleTargetRef: {kind: Deployment, name: gemma}
      maxReplicas: 16
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: gemma, namespace: serving}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: gemma}
  minReplicas: 1
  maxReplicas: 16
  # The planner has stabilised the count already, so pass it straight on. An HPA ignores a change of under 10%;
  # from ten replicas up, also set tolerance: 0 in both directions where the cluster supports it.
  behavior:
    scaleUp: {stabilizationWindowSeconds: 0}
    scaleDown: {stabilizationWindowSeconds: 0}
  metrics:
    - type: External
      external:
        metric:
          name: sla_planner_desired_replicas
          selector:
            matchLabels: {policy: gemma, component: aggregated}
        target: {type: AverageValue, averageValue: "1"} # so the replicas equal the value
