"""Decisions as Prometheus metrics."""

from sla_planner.exporter._exporter import Exporter

__all__ = ["Exporter"]
