"""What a policy's schedules ask for at a given time: minimums, expected traffic, or sleep."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from sla_planner.planning.reasons import Reason
from sla_planner.planning.snapshot import Cause, Snapshot, Workload
from sla_planner.policy import Policy, Role, Schedule
from sla_planner.policy.values import Expectation

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def lead_s(snapshot: Snapshot) -> float:
    """Components wake together, so a schedule acts as early as the slowest one needs."""
    startups_s = (one.startup_s or 0.0 for one in snapshot.workloads.values() if isinstance(one, Workload))
    return max(startups_s, default=0.0) + snapshot.readings.window_s


def scheduled_minimums(policy: Policy, now_s: float, lead_s: float) -> dict[Role, int]:
    """Each component's highest minimum among the windows that are open, or that open within `lead_s`.

    Expected traffic keeps a model awake, even while there is no model to size for it.
    """
    active = [one for one in policy.spec.schedules if _windows(one, now_s, now_s + lead_s)]
    return {
        role: max((one.min_replicas.get(role, int(one.expect is not None)) for one in active), default=0)
        for role in policy.spec.components
    }


def sleeps(policy: Policy, now_s: float, lead_s: float) -> bool:
    """Whether the model is to sleep both now and when a replica that started now would serve."""
    nights = [one for one in policy.spec.schedules if one.sleep]
    covered = all(any(_windows(one, time_s, time_s) for one in nights) for time_s in (now_s, now_s + lead_s))
    return covered and not any(scheduled_minimums(policy, now_s, lead_s).values())


def expectations(policy: Policy, now_s: float, lead_s: float) -> list[Expectation]:
    return [one.expect for one in policy.spec.schedules if one.expect and _windows(one, now_s, now_s + lead_s)]


def passed(policy: Policy, now_s: float) -> Iterator[Cause]:
    """A date in the past does not make a policy invalid, or every launch would end by breaking its policy."""
    for index, one in enumerate(policy.spec.schedules):
        if one.date and _window(one, one.date)[1] <= now_s:
            name, last = ("endDate", one.end_date) if one.end_date else ("date", one.date)
            yield Cause(Reason.SCHEDULE_PASSED, f"spec.schedules[{index}].{name}: the window of {last} is in the past")


def expect_windows(policy: Policy, from_s: float, until_s: float) -> list[tuple[float, float]]:
    return [window for one in policy.spec.schedules if one.expect for window in _windows(one, from_s, until_s)]


def _windows(schedule: Schedule, from_s: float, until_s: float) -> list[tuple[float, float]]:
    """When each window opens and closes, of those that are open at some time between these two."""
    first, last = (datetime.fromtimestamp(each, ZoneInfo(schedule.time_zone)).date() for each in (from_s, until_s))
    days = (first + timedelta(days=offset) for offset in range(-1, (last - first).days + 1))
    weekly = (day for day in days if _DAYS[day.weekday()] in (schedule.days or _DAYS))
    windows = (_window(schedule, day) for day in ([schedule.date] if schedule.date else weekly))
    return [(opens_s, closes_s) for opens_s, closes_s in windows if opens_s <= until_s and from_s < closes_s]


def _window(schedule: Schedule, day: date) -> tuple[float, float]:
    zone = ZoneInfo(schedule.time_zone)
    opens = datetime.combine(day, schedule.start or time(), zone)
    closes = datetime.combine(schedule.end_date or day, schedule.end or time(), zone)
    return opens.timestamp(), (closes + timedelta(days=schedule.end is None or closes <= opens)).timestamp()
