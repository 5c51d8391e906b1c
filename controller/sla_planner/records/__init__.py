"""Decisions with their inputs: kept in a file or read back from gauges, decided again, and explained."""
