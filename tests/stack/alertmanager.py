"""A single Alertmanager."""

import json

from tests.stack.install import binary
from tests.stack.process import Server


class Alertmanager(Server):
    def __init__(self, config):
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        (self.directory / "config.json").write_text(json.dumps(config))

    def start(self):
        self._launch(
            "alertmanager",
            f"--config.file={self.directory}/config.json",
            f"--storage.path={self.directory}/data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
            cwd=binary("alertmanager").parents[2],  # where it finds its templates
        ).wait_until_serving(f"{self.url}/-/ready")
        return self
