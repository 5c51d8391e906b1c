"""What the two Grafana dashboards show."""

from dataclasses import dataclass

from grafana_foundation_sdk.models.common import LineInterpolation

from generate import panels
from generate.panels import Column, Line, Panel, graph, number, timeline

_POLICY_UID = "sla-planner-policy"
_NAME = "{{policy_namespace}}/{{policy}}"
_VARIANT = "{{component}}/{{variant}}"
_HELD_BACK = 'reason=~"AtMaximum|GpuBudget|WaitingForGpus|GpuCountUnknown"'
_MOST_LINES = 10  # a graph of 500 policies shows nothing, so the fleet's graphs show the worst


@dataclass(frozen=True)
class _Scope:
    """Queries on the chosen policies. They drop the planner pod's labels, so a line survives a change of leader."""

    matchers: str

    def gauge(self, name: str, by: str = "", where: str = "") -> str:
        return f"max by ({_join('policy_namespace, policy', by)}) ({self._series(name, where)})"

    def rate(self, name: str, by: str = "policy_namespace, policy") -> str:
        return f"sum by ({by}) (rate({self._series(name)}[$__rate_interval]))"

    def _series(self, name: str, where: str = "") -> str:
        return f"sla_planner_{name}{{{_join(self.matchers, where)}}}"


def _join(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _gpu_numbers(scope: _Scope) -> list[Panel]:
    gpus = f"sum({scope.gauge('held_gpus', 'component')})"
    hours = f"sum_over_time({gpus}[$__range:$__interval]) * $__interval_ms / 3600000"
    cost = "GPU-hours in the period shown, at the price given above. Time without a planner is left out."
    return [
        number("GPUs", "GPUs that the workloads' pods hold now. One with no known GPU count is left out.", gpus),
        number("GPU cost", cost, f"{hours} * $gpu_price", "locale").decimals(0),
    ]


def render_fleet() -> str:
    fleet = _Scope('policy_namespace=~"$namespace"')
    namespace = panels.choice("namespace", "Namespace", "label_values(sla_planner_fallback_active, policy_namespace)")
    return panels.page(
        "sla-planner-fleet",
        "sla-planner / Fleet",
        "Every policy at a glance, and the planner's own health.",
        [namespace.multi(True).include_all(True).all_value(".+")],
        {"Now": _fleet_now(fleet), "Over time": _fleet_history(fleet), "The planner": _planner(fleet)},
    )


def _fleet_now(fleet: _Scope) -> list[Panel]:
    fallback, attainment = fleet.gauge("fallback_active"), fleet.gauge("attainment_ratio")
    objective, held_back = fleet.gauge("objective_attainment_ratio"), fleet.gauge("limited_by", where=_HELD_BACK)
    row = "var-namespace=${__data.fields.Namespace}&var-policy=${__data.fields.Policy}"
    return [
        number("Policies", "Policies that a planner follows.", f"count({fallback})"),
        number(
            "Missing the objective",
            "Policies whose attainment over their own window is below their objective.",
            f"sum({attainment} < bool {objective})",
            colors=panels.RED_IF_ANY,
        ),
        number(
            "In fallback",
            "Policies whose data or model cannot be trusted.",
            f"sum({fallback})",
            colors=panels.ORANGE_IF_ANY,
        ),
        number(
            "Held back",
            "Policies that want more than maxReplicas or a GPU budget allows.",
            f"sum({held_back} or 0 * {fallback})",
            colors=panels.ORANGE_IF_ANY,
        ),
        *_gpu_numbers(fleet),
        panels.policy_table(
            "By policy",
            "Select a policy's name to open it. An empty cell is unknown, or has nothing to report.",
            f"/d/{_POLICY_UID}?{row}&${{datasource:queryparam}}&${{gpu_price:queryparam}}&${{__url_time_range}}",
            Column("Mode", fleet.gauge("policy_info", "mode"), label="mode"),
            Column("Objective", objective, "percentunit"),
            Column("Window", fleet.gauge("objective_window_seconds"), "s"),
            Column("Attainment", attainment, "percentunit"),
            Column("Budget left", fleet.gauge("error_budget_remaining_ratio"), "percentunit", panels.BUDGET_LEFT),
            Column("Fallback", fleet.gauge("fallback_reason", "reason"), colors=[(None, "orange")], label="reason"),
            Column("Held back", held_back, "bool_yes_no", panels.ORANGE_IF_ANY),
            Column("GPUs", f"sum by (policy_namespace, policy) ({fleet.gauge('held_gpus', 'component')})"),
            Column("Cost an hour", fleet.gauge("cost_per_hour")),
            Column("Cost of 1M tokens", fleet.gauge("cost_per_million_tokens")),
        ),
    ]


def _fleet_history(fleet: _Scope) -> list[Panel]:
    correction = fleet.gauge("correction_factor", "component, latency")
    gpus = f"sum by (policy_namespace) ({fleet.gauge('held_gpus', 'component')})"
    return [
        graph(
            "Least error budget left",
            "Below 0, a policy is missing its objective. The planner spends most of the budget, to save GPUs.",
            "percentunit",
            Line(_NAME, f"bottomk({_MOST_LINES}, {fleet.gauge('error_budget_remaining_ratio')})"),
        ),
        graph(
            "Correction factors furthest from 1",
            "Observed latency over predicted. One that stays away from 1 is an error that refitting cannot absorb.",
            "none",
            Line(f"{_NAME} {{{{latency}}}}", f"{correction} and topk({_MOST_LINES}, abs(ln({correction})))"),
        ),
        timeline(
            "Fallback",
            "When each policy could not trust its data or its model, and why.",
            Line(f"{_NAME}: {{{{reason}}}}", fleet.gauge("fallback_reason", "reason")),
        ),
        timeline(
            "Held back",
            "When a limit kept a policy below the count that it wanted.",
            Line(f"{_NAME}: {{{{reason}}}}", fleet.gauge("limited_by", "reason", _HELD_BACK)),
        ),
        panels.stacked(
            graph(
                "GPUs by namespace", "GPUs that the workloads' pods hold.", "none", Line("{{policy_namespace}}", gpus)
            )
        ),
        graph(
            "GPU pools",
            "Each shared budget, and how much of it is held.",
            "none",
            Line("{{gpu_pool}} held", "max by (gpu_pool) (sla_planner_pool_used_gpus)"),
            Line("{{gpu_pool}} size", "max by (gpu_pool) (sla_planner_pool_size_gpus)", dashed=True),
        )
        .min(0)
        .no_value("No pool is configured"),
    ]


def _planner(fleet: _Scope) -> list[Panel]:
    cycles = "sum by (le) (rate(sla_planner_cycle_duration_seconds_bucket[$__rate_interval]))"
    errors = "sum by (reason) (rate(sla_planner_errors_total[$__rate_interval]))"
    return [
        graph(
            "Leaders",
            "Each Lease should have exactly one.",
            "none",
            Line("{{lease}}", "sum by (lease) (sla_planner_leader)"),
            width=8,
        ).min(0),
        graph(
            "Cycle time",
            "When cycles near the interval, give the planner more CPU or split it into shards.",
            "s",
            Line("95th percentile", f"histogram_quantile(0.95, {cycles})"),
            Line("interval", "min(sla_planner_interval_seconds)", dashed=True),
            width=8,
        ).min(0),
        graph(
            "Writes and errors",
            "Changes of a replica count, by result, and the planner's own errors, by reason.",
            "opm",
            Line("write {{result}}", f"60 * {fleet.rate('writes_total', 'result')}"),
            Line("{{reason}}", f"60 * {errors}"),
            width=8,
        ).min(0),
    ]


def render_policy() -> str:
    policy = _Scope('policy_namespace="$namespace", policy="$policy"')
    names = 'label_values(sla_planner_fallback_active{policy_namespace="$namespace"}, policy)'
    return panels.page(
        _POLICY_UID,
        "sla-planner / Policy",
        "One policy: its objective, its decisions and its model.",
        [
            panels.choice("namespace", "Namespace", "label_values(sla_planner_fallback_active, policy_namespace)"),
            panels.choice("policy", "Policy", names),
        ],
        {
            "Now": _policy_now(policy),
            "Is the objective met?": _objective(policy),
            "In a dry run: what would the planner have done?": _dry_run(policy),
            "What was decided, and why?": _decisions(policy),
            "By what rule?": _rule(policy),
            "What is spare for batch?": _batch(policy),
            "How right is the model?": _model(policy),
            "What does it cost?": _cost(policy),
        },
    )


def _policy_now(policy: _Scope) -> list[Panel]:
    def reason_or_none(name: str) -> str:
        none = f'label_replace(0 * {policy.gauge("fallback_active")}, "reason", "None", "", "")'
        return f"{policy.gauge(name, 'reason')} or on (policy_namespace, policy) {none}"

    numbers: list[Panel] = [
        number(
            "Attainment",
            "The estimated share of requests that met every limit over the objective's window.",
            policy.gauge("attainment_ratio"),
            "percentunit",
        ).decimals(1),
        number(
            "Coverage",
            "The share of requests whose latency was observed. The others are never counted as met.",
            policy.gauge("attainment_coverage_ratio"),
            "percentunit",
        ).decimals(0),
        number(
            "Error budget left",
            "The share of the misses allowed in the objective's window. Below 0, the objective is missed.",
            policy.gauge("error_budget_remaining_ratio"),
            "percentunit",
            panels.BUDGET_LEFT,
        ).decimals(0),
        number(
            "Window",
            "The period that the attainment and the error budget cover: the policy's objective.window.",
            policy.gauge("objective_window_seconds"),
            "s",
        ),
        panels.word(
            "Fallback",
            "Why the data or the model cannot be trusted. `kubectl describe slapolicy` has the particulars.",
            reason_or_none("fallback_reason"),
            panels.ORANGE_IF_ANY,
        ),
        panels.word(
            "Limited by", "The guards that changed a proposed count.", reason_or_none("limited_by"), panels.NEUTRAL
        ),
        *_gpu_numbers(policy),
    ]
    return [panel.span(3) for panel in numbers]


def _dry_run(policy: _Scope) -> list[Panel]:
    hours, attainment = (
        {fleet: policy.gauge(f"dry_run_{name}", where=f'fleet="{fleet}"') + unit for fleet in ("planned", "actual")}
        for name, unit in (("gpu_seconds", " / 3600"), ("attainment_ratio", ""))
    )
    began, saved = policy.gauge("dry_run_start_timestamp_seconds"), f"1 - {hours['planned']} / ({hours['actual']} > 0)"
    estimate = "From the fitted miss curve, on the planner's own counts. It is an estimate, not a measurement."
    numbers = [
        number("Dry run so far", "Since it began, or since its policy was last edited.", f"time() - {began}", "s"),
        number("GPU-hours, planned", "What the planner's counts would have held.", hours["planned"]).decimals(1),
        number("GPU-hours, actual", "What the real pods held in the same time.", hours["actual"]).decimals(1),
        number("Would have saved", "Below 0, the planner would have used more.", saved, "percentunit").decimals(0),
        number("Attainment, estimated", estimate, attainment["planned"], "percentunit").decimals(1),
        number("Attainment, actual", "Measured on the same requests.", attainment["actual"], "percentunit").decimals(1),
    ]
    return [panel.no_value("none") for panel in numbers]


def _objective(policy: _Scope) -> list[Panel]:
    objective, requests = policy.gauge("objective_attainment_ratio"), policy.rate("requests_total")
    return [
        graph(
            "Attainment",
            "Over the objective's window. The true value lies between the bounds, which meet when each limit is on a "
            "histogram's bucket edge and every request is observed.",
            "percentunit",
            Line("attainment", policy.gauge("attainment_ratio")),
            Line("at least", policy.gauge("attainment_lower_bound_ratio"), dashed=True),
            Line("at most", policy.gauge("attainment_upper_bound_ratio"), dashed=True),
            Line("objective", objective, dashed=True),
            width=8,
        ).max(1),
        graph(
            "Requests that miss",
            "The share that missed a limit at each moment, estimated from the engines' histograms.",
            "percentunit",
            Line("missed", f"{policy.rate('missed_requests_total')} / ({requests} > 0)"),
            Line("allowed on average", f"1 - {objective}", dashed=True),
            width=8,
        ).min(0),
        graph("Requests", "Arrivals, as the planner read them.", "reqps", Line("arrivals", requests), width=8).min(0),
    ]


def _decisions(policy: _Scope) -> list[Panel]:
    def by_component(legend: str, name: str, dashed: bool = False) -> Line:
        return Line(f"{{{{component}}}} {legend}".strip(), policy.gauge(name, "component"), dashed)

    return [
        graph(
            "Replicas",
            "Proposed is the count before the guards. Ready follows desired by one start-up time.",
            "none",
            by_component("ready", "ready_replicas"),
            by_component("desired", "desired_replicas"),
            by_component("proposed", "proposed_replicas", dashed=True),
        )
        .min(0)
        .decimals(0)
        .line_interpolation(LineInterpolation.STEP_AFTER),
        graph(
            "Demand and forecast",
            "Uncached input for prefill, and output for decode. A good forecast leads demand by one start-up time.",
            "si:tok/s",
            by_component("demand", "demand_tokens_per_second"),
            by_component("forecast", "forecast_tokens_per_second", dashed=True),
        ).min(0),
        timeline(
            "Fallback, guards and notes",
            "When the planner was in fallback, a guard changed its count, or it raised a note.",
            Line("fallback: {{reason}}", policy.gauge("fallback_reason", "reason")),
            Line("{{component}}: {{reason}}", policy.gauge("limited_by", "component, reason")),
            Line("note: {{reason}}", policy.gauge("note", "reason")),
        ),
        panels.stacked(
            graph("GPUs held", "GPUs that each workload's pods hold.", "none", by_component("", "held_gpus"))
        ),
    ]


def _rule(policy: _Scope) -> list[Panel]:
    def setting(title: str, description: str, name: str, unit: str) -> Panel:
        line = Line("{{component}}", policy.gauge(f"rule_{name}", "component"))
        return graph(title, description, unit, line, width=4).min(0).line_interpolation(LineInterpolation.STEP_AFTER)

    replay = "The rule is chosen each hour, by replaying up to two days of history."
    return [
        setting("Keeps this many times the load", "As capacity within the objective.", "headroom_ratio", "none"),
        setting("averaged over", "The memory of the load's moving average.", "average_seconds", "s"),
        setting("and these spare replicas.", "They matter most to a small fleet.", "spare_replicas", "none"),
        setting("Holds a peak for", "A replica goes once it has not been wanted for this long.", "hold_seconds", "s"),
        setting("In a replay, that met", replay, "replayed_attainment_ratio", "percentunit"),
        setting("on this many replicas.", f"Their mean. {replay}", "replayed_replicas", "none"),
    ]


def _batch(policy: _Scope) -> list[Panel]:
    return [
        graph(
            "Spare capacity",
            "The input and output tokens that batch may take without endangering the objective, and what it takes.",
            "si:tok/s",
            Line("spare", policy.gauge("spare_tokens_per_second"), dashed=True),
            Line("taken", policy.gauge("batch_tokens_per_second")),
        )
        .min(0)
        .no_value("No model is trusted yet"),
        graph(
            "Backlog",
            "Batch requests that have yet to be sent. It should reach 0 by batch.deadline.",
            "none",
            Line("requests", policy.gauge("batch_backlog_requests")),
        )
        .min(0)
        .no_value("This policy has no backlog"),
    ]


def _cost(policy: _Scope) -> list[Panel]:
    def by_variant(legend: str, name: str, dashed: bool = False) -> Line:
        return Line(f"{_VARIANT} {legend}".strip(), policy.gauge(f"variant_{name}", "component, variant"), dashed)

    of_variants: list[Panel] = [
        graph(
            "Replicas by variant",
            "A variant whose ready count stays below its desired one cannot get its GPUs.",
            "none",
            by_variant("ready", "ready_replicas"),
            by_variant("desired", "desired_replicas", dashed=True),
        )
        .min(0)
        .decimals(0)
        .line_interpolation(LineInterpolation.STEP_AFTER),
        timeline(
            "Reasons by variant",
            "Why each variant had its count.",
            Line(f"{_VARIANT}: {{{{reason}}}}", policy.gauge("variant_reason", "component, variant, reason")),
        ),
        panels.stacked(
            graph("Load by variant", "How the router shares out requests.", "percentunit", by_variant("", "load_ratio"))
        ),
        graph(
            "Capacity of one replica",
            "The requests that one replica of each variant can take within the objective.",
            "reqps",
            by_variant("", "capacity_requests_per_second"),
        ).min(0),
    ]
    return [
        graph(
            "Cost an hour",
            "The replicas that hold GPUs, at the policy's costPerHour. Without one, a GPU counts as 1.",
            "none",
            Line("cost", policy.gauge("cost_per_hour")),
        ).min(0),
        graph(
            "Cost of a million tokens",
            "That cost, over the input and output tokens served. It rises when replicas stand idle.",
            "none",
            Line("cost", policy.gauge("cost_per_million_tokens")),
        ).min(0),
        *(panel.no_value("This policy has no variants") for panel in of_variants),
    ]


def _model(policy: _Scope) -> list[Panel]:
    def latency(name: str) -> Panel:
        observed, predicted, correction, objective = (
            policy.gauge(gauge, where=f'latency="{name}"')
            for gauge in (
                "observed_latency_seconds",
                "predicted_latency_seconds",
                "correction_factor",
                "objective_latency_seconds",
            )
        )
        return graph(
            f"{name.upper()}: observed and predicted",
            "These are means. The objective bounds each request, so a healthy mean lies well below it.",
            "s",
            Line("observed", observed),
            Line("predicted", predicted, dashed=True),
            Line("predicted and corrected", f"{predicted} * {correction}", dashed=True),
            Line("objective", objective, dashed=True),
        ).min(0)

    return [
        latency("ttft"),
        latency("itl"),
        graph(
            "Correction factors",
            "Observed latency over predicted. A factor acts at once, and returns to 1 as a refit absorbs the error.",
            "none",
            Line("{{latency}}", policy.gauge("correction_factor", "latency")),
        )
        .axis_soft_min(0.5)
        .axis_soft_max(1.5),
        graph(
            "Model error",
            "The mean relative error of recent predictions.",
            "percentunit",
            Line("{{latency}}", policy.gauge("model_error_ratio", "latency")),
        ).min(0),
    ]
