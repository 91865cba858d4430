"""Structured logs on stderr, and a guard against floods of one warning."""

import contextlib
import functools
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


class _FieldLogger:
    """Passes keyword arguments on to `logging`, as the fields of a record."""

    def __init__(self, logger: logging.Logger) -> None:
        self.logger = logger

    def write(self, level: int, message: str, /, **fields: object) -> None:
        self.logger.log(level, message, extra={"fields": fields})

    debug = functools.partialmethod(write, logging.DEBUG)
    info = functools.partialmethod(write, logging.INFO)
    warning = functools.partialmethod(write, logging.WARNING)
    error = functools.partialmethod(write, logging.ERROR)


class _Formatter(logging.Formatter):
    def __init__(self, log_format: str) -> None:
        super().__init__()
        self._render = _render_json if log_format == "json" else _render_text

    def format(self, record: logging.LogRecord) -> str:
        at = f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
        return self._render(at, record.levelname.lower(), record.msg, vars(record)["fields"])


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """A line that cannot be written is dropped. A full disk must not take the nodes down."""
        # Python's own buffer would keep a failed line, and fail on it again at exit.
        data = f"{self.format(record)}\n".encode(errors="backslashreplace")
        with contextlib.suppress(OSError, ValueError):
            while data and sys.stderr:
                data = data[os.write(sys.stderr.fileno(), data) :]


log = _FieldLogger(logging.getLogger("kwokfast"))
_handler = _StderrHandler()


def configure(log_format: str, level: int) -> None:
    _handler.setFormatter(_Formatter(log_format))
    log.logger.addHandler(_handler)
    log.logger.setLevel(level)
    # The root's handlers would print each message again, without its fields.
    log.logger.propagate = False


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
    log.write(level, message, **fields, **({"repeats": repeats} if repeats else {}))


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


configure("text", logging.WARNING)
