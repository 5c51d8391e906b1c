"""The planner as the referee sees it, with default settings.

The referee's scrapes become `Readings` through the code that the live loop uses, and each `View` a `Snapshot`. The
planner starts when it is put in charge. Of the past it gets what a live start reads: `history_spans`, in a dry run.
"""

import sys
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "controller"))

from sla_planner.planning import Snapshot, State, Workload, history_spans, step, warm_start, with_rules
from sla_planner.policy import Role, parse_policy
from sla_planner.telemetry.engines import Measure
from sla_planner.telemetry.readings.scrapes import BucketCounts, Scrape, ScrapeReader

INTERVAL_S = 15  # how often the referee asks
LONGEST_SCRAPE_S = 60


def policy_of(brief, mode):
    objective = {"ttft": f"{brief.ttft_s}s", "itl": f"{brief.itl_s}s", "attainment": brief.attainment}
    components = {
        role: {"scaleTargetRef": {"kind": "Deployment", "name": role}, "maxReplicas": brief.max_replicas}
        for role in brief.roles
    }
    return parse_policy(
        {
            "apiVersion": "sla-planner.dev/v1alpha1",
            "kind": "SLAPolicy",
            "metadata": {"name": "model", "namespace": "referee"},
            "spec": {"objective": objective, "components": components, "mode": mode},
        }
    )


def make_policy(brief):
    return Planner(brief)


class Planner:
    def __init__(self, brief):
        self.brief, self.policy = brief, policy_of(brief, "Scale")
        self.past, self.state, self.decision, self.prometheus = [], None, None, Prometheus(brief.roles)

    def __call__(self, view):
        if not view.in_charge:
            self.past.append(view)
            return {}
        if self.state is None:
            self.state, self.past = self.started(view.now_s), []
        self.decision, self.state = step(self.policy, self.snapshot(view, self.prometheus.read(view)), self.state)
        return {str(key): target for key, target in self.decision.targets.items()}

    def started(self, now_s):
        policy, history = policy_of(self.brief, "DryRun"), list(self.history(now_s))
        return with_rules(policy, history[-1], warm_start(policy, history, State())) if history else State()

    def history(self, now_s):
        """A snapshot at each step of each span, as range queries give them. The last span leads into the live reads."""
        *coarse, (fine_s, _) = spans = history_spans(INTERVAL_S)
        for (back_s, step_s), (later_s, _) in zip(coarse, spans[1:], strict=True):
            shown = (view for view in reversed(self.past) if later_s < now_s - view.now_s <= back_s + step_s)
            first_of_step = {round(view.scrape.time_s) // step_s: view for view in shown}
            for old, new in pairwise(view for _, view in sorted(first_of_step.items())[1:]):
                reader = ScrapeReader(step_s, step_s)
                for view in (old, new):
                    reader.add(scrape_of(view.scrape))
                yield self.snapshot(new, reader.read(new.now_s))
        for view in self.past:
            if now_s - view.now_s <= fine_s + 2 * LONGEST_SCRAPE_S:
                readings = self.prometheus.read(view)
                if now_s - view.now_s <= fine_s:
                    yield self.snapshot(view, readings)

    def snapshot(self, view, readings):
        workloads = {
            Role(role): Workload(
                desired=replicas.ready + replicas.starting,
                ready=replicas.ready,
                draining=replicas.draining,
                gpus_per_replica=self.brief.gpus_per_replica,
                startup_s=self.brief.startup_s,
            )
            for role, replicas in view.replicas.items()
        }
        return Snapshot(view.now_s, readings, workloads)


class Prometheus:
    """Holds the scrapes. The referee does not say how often it scrapes, so that is measured, as it is live."""

    def __init__(self, roles):
        self.newest = Scrape(0.0, {Measure.ARRIVALS: 0, Measure.COMPLETIONS: 0}, {Role(role): {} for role in roles})
        self.reader = self.scrape_s = None

    def read(self, view):
        if gap_s := round(view.scrape.time_s - self.newest.time_s):
            if gap_s != self.scrape_s:
                self.reader, self.scrape_s = ScrapeReader(INTERVAL_S, gap_s), gap_s
                self.reader.add(self.newest)
            self.newest = scrape_of(view.scrape)
            self.reader.add(self.newest)
        return self.reader.read(view.now_s)


def scrape_of(theirs):
    histograms = {
        Measure.INPUT_TOKENS: theirs.input_tokens,
        Measure.OUTPUT_TOKENS: theirs.output_tokens,
        Measure.TTFT: theirs.ttft,
        Measure.ITL: theirs.itl,
    }
    frontend = {Measure.ARRIVALS: theirs.requests_started, Measure.COMPLETIONS: theirs.requests_finished}
    frontend |= {measure: BucketCounts(each.edges, list(each.counts), each.sum) for measure, each in histograms.items()}
    workloads = {
        Role(role): {Measure.RUNNING: in_flight - theirs.waiting[role], Measure.WAITING: theirs.waiting[role]}
        | ({} if role == "prefill" else {Measure.KV_USAGE: theirs.kv_usage})
        for role, in_flight in theirs.in_flight.items()
    }
    return Scrape(theirs.time_s, frontend, workloads)
