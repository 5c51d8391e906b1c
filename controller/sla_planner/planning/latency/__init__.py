"""The performance model: how latency and the share of missed requests follow the load on one replica."""
