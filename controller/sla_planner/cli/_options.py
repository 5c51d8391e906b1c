"""Options that several commands share."""

from pathlib import Path

import click

kubeconfig_option = click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="SLA_PLANNER_KUBECONFIG",
    help="The cluster's kubeconfig. By default $KUBECONFIG, or the ServiceAccount of the pod that this runs in.",
)

profile_dir_option = click.option(
    "--profile-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="SLA_PLANNER_PROFILE_DIR",
    help="The folder in which a policy's profile is found. By default, the policy file's.",
)
