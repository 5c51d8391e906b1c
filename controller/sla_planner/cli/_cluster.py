"""The option that names the cluster, for every command that talks to one."""

from pathlib import Path

import click

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="SLA_PLANNER_KUBECONFIG",
    help="The cluster's kubeconfig. By default $KUBECONFIG, or the ServiceAccount of the pod that this runs in.",
)
