"""An autoscaler for LLM serving on Kubernetes. `policy` and `planning` are its Python API; the rest is internal."""
