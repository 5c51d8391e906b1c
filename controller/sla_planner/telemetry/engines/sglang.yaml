name: sglang
title: SGLang
verified: read
verifiedOn: the source of 1.0.1
precedence: 20
prefixes: ["sglang:", sglang_]
presence: [num_running_reqs, num_queue_reqs, num_requests_total, max_total_num_tokens]
needs: --enable-metrics
decodeWaitsForPrefill: true
rankLabels: [dp_rank, worker_id]
repeatLabels: [pp_rank, tp_rank, moe_ep_rank]
stageLabel: pp_rank
# With --enable-priority-scheduling. Another flag decides whether high or low values go first.
priorities: {label: priority, gaugeTotals: true}
measures:
  running: num_running_reqs
  # The bootstrap and transfer queues wait for the other component, so they are in flight but not waiting.
  waiting:
    metrics: [num_queue_reqs, num_decode_prealloc_queue_reqs]
    add: true
  backlogGrowth:
    metrics:
      - num_running_reqs
      - num_queue_reqs
      - num_prefill_bootstrap_queue_reqs
      - num_prefill_prealloc_queue_reqs
      - num_prefill_inflight_queue_reqs
      - num_decode_prealloc_queue_reqs
      - num_decode_transfer_queue_reqs
    add: true
  kvUsage: token_usage
  kvTokens: max_total_num_tokens
  # The Prometheus operator sets a label `endpoint` of its own, and renames the engine's. gRPC calls are not counted.
  arrivals:
    metrics:
      - http_requests_total{method="POST",endpoint=~"/(vertex_)?generate|/invocations|/api/(chat|generate)|/v1/((chat/)?completions|responses|messages)"}
      - http_requests_total{method="POST",exported_endpoint=~"/(vertex_)?generate|/invocations|/api/(chat|generate)|/v1/((chat/)?completions|responses|messages)"}
    partial: true
  # /health_generate also answers 503, but to a GET.
  refused: http_responses_total{method="POST",status_code="503"}
  failed: http_responses_total{method="POST",status_code=~"50[024]"}
  # A client that hangs up is answered 400 too. That request is also counted as aborted, so it stays in the demand.
  clientErrors: http_responses_total{method="POST",status_code=~"400|413|422"}
  aborted: num_aborted_requests_total
  completions: [num_requests_total, e2e_request_latency_seconds_count]
  promptTokens: prompt_tokens_total
  finishedTokens: generation_tokens_total
  liveTokens: inter_token_latency_seconds_count
  cacheHits: cached_tokens_total
  cacheLookups: prompt_tokens_total
  # Without streaming, it records the time to the fiftieth token.
  ttft:
    metrics: ['time_to_first_token_seconds{is_streaming!~"[Ff]alse"}', time_to_first_token_seconds]
    recorded: firstToken
    partial: true
  itl:
    metrics: [request_time_per_output_token_seconds, inter_token_latency_seconds, time_per_output_token_seconds]
    perToken: [inter_token_latency_seconds, time_per_output_token_seconds]
  inputTokens: prompt_tokens_histogram
  outputTokens: generation_tokens_histogram
  duration: e2e_request_latency_seconds
  prefillTime: per_stage_req_latency_seconds{stage="prefill_forward"}
  queueTime: queue_time_seconds
