"""Kubernetes: SLAPolicy resources (`policies`), what they scale (`workloads`), and the API requests (`client`)."""
