"""Whether a component's series speak for all of it: idle, missing and stale are different things."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from sla_planner.planning import Cause, Missing, Reason
from sla_planner.telemetry._claims import Claim
from sla_planner.telemetry._series import EngineSeries, Place
from sla_planner.telemetry._subject import Pods
from sla_planner.telemetry._timing import Timing
from sla_planner.telemetry._words import listed

_DISCOVERY_S = 30.0  # how long Prometheus may take to learn of a new pod, before its first scrape


class Patience:
    """Tells how long a condition has held over successive readings, so that a passing one raises no doubt."""

    def __init__(self) -> None:
        self._before: dict[Hashable, float] | None = None
        self._now: dict[Hashable, float] = {}

    def held_s(self, condition: Hashable, time_s: float) -> float:
        """At the first reading there is no telling, and it counts as having held for ever."""
        since_s = -math.inf if self._before is None else self._before.get(condition, time_s)
        self._now[condition] = since_s
        return time_s - since_s

    def end_reading(self) -> None:
        self._before, self._now = self._now, {}


@dataclass(frozen=True, slots=True)
class Moment:
    time_s: float
    timing: Timing
    patience: Patience


@dataclass(frozen=True, slots=True)
class Coverage:
    """With no fresh target and nothing `missing`, the component is scraped but has served no request yet."""

    fresh: frozenset[Place] = frozenset()
    missing: Missing | None = None
    doubt: Cause | None = None
    note: Cause | None = None


def cover(claim: Claim, owner: str, pods: Pods | None, moment: Moment) -> Coverage:
    time_s = moment.time_s
    grace_s = _DISCOVERY_S + moment.timing.scrape_s
    new = {pod for pod in (pods.ready if pods else ()) if moment.patience.held_s(("ready", pod), time_s) <= grace_s}
    fresh = frozenset(one.target for one in fresh_series(claim, time_s, moment.timing))
    if not fresh and (missing := _why_none(claim, owner, pods, time_s)):
        return Coverage(missing=missing, doubt=None if missing.reason is Reason.NO_READY_WORKERS else missing)
    if not (unseen := _unseen(claim, pods, fresh, time_s)):
        return Coverage(fresh, doubt=claim.problem)
    cause = Missing(Reason.PODS_NOT_SCRAPED, f"{owner}: no fresh samples from {listed(sorted(unseen))}")
    # Where targets are not known by pod, any new pod may be the one that has yet to be scraped.
    if unseen <= new or (new and pods and unseen.isdisjoint(pods.ready)):
        return Coverage(fresh, doubt=claim.problem, note=cause)
    return Coverage(fresh, missing=None if fresh else cause, doubt=claim.problem or cause)


def fresh_series(claim: Claim, time_s: float, timing: Timing) -> list[EngineSeries]:
    return [one for one in claim.series if one.values.get(time_s, math.inf) <= timing.oldest_fresh_s]


def _why_none(claim: Claim, owner: str, pods: Pods | None, time_s: float) -> Missing | None:
    if pods is not None and not pods.ready:
        return Missing(Reason.NO_READY_WORKERS, f"no {owner} worker is ready")
    if claim.problem:
        return claim.problem
    if ages_s := [one.values[time_s] for one in claim.series if time_s in one.values]:
        return Missing(Reason.STALE_DATA, f"{owner}: the newest sample is {min(ages_s):.0f} s old")
    up, down = _scraped(claim, time_s)
    if vanished := sorted(one.name for one in claim.series if one.target in up):
        return Missing(Reason.NO_SERIES, f"{owner}: {listed(vanished)} is scraped, but the engine's series are gone")
    if up:
        return None
    if down:
        return Missing(Reason.PODS_NOT_SCRAPED, f"{owner}: Prometheus fails to scrape {listed(sorted(down.values()))}")
    if claim.series:
        return Missing(Reason.NO_SERIES, f"{owner}: Prometheus returns none of its series")
    whose = f"the pods {listed(sorted(pods.ready))}" if pods else "its pods"
    return Missing(
        Reason.NO_SERIES, f"{owner}: no series has the namespace and pod labels of {whose}; a selector can name others"
    )


def _unseen(claim: Claim, pods: Pods | None, fresh: frozenset[Place], time_s: float) -> set[str]:
    """What should have fresh samples and has none."""
    quiet = {one.target: one.name for one in claim.series if one.target not in fresh}
    up, down = _scraped(claim, time_s)
    if pods is None:  # only a failing scrape tells a lost target from one that has gone
        return {name for target, name in quiet.items() if target in down}
    if claim.selector and pods.ready.isdisjoint(one.pod for one in (*claim.series, *claim.scrapes)):
        # Its targets can only be counted, and one of them may speak for many pods.
        broken = {name for target, name in (quiet | down).items() if target not in fresh}
        return broken if len(fresh) < len(pods.ready) else set()
    heard = {one.pod for one in claim.series if one.target in fresh}
    return set(pods.ready - heard - {name for target, name in up.items() if target not in quiet})


def _scraped(claim: Claim, time_s: float) -> tuple[dict[Place, str], dict[Place, str]]:
    """The targets that are up, and those that are down. A sidecar that answers does not make up for an engine."""
    down = {one.target: one.name for one in claim.scrapes if one.values.get(time_s) == 0}
    return {
        one.target: one.name for one in claim.scrapes if one.values.get(time_s) == 1 and one.target not in down
    }, down
