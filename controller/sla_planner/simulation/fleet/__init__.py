"""Simulated replicas and routers behind one interface, `Fleet`, and the counters that they expose."""
