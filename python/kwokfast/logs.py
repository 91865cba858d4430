"""Structured logs on stderr, and a guard against floods of one warning."""

import contextlib
import logging
import os
import sys
import time
import traceback
from collections.abc import Hashable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

_TRACE = "traceback"
_REPEAT_SECONDS = 30.0
_MAX_SUBJECTS = 1024
_last_warned: dict[Hashable, tuple[float, int]] = {}


class _Log:
    """This is no library's logger, as structlog loads 12 MiB of whatever it finds installed."""

    def __init__(self) -> None:
        self.format, self.level = "text", logging.WARNING

    def debug(self, message: str, /, **fields: object) -> None:
        self.write(logging.DEBUG, message, fields)

    def info(self, message: str, /, **fields: object) -> None:
        self.write(logging.INFO, message, fields)

    def warning(self, message: str, /, **fields: object) -> None:
        self.write(logging.WARNING, message, fields)

    def error(self, message: str, /, **fields: object) -> None:
        self.write(logging.ERROR, message, fields)

    def write(self, level: int, message: str, fields: dict[str, Any]) -> None:
        """A line that cannot be written is dropped. A full disk must not take the nodes down."""
        if level < self.level:
            return
        at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
        render = _render_json if self.format == "json" else _render_text
        line = render(at, logging.getLevelName(level).lower(), message, fields)
        # Python's own buffer would keep a failed line, and fail on it again at exit.
        data = f"{line}\n".encode(errors="backslashreplace")
        with contextlib.suppress(OSError, ValueError):
            while data and sys.stderr:
                data = data[os.write(sys.stderr.fileno(), data) :]


log = _Log()


def configure(log_format: str, level: int) -> None:
    log.format, log.level = log_format, level
    # The client library logs exceptions whose text can quote a kubeconfig's secrets.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL + 1)


def warn_sparingly(subject: Hashable, message: str, **fields: object) -> None:
    """Warn about `subject` at most every 30 s, saying how often it was held back."""
    _log_sparingly(logging.WARNING, subject, message, fields)


def log_fault(doing: str, error: BaseException) -> None:
    """Log an exception that is our own fault, with its traceback."""
    text = "".join(traceback.format_exception(error))
    # The tests set this, so that a fault in any process that they start fails them.
    if path := os.environ.get("KWOKFAST_FAULT_FILE"):
        with contextlib.suppress(OSError), Path(path).open("a") as file:
            file.write(f"{doing}: {text}")
    places = tuple(line for _, line in traceback.walk_tb(error.__traceback__))
    message = "internal error; please report it with this traceback"
    _log_sparingly(
        logging.ERROR, (type(error).__name__, places), message, {"doing": doing, _TRACE: text}
    )


def _log_sparingly(level: int, subject: Hashable, message: str, fields: dict[str, object]) -> None:
    now = time.monotonic()
    warned_at, repeats = _last_warned.get(subject, (None, 0))
    if warned_at is not None and now - warned_at < _REPEAT_SECONDS:
        _last_warned[subject] = (warned_at, repeats + 1)
        log.debug(message, **fields)
        return
    if len(_last_warned) >= _MAX_SUBJECTS:
        del _last_warned[next(iter(_last_warned))]
    _last_warned[subject] = (now, 0)
    log.write(level, message, fields | ({"repeats": repeats} if repeats else {}))


def _render_json(at: str, level: str, message: str, fields: dict[str, Any]) -> str:
    record = {"time": at, "level": level, "msg": message} | fields
    return orjson.dumps(record, default=str, option=orjson.OPT_PASSTHROUGH_DATACLASS).decode()


def _render_text(at: str, level: str, message: str, fields: dict[str, Any]) -> str:
    pairs = (f"{key}={_quoted(value)}" for key, value in fields.items() if key != _TRACE)
    first = " ".join([f"{at[:19]}Z {level.upper():7} {message}", *pairs])
    trace = fields.get(_TRACE, "").splitlines()
    return "\n    ".join([first, *(line if line.isprintable() else repr(line) for line in trace)])


def _quoted(value: object) -> str:
    """Keep text from the cluster on one line, and out of the terminal's control."""
    text = str(value)
    return text if text and text.isprintable() and " " not in text else repr(text)
