"""The model as one replica's timings: seeded from a profile, and read back for simulation."""

from dataclasses import dataclass

import numpy as np

from sla_planner.planning import constants
from sla_planner.planning.arrays import NEGLIGIBLE, Array
from sla_planner.planning.decision import Latency
from sla_planner.planning.latency.forms import (
    DecodeForm,
    PrefillForm,
    mix_of,
)
from sla_planner.planning.latency.learning import LatencyState, LearnedHardware
from sla_planner.planning.latency.regression import (
    Regression,
    fit_curve,
    fit_form,
)
from sla_planner.planning.snapshot import DecodePoint, PrefillPoint, Profile
from sla_planner.policy import WorkloadId


@dataclass(frozen=True, slots=True)
class PerformanceModel:
    """What the planner has learned about one replica."""

    _prefill: Array
    _decode: Array
    kv_capacity_tokens: float | None

    @property
    def ttft_overhead_s(self) -> float:
        """The part of TTFT that keeps no replica busy, such as routing and KV transfer."""
        return float(self._prefill[0])

    def prefill_time_s(self, input_tokens: float) -> float:
        return float(PrefillForm().work(self._prefill) @ mix_of(input_tokens, 1))

    def step_time_s(self, batch: float, context_tokens: float) -> float:
        return float(DecodeForm(False).step_s(self._decode, np.array(batch), np.array(context_tokens)))


def performance_of(state: LatencyState, key: WorkloadId | None = None) -> PerformanceModel | None:
    usable = [each for other, each in state.hardware.items() if key is None or other == key or other.role != key.role]
    fitted = {
        latency: (regression.coefficients, hardware.kv_capacity_tokens)
        for hardware in (state.profiled, *reversed(usable))
        for latency, regression in hardware.regressions.items()
        if regression.coefficients is not None
    }
    return PerformanceModel(fitted["ttft"][0], *fitted["itl"]) if len(fitted) == 2 else None


def seeded_by(profile: Profile) -> LatencyState:
    """A profile's point is a mean over a long steady run, so it counts as `RECENT_WINDOWS` windows."""
    prefill, decode = fit_prefill(profile.prefill), fit_decode(profile.decode)
    regressions: dict[Latency, Regression] = {
        "ttft": Regression(coefficients=prefill, prior=prefill),
        "itl": Regression(coefficients=decode, prior=decode),
    }
    return LatencyState(
        profiled=LearnedHardware("", regressions, kv_capacity_tokens=profile.kv_capacity_tokens or None)
    )


def fit_prefill(points: tuple[PrefillPoint, ...]) -> Array | None:
    points = tuple(point for point in points if point.time_s > 0)
    if not points:
        return None
    load = NEGLIGIBLE * np.array([mix_of(point.input_tokens, 1) for point in points])
    times_s = np.array([point.time_s for point in points])
    return fit_form(PrefillForm(), load, times_s, np.full(len(points), constants.RECENT_WINDOWS))


def fit_decode(points: tuple[DecodePoint, ...]) -> Array | None:
    rows = np.array([(point.batch, point.context_tokens, point.itl_s) for point in points if point.itl_s > 0])
    if not len(rows):
        return None
    form, (batch, context, itl_s) = DecodeForm(prefills_too=False), rows.T
    typical_batch, typical_context, typical_s = np.median(rows, axis=0)
    prior = form.prior(mix_of(typical_context, 1) * typical_batch / typical_s, typical_s)
    return fit_curve(
        lambda trial: form.step_s(trial, batch, context), itl_s, np.full(len(rows), constants.RECENT_WINDOWS), prior
    )
