"""Turns the options of `demo`, `backtest`, `simulate` and `plan` into a study, and prints its report."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any, TypeAlias

import click
from click.core import ParameterSource
from rich.console import Console

from sla_planner.cli.options import connection_of
from sla_planner.errors import InputError, PlannerError
from sla_planner.planning import Profile
from sla_planner.policy import Role, WorkloadId, load_policies
from sla_planner.profiles import load_profile
from sla_planner.report import Report
from sla_planner.report.html import write_html
from sla_planner.report.terminal import print_report, progress_bar
from sla_planner.simulation.backtest import backtest, read_calibrated
from sla_planner.simulation.calibration import Calibration
from sla_planner.simulation.capacity import MAX_REPLICAS, Capacity, plan
from sla_planner.simulation.fleet.requests import Router
from sla_planner.simulation.run import Progress
from sla_planner.simulation.setup import Setup
from sla_planner.simulation.simulate import DEMO_GPUS, DEMO_PROFILE, demo, simulate
from sla_planner.simulation.traffic.demand import Demand
from sla_planner.simulation.traffic.trace_files import Columns, read_trace
from sla_planner.telemetry.attribution.series import Subject
from sla_planner.telemetry.prometheus.client import Client

Options: TypeAlias = dict[str, Any]
_POLICY_FIELDS = ("ttft_s", "itl_s", "e2e_s", "attainment", "gpus_per_replica", "startup_s", "max_replicas")


def show(study: Callable[[Options, Progress], Report], given: Options) -> None:
    with progress_bar(Console(stderr=True)) as progress:
        report = study(given, progress)
    if given["json"]:
        click.echo(report.to_json())
    else:
        print_report(report, Console())
    if given["report"]:
        write_html(report, given["report"])
        click.echo(f"Wrote {given['report']}", err=True)


def demo_report(given: Options, progress: Progress) -> Report:
    return demo(given["gpu_price"], progress).report()


def backtest_report(given: Options, progress: Progress) -> Report:
    setup, subject = _from_policy(given)
    return backtest(setup, _from_history(given, subject, progress), progress).report()


def simulate_report(given: Options, progress: Progress) -> Report:
    setup, source = _setup_and_source(given)
    columns = Columns(given["time_column"], given["input_column"], given["output_column"], given["time_unit"])
    file = read_trace(given["trace"], columns)
    timings = _from_history(given, source, progress) if isinstance(source, Subject) else source
    return simulate(timings, file, setup, Router(given["router"]), progress).report()


def plan_report(given: Options, progress: Progress) -> Report:
    rates, lengths = given["rate"], (given["input_tokens"], given["output_tokens"])
    if given["profile"] and not (rates and all(lengths)):
        raise click.UsageError("with --profile, give the traffic with --rate, --input-tokens and --output-tokens")
    if not given["profile"] and (any(lengths) or given["aggregated"]):
        raise click.UsageError("--input-tokens, --output-tokens and --aggregated need --profile; a history has its own")
    setup, source = _setup_and_source(given)
    if given["gpus"] and setup.has_variants:
        raise click.UsageError("--gpus does not say which type of GPU, and the policy has variants; use --rate")
    if isinstance(source, Subject):
        capacity = Capacity.of_history(_from_history(given, source, progress), progress)
    else:
        capacity, rates = Capacity.of_profiles(source, Demand.steady(rates[0], *lengths), progress), rates[1:]
    return plan(capacity, setup, given["times"] or (() if rates else (2,)), rates, given["gpus"])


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
    from sla_planner.kube.workloads.cluster import connect, subject_of  # slow to import
    from sla_planner.kube.workloads.observed import Observed

    try:
        with connect(given["kubeconfig"]) as cluster:
            observed, found = cluster.observe([policy])[policy.key], {}
        for key, part in observed.items():
            if not isinstance(part, Observed):
                raise PlannerError(f"cannot read {key}'s workload: {part.detail}. {part.reason.advice}")
            found[key] = part.workload
    except PlannerError as error:
        if given["kubeconfig"]:
            raise
        click.echo(f"Warning: going on without the cluster in $KUBECONFIG: {error}", err=True)
        return setup, Subject(policy)
    return replace(setup, found=found), subject_of(policy, observed)


def _from_history(given: Options, subject: Subject, progress: Progress) -> Calibration:
    until, now_s = given["until"], time.time()
    end_s = min(until.replace(tzinfo=until.tzinfo or UTC).timestamp(), now_s) if until else now_s
    return read_calibrated(Client(connection_of(given)), subject, end_s - given["since"], end_s, progress)
