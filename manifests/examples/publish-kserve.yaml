# The planner decides, and the ScaledObject that KServe creates writes. It needs a KServe that has spec.scaling.keda.
# KServe names the Deployment NAME-kserve, and that of spec.prefill NAME-kserve-prefill. With a worker they are the
# LeaderWorkerSets NAME-kserve-mn and NAME-kserve-mn-prefill. Give spec.prefill a scaling section of its own.
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata: {name: phi, namespace: serving}
spec:
  mode: Publish
  objective: {ttft: 1s, itl: 50ms}
  components:
    aggregated:
      scaleTargetRef: {kind: Deployment, name: phi-kserve}
      maxReplicas: 16
---
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata: {name: phi, namespace: serving}
spec:
  model: {uri: "hf://microsoft/phi-4", name: phi}
  router: {gateway: {}, route: {}, scheduler: {}}
  template:
    containers:
      - name: main
        resources:
          limits: {nvidia.com/gpu: 1}
  scaling: # in place of replicas
    minReplicas: 1
    maxReplicas: 16
    keda:
      advanced:
        horizontalPodAutoscalerConfig:
          behavior: # as in publish-keda.yaml
            scaleUp: {stabilizationWindowSeconds: 0}
            scaleDown: {stabilizationWindowSeconds: 0}
      triggers:
        - type: prometheus
          metricType: AverageValue # with a threshold of 1, the replicas equal the value
          metadata:
            serverAddress: http://prometheus-operated.monitoring:9090
            query: max(sla_planner_desired_replicas{policy_namespace="serving", policy="phi", component="aggregated"})
            threshold: "1"
            ignoreNullValues: "false" # without a decision, hold; the default would read it as zero
