"""Turns the options of `review`, `demo`, `backtest`, `simulate` and `plan` into a study, and prints its report."""

import gc
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from click.core import ParameterSource
from rich.console import Console

from sla_planner.cli.options import connection_of
from sla_planner.errors import InputError, PlannerError
from sla_planner.planning import Missing, Profile
from sla_planner.policy import Role, WorkloadId, load_policies
from sla_planner.profiles import load_profile
from sla_planner.report import Report
from sla_planner.report.html import write_html
from sla_planner.report.terminal import print_report, progress_bar
from sla_planner.simulation.backtest import backtest, calibrated, read_recording
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.capacity import MAX_REPLICAS, Capacity, plan
from sla_planner.simulation.demo import DEMO_GPUS, DEMO_PROFILE, demo
from sla_planner.simulation.fleet.requests import Router
from sla_planner.simulation.review import Reviewed, review, review_model
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.simulate import simulate
from sla_planner.simulation.traffic.recorded import NoHistoryError
from sla_planner.simulation.traffic.trace_files import Columns, read_trace
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.prometheus.client import Client

if TYPE_CHECKING:
    from sla_planner.checks.served import ServedModel
    from sla_planner.kube.workloads.observed import Observed

Options: TypeAlias = dict[str, Any]
_COLLECT_AFTER = 50_000  # new objects; at Python's default, scanning a week's snapshots takes a tenth of the time
_PIPED_WIDTH = 128  # a file or a pager has room for a whole table
_POLICY_FIELDS = ("ttft_s", "itl_s", "e2e_s", "attainment", "gpus_per_replica", "startup_s", "max_replicas")


def show(study: Callable[[Options, Progress], Report], given: Options) -> None:
    gc.set_threshold(_COLLECT_AFTER)
    with progress_bar(Console(stderr=True)) as progress:
        report = study(given, progress)
    if given["json"]:
        click.echo(report.to_json())
    elif given.get("csv"):
        click.echo(report.to_csv(), nl=False)
    else:
        print_report(report, Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH))
    if given["report"]:
        write_html(report, given["report"])
        click.echo(f"Wrote {given['report']}", err=True)


def review_report(given: Options, progress: Progress) -> Report:
    from sla_planner.checks.served import namespaces_of, served_in  # slow to import
    from sla_planner.kube.client.api import KubeError

    policies, prometheus = load_policies(given["policy"]) if given["policy"] else [], connection_of(given)
    namespaces, warnings = namespaces_of(given["kubeconfig"], given["namespace"])
    period_s, served = _period_s(given), []
    for index, namespace in enumerate(namespaces):
        progress("Finding the models", index / len(namespaces))
        try:
            served += list(served_in(namespace, policies, given["kubeconfig"], prometheus, period_s[1]))
        except KubeError as error:
            if len(namespaces) == 1:
                raise
            warnings.append(f"Namespace {namespace} is left out: {error}")
    warnings += [
        f"{each.key} in --policy is in no namespace that was reviewed."
        for each in policies
        if each.metadata.namespace not in namespaces
    ]
    where = f"namespace {namespaces[0]}" if len(namespaces) == 1 else "the cluster"
    if not served:
        fix = "Check --namespace, and that Prometheus scrapes the engines' pods with namespace and pod labels"
        raise PlannerError("\n".join([f"no workload in {where} runs a known engine. {fix}", *warnings]))
    client, models = Client(prometheus), []
    for index, model in enumerate(served, 1):
        label = f"{model.namespace}/{model.name} ({index} of {len(served)})"
        own = partial(lambda label, stage, share: progress(f"{label}: {stage}", share), label)
        models.append(_reviewed(model, given["gpu_price"], client, period_s, own))
    return review(f"Review of {where}", models, given["since"], warnings)


def _reviewed(
    served: "ServedModel", gpu_price: float | None, client: Client, period_s: tuple[float, float], progress: Progress
) -> Reviewed:
    """Whatever goes wrong with one model is that model's reason, and does not stop the rest."""
    model = Reviewed(served.namespace, served.name, served.origin, reason=served.problem)
    if not (served.policy and served.workloads):
        return model
    try:
        setup, subject = _as_observed(Setup(served.policy, gpu_price=gpu_price), served.workloads)
        # A draft's maximum is a guess from a few hours, and nobody's limit.
        setup = setup.changed(max_replicas=MAX_REPLICAS) if served.origin == "drafted" else setup
        return review_model(model, setup, read_recording(client, subject, *period_s, progress, whole=True), progress)
    except Exception as error:
        reason = str(error) if isinstance(error, PlannerError) else f"the review failed ({error!r}); please report this"
        return replace(model, reason=" ".join(reason.split()), no_metrics=isinstance(error, NoHistoryError))


def demo_report(given: Options, progress: Progress) -> Report:
    return demo(given["gpu_price"], progress)


def backtest_report(given: Options, progress: Progress) -> Report:
    setup, subject = _from_policy(given)
    return backtest(_from_history(given, setup, subject, progress), progress).report()


def simulate_report(given: Options, progress: Progress) -> Report:
    setup, source = _setup_and_source(given)
    columns = Columns(given["time_column"], given["input_column"], given["output_column"], given["time_unit"])
    file = read_trace(given["trace"], columns)
    timings = _from_history(given, setup, source, progress) if isinstance(source, Subject) else source
    return simulate(timings, file, setup, Router(given["router"]), progress).report()


def plan_report(given: Options, progress: Progress) -> Report:
    rates, lengths = given["rate"], (given["input_tokens"], given["output_tokens"])
    if given["profile"] and not (rates and all(lengths)):
        raise click.UsageError("with --profile, give the traffic with --rate, --input-tokens and --output-tokens")
    if not given["profile"] and (any(lengths) or given["aggregated"]):
        raise click.UsageError("--input-tokens, --output-tokens and --aggregated need --profile; a history has its own")
    if given["profile"] and given["startups_s"]:
        raise click.UsageError("--startup needs a history; under a profile's steady load no replica is ever started")
    setup, source = _setup_and_source(given)
    if given["gpus"] and setup.has_variants:
        raise click.UsageError("--gpus does not say which type of GPU, and the policy has variants; use --rate")
    if isinstance(source, Subject):
        capacity = Capacity.of_history(_from_history(given, setup, source, progress), progress)
    else:
        capacity, rates = Capacity.of_profiles(source, rates[0], *lengths, progress), rates[1:]
    return plan(capacity, setup, given["times"] or (() if rates else (2,)), rates, given["gpus"], given["startups_s"])


def _setup_and_source(given: Options) -> tuple[Setup, Subject | dict[WorkloadId, Profile]]:
    """What to simulate, and where its timings come from. An option that was given overrides the policy."""
    origin, folder = click.get_current_context().get_parameter_source, Path(given["profile"] or "")
    if not (given["profile"] or (given["policy"] and given["prometheus_url"])):
        raise click.UsageError("give --profile DIR or --profile demo, or --policy with --prometheus-url")
    is_demo = given["profile"] == "demo" and not folder.is_dir()
    fields = {name: given[name] for name in _POLICY_FIELDS if given.get(name) is not None}
    chosen: Options = {"gpus_per_replica": DEMO_GPUS} if is_demo else {}
    chosen |= {name: value for name, value in fields.items() if origin(name) != ParameterSource.DEFAULT}
    # A policy that is exported for other commands does not change a run on a profile.
    if not given["profile"] or origin("policy") == ParameterSource.COMMANDLINE:
        setup, subject = _from_policy(given)
        if given["aggregated"] and Role.AGGREGATED not in setup.policy.spec.components:
            raise InputError("the policy has prefill and decode components; leave out --aggregated or --policy")
        setup = setup.changed(**chosen)
        if not given["profile"]:
            return setup, subject
    elif given["ttft_s"] or given["itl_s"] or given["e2e_s"]:
        setup = Setup.drafted("simulation", given["aggregated"], **{"max_replicas": MAX_REPLICAS} | fields | chosen)
        setup = replace(setup, gpu_price=given["gpu_price"])
    else:
        raise click.UsageError("give the objective with --ttft, --itl or --e2e, or with --policy")
    return setup, {key: DEMO_PROFILE if is_demo else load_profile(folder / key.variant) for key in setup.workloads}


def _from_policy(given: Options) -> tuple[Setup, Subject]:
    """With what the cluster says of its workloads. A cluster that was not asked for by name may fail."""
    policies = load_policies(given["policy"])
    named = [policy for policy in policies if given["name"] in (None, policy.key, policy.metadata.name)]
    if len(named) != 1:
        raise InputError(f"{given['policy']} holds {', '.join(each.key for each in policies)}; choose one with --name")
    setup = Setup(policy := named[0], gpu_price=given["gpu_price"])
    if not (given["kubeconfig"] or os.environ.get("KUBECONFIG")):
        return setup, Subject(policy)
    from sla_planner.kube.workloads.cluster import connect  # slow to import

    try:
        with connect(given["kubeconfig"]) as cluster:
            return _as_observed(setup, cluster.observe([policy])[policy.key])
    except PlannerError as error:
        if given["kubeconfig"]:
            raise
        click.echo(f"Warning: going on without the cluster in $KUBECONFIG: {error}", err=True)
        return setup, Subject(policy)


def _as_observed(setup: Setup, observed: Mapping[WorkloadId, "Observed | Missing"]) -> tuple[Setup, Subject]:
    from sla_planner.kube.workloads.cluster import subject_of

    found = {}
    for key, part in observed.items():
        if isinstance(part, Missing):
            raise PlannerError(f"cannot read {key}'s workload: {part.detail}. {part.reason.advice}")
        found[key] = part.workload
    return replace(setup, found=found), subject_of(setup.policy, observed)


def _period_s(given: Options) -> tuple[float, float]:
    until, now_s = given["until"], time.time()
    end_s = min(until.replace(tzinfo=until.tzinfo or UTC).timestamp(), now_s) if until else now_s
    return end_s - given["since"], end_s


def _from_history(given: Options, setup: Setup, subject: Subject, progress: Progress) -> Calibration:
    history = read_recording(Client(connection_of(given)), subject, *_period_s(given), progress)
    return calibrated(setup, history, progress)
