# Every field of sla-planner.dev/v1alpha1 as released. This file must load, with the same meaning, for ever.
apiVersion: sla-planner.dev/v1alpha1
kind: SLAPolicy
metadata:
  name: llama
  namespace: serving
  labels: {team: chat}
  annotations: {sla-planner.dev/paused: "true"}
spec:
  objective: {ttft: 500ms, itl: 0.05s, attainment: 99.5%}
  mode: DryRun
  engine: dynamo
  components:
    prefill:
      scaleTargetRef: {apiVersion: nvidia.com/v1alpha1, kind: DynamoGraphDeployment, name: llama, component: Prefill}
      minReplicas: 2
      maxReplicas: 16
      selector: {dynamo_component: prefill}
      gpusPerReplica: 2
      startupTime: 2m30s
      queries:
        running: sum(my_running)
        waiting: sum(my_waiting)
        kvUsage: avg(my_kv_usage)
    decode:
      scaleTargetRef: {kind: Deployment, name: llama-decode}
      maxReplicas: 12
  frontend:
    selector: {model: meta-llama/Llama-3.1-8B}
  queries:
    arrivals: sum(rate(my_arrivals_total[1m]))
    completions: sum(rate(my_completions_total[1m]))
    inputTokens: my_input_tokens
    outputTokens: my_output_tokens
    cachedShare: my_cached_share
    ttft: my_ttft_seconds
    itl: my_itl_seconds
    gatewayQueue: sum(my_queue)
  fallback:
    replicas: {prefill: 4, decode: 6}
    after: 10m
  gpuBudget: {max: 32, pool: h200, priority: 2.5}
  schedules:
    - days: [Mon, Fri]
      start: "08:30"
      end: "18:00"
      timeZone: Europe/Berlin
      minReplicas: {decode: 5}
  scaleDownDelay: 5m
  scaleToZero: {after: 1h}
  profile: /profiles/llama
