# The planner decides and KEDA writes.
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: mistral, namespace: serving}
spec:
  mode: Publish
  objective: {ttft: 1s, itl: 50ms}
  components:
    aggregated:
      scaleTargetRef: {kind: Deployment, name: mistral}
      maxReplicas: 16
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: mistral, namespace: serving}
spec:
  scaleTargetRef: {name: mistral}
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      # The planner has stabilised the count already, so pass it straight on. An HPA ignores a change of under 10%;
      # from ten replicas up, also set tolerance: 0 in both directions where the cluster supports it.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 0}
        scaleDown: {stabilizationWindowSeconds: 0}
  triggers:
    - type: prometheus
      metricType: AverageValue # with a threshold of 1, the replicas equal the value
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: max(sla_planner_desired_replicas{policy_namespace="serving", policy="mistral", component="aggregated"})
        threshold: "1"
        ignoreNullValues: "false" # without a decision, hold; the default would read it as zero
