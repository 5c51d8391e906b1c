"""Prometheus 2 or 3, or VictoriaMetrics, behind one interface."""

import json
from pathlib import Path

import requests

from tests.stack.process import Server, run

FLAVORS = ("prometheus2", "prometheus3", "victoriametrics")
BASIC_AUTH = ("planner", "correct-horse")
_PASSWORD_BCRYPT = "$2b$04$7MEFvVeDXLRo34eXKjhWHOHSy5bIyTnoXYCcDZTRMrFxPAvsRMCYe"


class Prometheus(Server):
    """`history` is OpenMetrics text or its file, `config` is merged over the configuration's top level, and `client`
    holds the `requests` options that this class's own calls need."""

    def __init__(
        self,
        flavor="prometheus2",
        scrape_interval_s=1,
        history=None,
        config=None,
        web_config=None,
        flags=(),
        client=None,
        path_prefix="",
    ):
        super().__init__()
        self.flavor = flavor
        scheme = "https" if "tls_server_config" in (web_config or {}) else "http"
        self.url = f"{scheme}://127.0.0.1:{self.port}{path_prefix}"
        self._history = [history] if history else []
        self._client = client or {}
        (self.directory / "targets").mkdir()
        self._write("config.json", self._config(f"{round(scrape_interval_s * 1000)}ms") | (config or {}))
        self._write("web.json", web_config or {})
        self._flags = [*self._default_flags(path_prefix), *flags]

    @classmethod
    def secured(cls, certificates, basic_auth=True, client_certificate=False, **options):
        """A Prometheus that speaks only TLS, and wants `BASIC_AUTH` or a client certificate."""
        tls = {"cert_file": str(certificates.server_cert), "key_file": str(certificates.server_key)}
        web_config, client = {"tls_server_config": tls}, {"verify": str(certificates.ca)}
        if basic_auth:
            web_config["basic_auth_users"] = {BASIC_AUTH[0]: _PASSWORD_BCRYPT}
            client["auth"] = BASIC_AUTH
        if client_certificate:
            tls |= {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": str(certificates.ca)}
            client["cert"] = (str(certificates.client_cert), str(certificates.client_key))
        return cls(web_config=web_config, client=client, **options)

    def start(self):
        history, self._history = self._history, []
        if not self._is_victoria:
            for text in history:
                self._create_blocks(text)
        self._launch(self.flavor, *self._flags).wait_until_serving(f"{self.url}/-/ready", **self._client)
        if self._is_victoria:
            for text in history:
                self.request("POST", "/api/v1/import/prometheus", data=self._history_file(text).read_bytes())
                self.request("GET", "/internal/force_flush")
        return self

    def backfill(self, history):
        """Add samples from OpenMetrics text or its file. A running server is restarted."""
        self._history.append(history)
        if self._processes:
            self.stop()
            self.start()

    def set_targets(self, targets, group="default"):
        """Replace a group of (address, labels) targets. Prometheus follows within about five seconds."""
        self._write(f"targets/{group}.json", [{"targets": [address], "labels": labels} for address, labels in targets])

    def request(self, method, path, **options):
        response = requests.request(method, self.url + path, timeout=120, **self._client, **options)
        if not response.ok:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response

    def query(self, expression, time_s=None):
        """The (labels, value) pairs of an instant query."""
        form = {"query": expression, "time": time_s}
        if self._is_victoria:
            form |= {"latency_offset": "1ms", "nocache": "1"}  # by default it hides the last 30 seconds
        data = self.request("POST", "/api/v1/query", data=form).json()["data"]
        if data["resultType"] == "scalar":
            return [({}, float(data["result"][1]))]
        return [(series["metric"], float(series["value"][1])) for series in data["result"]]

    def value(self, expression, time_s=None):
        """The value of a query's only series, or None if it has none."""
        result = self.query(expression, time_s)
        assert len(result) <= 1, f"{expression} has several series: {result}"
        return result[0][1] if result else None

    @property
    def _is_victoria(self):
        return self.flavor == "victoriametrics"

    def _config(self, interval):
        discovery = {"files": [f"{self.directory}/targets/*.json"]}
        settings = {"scrape_interval": interval}
        if not self._is_victoria:
            settings["evaluation_interval"] = interval
        return {"global": settings, "scrape_configs": [{"job_name": "pods", "file_sd_configs": [discovery]}]}

    def _default_flags(self, path_prefix):
        if self._is_victoria:
            return [
                f"-httpListenAddr=127.0.0.1:{self.port}",
                f"-http.pathPrefix={path_prefix}",
                "-promscrape.config=config.json",
                "-promscrape.fileSDCheckInterval=1s",
                "-storageDataPath=data",
                "-retentionPeriod=30y",
                "-memory.allowedBytes=512MB",
            ]
        return [
            f"--web.listen-address=127.0.0.1:{self.port}",
            f"--web.external-url={self.url}",
            "--web.config.file=web.json",
            "--config.file=config.json",
            "--scrape.discovery-reload-interval=200ms",
            "--storage.tsdb.path=data",
            "--storage.tsdb.retention.time=30y",
        ]

    def _create_blocks(self, history):
        command = ("tsdb", "create-blocks-from", "openmetrics", "--quiet", "--max-block-duration=168h")
        run("promtool", *command, self._history_file(history), self.directory / "data")

    def _history_file(self, history):
        if isinstance(history, Path):
            return history
        path = self.directory / "history.txt"
        path.write_text(history.strip().removesuffix("# EOF").rstrip() + "\n# EOF\n")
        return path

    def _write(self, name, content):
        """Write in one step, since the server watches these files."""
        draft = self.directory / f"{name}.draft"
        draft.write_text(json.dumps(content, default=str))
        draft.replace(self.directory / name)
