"""`explain`: finds a decision, in a running planner or in a record, and shows it as a page of text."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

import requests
from pydantic import TypeAdapter, ValidationError
from urllib3.exceptions import HTTPError

from sla_planner.errors import InputError, PlannerError
from sla_planner.planning import Cause, ComponentDecision, Histogram, Missing, Reading, Reason, Traffic, miss_share
from sla_planner.planning.decision import LatencyEstimate, RuleSettings, describe_verdict, observed
from sla_planner.planning.snapshot import EngineReadings, Workload
from sla_planner.policy import Objective, WorkloadId
from sla_planner.records.files import Record, decode_record, read_entries
from sla_planner.threads import within
from sla_planner.words import duration, format_time, number, percent, printable, quoted

_Row: TypeAlias = tuple[str, str]

_LABEL_WIDTH = 17
_TIMEOUT_S = 10.0  # the planner answers from memory
_MAX_REPLY_BYTES = 4 * 2**20  # a record is a few kilobytes
_MAX_UNASKED = 5  # with more policies than fit a few screens, ask which one
_KEYS = TypeAdapter(list[str])
_FIX = "give --url the planner's --listen address (in a cluster, through kubectl port-forward)"


def fetch_records(url: str, policy: str | None) -> list[Record]:
    """The last record of `policy` (NAME or NAMESPACE/NAME), or of every policy if there are only a few."""
    base, shown = _address(url)
    try:
        keys = _KEYS.validate_json(_get(f"{base}/decisions", shown))
    except ValidationError:
        raise PlannerError(f"{shown} did not answer as a planner does; {_FIX}") from None
    if not keys:
        raise PlannerError(f"the planner at {shown} has made no decision yet; check its log, and that it has a policy")
    records = []
    for key in choose(keys, policy, f"the planner at {shown}"):
        try:
            records.append(decode_record(_get(f"{base}/decisions/{key}", shown))[0])
        except InputError as error:
            raise PlannerError(f"cannot read the answer of {shown}: {error}") from None
    return records


def find_records(path: Path, policy: str | None, at_s: float) -> list[Record]:
    """The same from a record file: the last decisions made up to the second `at_s`."""
    records = (entry.record for entry in read_entries(path, note=lambda _: None))
    last = {record.policy.key: record for record in records if record.decision.time_s < at_s + 1}
    if not last:
        raise PlannerError(f"{path} starts after that time; earlier decisions may be in {path}.1")
    return [last[key] for key in choose(last, policy, str(path))]


def _address(url: str) -> tuple[str, str]:
    """The URL to call, and the same without credentials for messages."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query
    except ValueError:
        valid = False
    if not valid:
        raise InputError("--url is not an address; write it like http://HOST:PORT")
    return parts.geturl().rstrip("/"), f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def choose(keys: Collection[str], policy: str | None, source: str) -> list[str]:
    chosen = sorted(key for key in keys if policy in (None, key, key.partition("/")[2]))
    if not chosen:
        raise PlannerError(f"{source} has no decision for {quoted(policy or '')}; it has {', '.join(sorted(keys))}")
    if len(chosen) > _MAX_UNASKED:
        raise InputError(f"name one of the {len(chosen)} policies: {', '.join(chosen)}")
    return chosen


def _get(url: str, shown: str) -> bytes:
    def download() -> bytes:
        with requests.get(url, timeout=_TIMEOUT_S, stream=True, allow_redirects=False) as response:
            if response.status_code != requests.codes.ok:
                raise PlannerError(f"{shown} answered HTTP {response.status_code}; {_FIX}")
            return response.raw.read(_MAX_REPLY_BYTES, decode_content=True)

    try:
        return within(_TIMEOUT_S, download)
    except (TimeoutError, requests.Timeout):
        raise PlannerError(f"{shown} did not answer within {_TIMEOUT_S:g} s; {_FIX}") from None
    except (requests.RequestException, HTTPError):
        raise PlannerError(f"cannot reach a planner at {shown}; {_FIX}") from None


def explain(record: Record) -> str:
    """In the order in which the decision was made: readings, forecast, model, sizing, guards."""
    sections = {
        f"{record.policy.key} at {format_time(record.decision.time_s)}": _summary(record),
        f"Readings over {duration(record.snapshot.readings.window_s)}": _traffic(record),
        **{_heading(role, part): _component(record, role) for role, part in record.decision.components.items()},
    }
    return "\n\n".join(
        "\n".join([heading, *(f"  {label:<{_LABEL_WIDTH}}{printable(text)}" for label, text in rows)])
        for heading, rows in sections.items()
    )


def _summary(record: Record) -> Iterator[_Row]:
    decision, objective = record.decision, record.policy.spec.objective
    if seen := observed(record.policy, decision):
        yield "Seen", seen
    yield "Decision", ", ".join(_heading(role, part) for role, part in decision.components.items())
    if record.outcome:
        yield "Outcome", record.outcome
    if decision.dry_run:
        yield "Dry run", describe_verdict(record.policy, decision, decision.dry_run)
    limits = " and ".join(f"{name.upper()} {duration(limit_s)}" for name, limit_s in objective.limits_s.items())
    yield "Objective", f"{objective.attainment * 100:g}% of requests within {limits}"
    if decision.attainment is not None:
        budget = decision.error_budget_left
        left = "" if budget is None else f"; error budget {f'{percent(budget)} left' if budget > 0 else 'spent'}"
        yield "Attainment", f"{percent(decision.attainment)} over the last {duration(objective.window_s)}{left}"
    if decision.attainment_bounds and decision.attainment_coverage is not None:
        allowed, coverage = _range(*decision.attainment_bounds), percent(decision.attainment_coverage)
        yield "", f"The counters allow {allowed}. Latency was measured on {coverage} of requests."
    if record.price_per_hour is not None:
        per_token = decision.cost_per_million_tokens
        tokens = "" if per_token is None else f", {number(per_token)} for a million tokens"
        yield "Cost", f"{number(record.price_per_hour)} an hour{tokens}"
    if decision.miss_price is not None:
        yield "Price of a miss", f"{number(decision.miss_price)} GPU-seconds"
    yield "Model", "trusted" if decision.model_trusted else "not trusted"
    yield from _advised("Fallback", decision.fallback) if decision.fallback else [("Fallback", "off")]
    for note in decision.notes:
        yield from _advised("Note", note)


def _traffic(record: Record) -> Iterator[_Row]:
    readings, traffic = record.snapshot.readings, record.snapshot.readings.traffic
    yield "Arrivals", _reading(traffic.arrivals_per_s, "{} requests/s")
    yield "Completions", _reading(traffic.completions_per_s, "{} requests/s")
    unserved = {"Refused": traffic.refused_per_s, "Failed": traffic.failed_per_s, "Aborted": traffic.aborted_per_s}
    for label, rate in unserved.items():
        if rate and not isinstance(rate, Missing):
            yield label, _reading(rate, "{} requests/s")
    yield "Input", _reading(traffic.input_tokens, "{} tokens a request")
    if not isinstance(traffic.cached_share, Missing):
        yield "Cached", f"{percent(traffic.cached_share)} of input tokens"
    yield "Output", _reading(traffic.output_tokens, "{} tokens a request")
    yield from _latencies(traffic, record.policy.spec.objective)
    if not isinstance(traffic.gateway_queue, Missing):
        yield "Gateway queue", _reading(traffic.gateway_queue, "{} requests")
    if readings.batch:
        yield "Batch", _reading(readings.batch.started_per_s, "{} requests/s besides")
    if readings.backlog is not None:
        yield "Backlog", _reading(readings.backlog, "{} batch requests")
    for doubt in readings.doubts:
        yield "Doubt", _cause(doubt)
    if record.snapshot.gpu_allowance is not None:
        yield "GPU allowance", f"{record.snapshot.gpu_allowance} from the pool {record.policy.spec.gpu_budget.pool}"


def _latencies(traffic: Traffic, objective: Objective) -> Iterator[_Row]:
    yield "TTFT", _latency(traffic.ttft_s, objective.ttft_s)
    yield "ITL", _latency(traffic.itl_s, objective.itl_s)
    if "e2e" in objective.limits_s:
        yield "E2E", _latency(traffic.e2e_s, objective.e2e_s)


def _heading(role: WorkloadId, part: ComponentDecision) -> str:
    return f"{role} {part.change if part.adjustments else 'is undecided'}"


def _component(record: Record, role: WorkloadId) -> Iterator[_Row]:
    part, engines = record.decision.components[role], record.snapshot.readings.engines[role]
    yield "Replicas", _workload(record.snapshot.workloads[role])
    yield "Engines", _engines(engines)
    if part.stuck_pods:
        yield "No progress", f"{', '.join(part.stuck_pods)}; a shrink removes these first"
    if role.variant:
        yield "Variant", _variant(part)
    if engines.traffic:
        yield from _latencies(engines.traffic, record.policy.spec.objective)
    if part.demand_tokens_per_s is not None:
        yield "Demand", f"{number(part.demand_tokens_per_s)} tokens/s"
    if part.forecast_tokens_per_s is not None:
        ahead = "" if part.startup_s is None else f", one start-up ({duration(part.startup_s)}) ahead"
        yield "Forecast", f"{number(part.forecast_tokens_per_s)} tokens/s{ahead}"
    for name, estimate in part.latencies.items():
        yield f"{name.upper()} model", _estimate(estimate)
    if part.rule:
        yield from _rule(part.rule, None if role.variant else part.gpus_per_replica)
    yield "Expected misses", _misses(part)
    for index, one in enumerate(part.adjustments):
        yield "Guard" if index else "Proposal", f"{one.before} -> {one.after}  {_cause(Cause(one.reason, one.detail))}"
    if part.limited_by:
        yield "", part.limited_by.advice


def _rule(rule: RuleSettings, gpus: int | None) -> Iterator[_Row]:
    spare = f", and {rule.spare:.1f} spare replicas" if rule.spare else ""
    keeps = f"keeps {rule.headroom:.2f} times the load of the last {duration(rule.memory_s)}{spare}"
    yield "Rule", f"{keeps}; holds a peak for {duration(rule.hold_s)}"
    if rule.period_s:
        yield "", f"It expects the rises that have come every {duration(rule.period_s)}."
    hours = number(rule.replayed_replicas * (gpus or 1) * rule.replayed_s / 3600)
    chosen = "that" if rule.margin == 1 else f"{rule.headroom / rule.margin:.2f} times"
    met, unit = percent(rule.replayed_attainment), "GPU" if gpus else "replica"
    yield "", f"Over the last {duration(rule.replayed_s)}, {chosen} would have met {met} on {hours} {unit}-hours."
    if rule.margin != 1:
        more, pace = ("more", "ahead of") if rule.margin > 1 else ("less", "behind")
        yield "", f"It keeps {percent(abs(rule.margin - 1))} {more}, as misses are {pace} that plan."


def _variant(part: ComponentDecision) -> str:
    share = "an unknown share" if part.load_share is None else percent(part.load_share)
    cost = "" if part.cost_per_hour is None else f" costs {number(part.cost_per_hour)} an hour and"
    takes = "is not yet measured" if part.capacity_per_s is None else f"can take {number(part.capacity_per_s)} a second"
    return f"gets {share} of the requests; one replica{cost} {takes}"


def _workload(workload: Workload | Missing) -> str:
    if isinstance(workload, Missing):
        return _missing(workload)
    facts = [f"{workload.ready} of {workload.desired} ready"]
    facts += [f"{workload.draining} draining"] if workload.draining else []
    facts += [f"{workload.unschedulable} unschedulable"] if workload.unschedulable else []
    facts += [f"{workload.gpus_per_replica} GPU each"] if workload.gpus_per_replica else []
    return ", ".join(facts)


def _engines(engines: EngineReadings) -> str:
    if isinstance(engines.running, Missing) and engines.running == engines.waiting:
        return _missing(engines.running)
    facts = [f"running {_reading(engines.running)}", f"waiting {_reading(engines.waiting)}"]
    if not isinstance(engines.kv_usage, Missing):
        facts.append(f"KV cache {percent(engines.kv_usage)} used")
    return ", ".join(facts)


def _estimate(estimate: LatencyEstimate) -> str:
    error = "" if estimate.model_error is None else f", recent error {percent(estimate.model_error, up=True)}"
    return (
        f"predicted {duration(estimate.predicted_s)}, observed {duration(estimate.observed_s)}, "
        f"correction factor {estimate.correction:.2f}{error}"
    )


def _misses(part: ComponentDecision) -> str:
    """At the present count, and one either side of each count that was proposed or chosen."""
    shown = {part.current} | {adjustment.after + offset for adjustment in part.adjustments for offset in (-1, 0, 1)}
    misses = [f"{percent(share, up=True)} with {n}" for n, share in sorted(part.expected_misses.items()) if n in shown]
    return ", ".join(misses) or "not estimated"


def _range(low: float, high: float) -> str:
    return f"{percent(low)} to {percent(high, up=True)}"


def _latency(histogram: Histogram | Missing, limit_s: float) -> str:
    if isinstance(histogram, Missing):
        return _missing(histogram)
    if math.isinf(limit_s):
        return f"mean {duration(histogram.mean)}"
    share = miss_share(histogram, limit_s)
    bounds = f" (the buckets allow {_range(share.low, share.high)})" if share.high > share.low else ""
    bounds = " (estimated from the mean)" if share.high - share.low == 1 else bounds
    return f"mean {duration(histogram.mean)}; {percent(share.estimate, up=True)} over {duration(limit_s)}{bounds}"


def _reading(reading: Reading | Histogram, template: str = "{}") -> str:
    if isinstance(reading, Missing):
        return _missing(reading)
    return template.format(number(reading.mean if isinstance(reading, Histogram) else reading))


def _missing(missing: Missing) -> str:
    return "no requests" if missing.reason is Reason.IDLE else f"missing ({missing.reason})"


def _advised(label: str, cause: Cause) -> list[_Row]:
    return [(label, _cause(cause)), ("", cause.reason.advice)]


def _cause(cause: Cause) -> str:
    return f"{cause.reason}: {cause.detail}" if cause.detail else cause.reason
