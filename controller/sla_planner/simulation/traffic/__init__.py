"""The load to serve: request traces, their files, and the demand recorded in a Prometheus's history."""
