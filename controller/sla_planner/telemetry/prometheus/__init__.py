"""The connection to Prometheus: its address, credentials and deadlines. The only importer of prometheus_api_client."""
