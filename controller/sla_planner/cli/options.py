"""How options are declared, and those that several commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from sla_planner.words import quoted

if TYPE_CHECKING:
    from sla_planner.telemetry.prometheus.connection import Connection

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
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


def option(name: str, text: str, *aliases: str, **settings: Any) -> Decorator:
    """An option that can also come from the variable of its name."""
    variable = f"SLA_PLANNER_{name.upper().replace('-', '_')}"
    return click.option(f"--{name}", *aliases, envvar=variable, help=text, **settings)


def together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(options), command)


kubeconfig_option = option(
    "kubeconfig",
    "The cluster's kubeconfig. By default $KUBECONFIG, or the ServiceAccount of the pod that this runs in.",
    type=EXISTING_FILE,
)


def parse_namespace(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name and not re.fullmatch("[-a-z0-9]{1,63}", name):
        raise click.BadParameter("a namespace has only lower-case letters, digits and '-'")
    return name


namespace_option = option(
    "namespace",
    "Where the model is served. By default, the namespace of the kubeconfig's context.",
    "-n",
    callback=parse_namespace,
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
        raise click.BadParameter(f"{quoted(text)} is not {form}")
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


def connection_options(required: bool) -> Decorator:
    """The options that `connection_of` reads."""

    def one(name: str, text: str, **settings: Any) -> Decorator:
        return option(f"prometheus-{name}", text, **settings)

    return together(
        one("url", "Prometheus's address, with any path prefix.", required=required, metavar="URL"),
        one("auth", "Sign in to this cloud's managed Prometheus.", type=click.Choice(["aws", "google", "azure"])),
        one("aws-region", "The workspace's region, if the URL does not name it.", metavar="REGION"),
        one("token-file", "A bearer token, read again for each query.", type=FILE),
        one("username", "The user for basic authentication.", metavar="NAME"),
        one("password-file", "That user's password, read again for each query.", type=FILE),
        one("ca-file", "The CA that signed Prometheus's certificate.", type=FILE),
        one("cert-file", "A client certificate.", type=FILE),
        one("key-file", "The client certificate's key.", type=FILE),
        one("insecure", "Do not verify Prometheus's certificate.", is_flag=True),
        one("header", "Send a header, such as a tenant's. Repeatable.", type=_Pair(":=", "NAME:VALUE"), multiple=True),
        one("param", "Send a query parameter. Repeatable.", type=_Pair("=", "NAME=VALUE"), multiple=True),
        one("matcher", "In a shared store, read only these series. Repeatable.", metavar="LABEL=VALUE", multiple=True),
        one("timeout", "How long a cycle waits for Prometheus.", default="10s", type=Duration("100ms", "1h")),
        one("delay", "Read this far in the past, for a store that lags.", default="0s", type=Duration("0s", "1h")),
        option("engine-file", "A file that describes another engine's metrics. Repeatable.", type=FILE, multiple=True),
    )


def connection_of(options: dict[str, Any]) -> "Connection":
    """Takes the connection's options out of `options`."""
    from sla_planner.telemetry.engines import load_engines
    from sla_planner.telemetry.prometheus.connection import Connection

    given = {
        key.removeprefix("prometheus_"): options.pop(key) for key in list(options) if key.startswith("prometheus_")
    }
    load_engines(options["engine_file"])  # a bad file is bad usage
    return Connection(
        headers=dict(given.pop("header")),
        params=given.pop("param"),
        matchers=given.pop("matcher"),
        timeout_s=given.pop("timeout"),
        delay_s=given.pop("delay"),
        engine_files=options.pop("engine_file"),
        **given,
    )


def prometheus_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the connection's options, and pass them to `command` as one `prometheus: Connection`."""

    @functools.wraps(command)
    def with_connection(**options: Any) -> Any:
        connection = connection_of(options)
        return command(prometheus=connection, **options)

    return connection_options(required=True)(with_connection)
