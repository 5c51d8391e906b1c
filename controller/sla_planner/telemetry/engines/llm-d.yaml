name: llm-d
title: llm-d gateway
frontend: true
verified: read
verifiedOn: copies of the source whose versions are unknown
precedence: 80
prefixes: [llm_d_epp_, llm_d_router_epp_, inference_objective_, inference_model_, inference_extension_]
presence: [request_total, flow_control_queue_size, request_error_total]
# Older versions have the label on only some of these metrics.
priorities: {label: priority, shedBelow: 0}
measures:
  dispatches: request_total
  # A request that finds no endpoint, or is shed, is counted nowhere else.
  refused: &refused request_error_total{error_code=~".*ResourceExhausted|ServiceUnavailable"}
  # One that is evicted after dispatch is among the dispatches, and not among the errors. 1.0 and older lack this.
  failed: request_outcome_total{outcome="evicted"}
  firstRequests: [request_total, *refused]
  completions: request_duration_seconds_count
  backlogGrowth: flow_control_queue_size
  gatewayQueue: flow_control_queue_size
  # Without streaming it records the whole duration.
  ttft: {metrics: 'request_ttft_seconds{streaming!="false"}', partial: true}
  itl:
    metrics: [request_streaming_tpot_seconds, request_streaming_itl_seconds]
    perToken: [request_streaming_itl_seconds]
    partial: true
  # Token counts are recorded only when the response carries `usage`.
  inputTokens: {metrics: [request_input_tokens, input_tokens], partial: true}
  outputTokens: {metrics: [request_output_tokens, output_tokens], partial: true}
  duration: request_duration_seconds
  cachedTokens: request_cached_tokens
