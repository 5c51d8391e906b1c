"""The log: one line for each message, as text or as JSON, on standard error."""

import logging
import time

from pythonjsonlogger.json import JsonFormatter

# Messages quote label values and servers' answers, which must not be able to forge a line or steer a terminal.
_ESCAPES = {code: ascii(chr(code)).strip("'") for code in (*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029)}


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return super().formatMessage(record).translate(_ESCAPES)


def configure_logs(as_json: bool) -> None:
    layout, time_layout = "%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"
    names = {"asctime": "time", "levelname": "level"}
    formatter = JsonFormatter(layout, time_layout, rename_fields=names) if as_json else _OneLine(layout, time_layout)
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("sla_planner").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings repeat ours, with whole URLs
