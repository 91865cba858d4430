"""Structured logs on stderr, and a guard against floods of one warning."""

import contextlib
import logging
import os
import sys
import time
import traceback
from collections.abc import Hashable, MutableMapping
from pathlib import Path
from typing import Any

import orjson
import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

_TRACE = "traceback"
_REPEAT_SECONDS = 30.0
_MAX_SUBJECTS = 1024
_last_warned: dict[Hashable, tuple[float, int]] = {}


class _StandardError:
    """A line that cannot be written is dropped. A full disk must not take the nodes down."""

    def msg(self, line: str) -> None:
        # Python's own buffer would keep a failed line, and fail on it again at exit.
        data = f"{line}\n".encode(errors="backslashreplace")
        with contextlib.suppress(OSError, ValueError):
            while data and sys.stderr:
                data = data[os.write(sys.stderr.fileno(), data) :]

    debug = info = warning = error = critical = msg


def configure(log_format: str, level: int) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            _render_json if log_format == "json" else _render_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
    )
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
    log.log(level, message, **fields, **({"repeats": repeats} if repeats else {}))


def _render_json(_logger: object, _level: str, record: MutableMapping[str, Any]) -> str:
    head = {"time": record.pop("time"), "level": record.pop("level"), "msg": record.pop("event")}
    return orjson.dumps(
        head | dict(record), default=str, option=orjson.OPT_PASSTHROUGH_DATACLASS
    ).decode()


def _render_text(_logger: object, _level: str, record: MutableMapping[str, Any]) -> str:
    head = f"{record.pop('time')[:19]}Z {record.pop('level').upper():7} {record.pop('event')}"
    trace = record.pop(_TRACE, "").splitlines()
    first = " ".join([head, *(f"{key}={_quoted(value)}" for key, value in record.items())])
    return "\n    ".join([first, *(line if line.isprintable() else repr(line) for line in trace)])


def _quoted(value: object) -> str:
    """Keep text from the cluster on one line, and out of the terminal's control."""
    text = str(value)
    return text if text and text.isprintable() and " " not in text else repr(text)
