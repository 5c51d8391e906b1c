"""The guards between a proposed count and a decided one. Each may change the count, and then says why."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from sla_planner.planning._decision import Adjustment
from sla_planner.planning._reasons import Reason
from sla_planner.planning._snapshot import Cause
from sla_planner.policy import Component, Role, Schedule

_MAX_STEP_UP = 8  # or a doubling, if that is more: one wild reading cannot claim the cluster
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclass(frozen=True, slots=True)
class Proposal:
    adjustments: tuple[Adjustment, ...]

    @classmethod
    def of(cls, current: int, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        return cls((Adjustment(reason, current, replicas, detail),))

    @property
    def current(self) -> int:
        return self.adjustments[0].before

    @property
    def reason(self) -> Reason:
        return self.adjustments[0].reason

    @property
    def replicas(self) -> int:
        return self.adjustments[-1].after

    def adjusted(self, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        if replicas == self.replicas:
            return self
        return Proposal((*self.adjustments, Adjustment(reason, self.replicas, replicas, detail)))

    def kept_up_to(self, replicas: int, reason: Reason, detail: str = "") -> "Proposal":
        """Limit a shrink. It never adds a replica."""
        return self.adjusted(max(self.replicas, min(self.current, replicas)), reason, detail)


def hold(proposal: Proposal, cause: Cause) -> Proposal:
    """Paused, or someone else's to write. This is recorded even when nothing else was wanted."""
    return Proposal(
        (*proposal.adjustments, Adjustment(cause.reason, proposal.replicas, proposal.current, cause.detail))
    )


def remember(
    wanted: tuple[tuple[float, int], ...], now_s: float, count: int, delay_s: float
) -> tuple[tuple[float, int], ...]:
    """The proposals within the delay that could still be its peak: oldest and highest first."""
    return (*((at_s, n) for at_s, n in wanted if n > count and 0 <= now_s - at_s < delay_s), (now_s, count))


def hold_recent_peak(proposal: Proposal, wanted: tuple[tuple[float, int], ...], now_s: float) -> Proposal:
    """Keep a replica that was wanted lately: getting it back would take a whole start-up."""
    at_s, peak = wanted[0]
    return proposal.kept_up_to(peak, Reason.SCALE_DOWN_STABILIZED, f"{peak} were wanted {now_s - at_s:.0f} s ago")


def limit_rate(proposal: Proposal) -> Proposal:
    if proposal.reason is Reason.FALLBACK_REPLICAS:  # the policy's own number, not one from a reading
        return proposal
    current = proposal.current
    fewest = current // 2 if proposal.reason is Reason.SIZED else 0
    most = max(2 * current, current + _MAX_STEP_UP)
    return proposal.adjusted(min(max(proposal.replicas, fewest), most), Reason.RATE_LIMITED)


def keep_in_bounds(proposal: Proposal, component: Component, scheduled: int) -> Proposal:
    if proposal.reason is not Reason.ASLEEP:
        proposal = proposal.adjusted(max(proposal.replicas, component.min_replicas), Reason.AT_MINIMUM)
    proposal = proposal.adjusted(max(proposal.replicas, scheduled), Reason.SCHEDULED_MINIMUM)
    return proposal.adjusted(min(proposal.replicas, component.max_replicas), Reason.AT_MAXIMUM)


def scheduled_minimum(schedules: tuple[Schedule, ...], role: Role, now_s: float, lead_s: float) -> int:
    """The highest minimum among the windows that are open, or that open within `lead_s`."""
    return max((s.min_replicas.get(role, 0) for s in schedules if _is_open(s, now_s, lead_s)), default=0)


def _is_open(schedule: Schedule, now_s: float, lead_s: float) -> bool:
    zone = ZoneInfo(schedule.time_zone)
    today = datetime.fromtimestamp(now_s, zone).date()
    for day in (today + timedelta(days=offset) for offset in (-1, 0, 1)):
        opens = datetime.combine(day, schedule.start, zone)
        closes = datetime.combine(day + timedelta(days=schedule.end <= schedule.start), schedule.end, zone)
        if (
            _DAYS[day.weekday()] in (schedule.days or _DAYS)
            and opens.timestamp() - lead_s <= now_s < closes.timestamp()
        ):
            return True
    return False
