apiVersion: v2
name: sla-planner
description: An autoscaler for LLM serving that meets a latency objective on the fewest GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [autoscaling, llm, gpu, slo]
