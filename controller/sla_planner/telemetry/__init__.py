"""PromQL to readings, with each engine as a table of data. The only importer of prometheus_api_client."""

from sla_planner.telemetry._connection import Connection
from sla_planner.telemetry._subject import Pods, Subject

__all__ = ["Connection", "Pods", "Subject"]
