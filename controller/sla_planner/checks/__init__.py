"""Reading a cluster: `doctor` checks a policy, `init` drafts one, and `review` finds every model."""

from dataclasses import dataclass
from enum import StrEnum

from sla_planner.planning import Cause, Reason


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"  # the planner works, but less well than it could
    FAIL = "fail"  # the planner would not scale, or would not meet the objective
    SKIP = "skip"  # there is nothing to judge by yet


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    detail: str
    fix: str | None = None  # every warning and failure has one
    reason: Reason | None = None
    policy: str | None = None
    # Only the check of a metric signal has these.
    query: str | None = None
    series: int | None = None
    value: float | None = None
    age_s: float | None = None

    @classmethod
    def of(cls, name: str, cause: Cause, status: Status = Status.FAIL) -> "Check":
        return cls(name, status, cause.detail or cause.reason, cause.reason.advice, cause.reason)
