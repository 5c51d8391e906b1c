"""How options are declared, and those that several commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])
NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


class Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, least: str, most: str) -> None:
        self._least, self._most = least, most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from sla_planner.policy import parse_duration

        try:
            seconds = parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not parse_duration(self._least) <= seconds <= parse_duration(self._most):
            self.fail(f"it must be between {self._least} and {self._most}", param, ctx)
        return seconds


def option(name: str, text: str, *aliases: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that can also come from the variable of its name."""
    variable = f"SLA_PLANNER_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", *aliases, envvar=variable, help=text, **settings)


kubeconfig_option = option(
    "kubeconfig",
    "The cluster's kubeconfig. By default $KUBECONFIG, or the ServiceAccount of the pod that this runs in.",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)


def _namespace(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name and not re.fullmatch("[-a-z0-9]{1,63}", name):
        raise click.BadParameter("a namespace has only lower-case letters, digits and '-'")
    return name


namespace_option = option(
    "namespace",
    "Where the model is served. By default, the namespace of the kubeconfig's context.",
    "-n",
    callback=_namespace,
    metavar="NAME",
)

profile_dir_option = option(
    "profile-dir",
    "The folder in which a policy's profile is found. By default, the policy file's.",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)


def split(texts: tuple[str, ...]) -> list[str]:
    """An option that may be repeated also takes a list with commas. An empty value stays, to be refused."""
    return [part for text in texts for part in text.strip(",").split(",")]


def match(pattern: str, text: str, form: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, text.strip())
    if found is None:
        raise click.BadParameter(f"{text!r} is not {form}")
    return found.groups()


def parse_lease(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, str] | None:
    if text is None:
        return None
    namespace, _tail, name = match(f"({NAMESPACE})/([a-z0-9.-]+)", text, "NAMESPACE/NAME, in lower case")
    return namespace, name


def parse_grants(_: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    found = (match(rf"({NAMESPACE}|\*)=(\*|[\w.-]+)", text, str(parameter.metavar)) for text in split(texts))
    return tuple((holder, granted) for holder, _tail, granted in found)


allow_metrics_option = option(
    "allow-metrics",
    "Let the SLAPolicy resources in NAMESPACE read OTHER's series too. Either may be *. Repeatable.",
    multiple=True,
    callback=parse_grants,
    metavar="NAMESPACE=OTHER",
)


class _Pair(click.ParamType[tuple[str, str]]):
    """A name and a value. An environment variable holds one on each line. Errors never quote it: it may be secret."""

    def __init__(self, separators: str, example: str) -> None:
        self.name = example
        self._separators = separators

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line.strip()]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, str]:
        at = next((at for at, char in enumerate(value) if char in self._separators), 0)
        if not value[:at].strip():
            self.fail(f"write it as {self.name}", param, ctx)
        return value[:at].strip(), value[at + 1 :].strip()


def _option(name: str, text: str, **settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return option(f"prometheus-{name}", text, **settings)


_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = (
    _option("url", "Prometheus's address, with any path prefix.", required=True, metavar="URL"),
    _option("auth", "Sign in to this cloud's managed Prometheus.", type=click.Choice(["aws", "google", "azure"])),
    _option("aws-region", "The workspace's region, if the URL does not name it.", metavar="REGION"),
    _option("token-file", "A bearer token, read again for each query.", type=_FILE),
    _option("username", "The user for basic authentication.", metavar="NAME"),
    _option("password-file", "That user's password, read again for each query.", type=_FILE),
    _option("ca-file", "The CA that signed Prometheus's certificate.", type=_FILE),
    _option("cert-file", "A client certificate.", type=_FILE),
    _option("key-file", "The client certificate's key.", type=_FILE),
    _option("insecure", "Do not verify Prometheus's certificate.", is_flag=True),
    _option(
        "header", "A header to send, such as a tenant's. Repeatable.", type=_Pair(":=", "NAME:VALUE"), multiple=True
    ),
    _option("param", "A query parameter to send. Repeatable.", type=_Pair("=", "NAME=VALUE"), multiple=True),
    _option(
        "matcher",
        "Read only series with this label, in a store that several clusters share. Repeatable.",
        metavar="LABEL=VALUE",
        multiple=True,
    ),
    _option("timeout", "How long a cycle waits for Prometheus.", default="10s", type=Duration("100ms", "1h")),
    _option("delay", "Read this far in the past, for a store that lags.", default="0s", type=Duration("0s", "1h")),
    option("engine-file", "A file that describes another engine's metrics. Repeatable.", type=_FILE, multiple=True),
)


def prometheus_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the `--prometheus-*` options, and pass them to `command` as one `prometheus: Connection`."""

    @functools.wraps(command)
    def with_connection(*args: Any, **options: Any) -> Any:
        from sla_planner.telemetry.engines import load_engines
        from sla_planner.telemetry.prometheus.connection import Connection

        names = [name for name in options if name.startswith("prometheus_")]
        given = {name.removeprefix("prometheus_"): options.pop(name) for name in names}
        connection = Connection(
            headers=dict(given.pop("header")),
            params=given.pop("param"),
            matchers=given.pop("matcher"),
            timeout_s=given.pop("timeout"),
            delay_s=given.pop("delay"),
            engine_files=options.pop("engine_file"),
            **given,
        )
        load_engines(connection.engine_files)  # a bad file is bad usage
        return command(*args, prometheus=connection, **options)

    for add in reversed(_OPTIONS):
        with_connection = add(with_connection)
    return with_connection
