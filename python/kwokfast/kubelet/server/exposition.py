"""Prometheus's text format, for pages that are streamed and have no fixed set of series."""

PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_HELP_ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n"})
_LABEL_ESCAPES = _HELP_ESCAPES | str.maketrans({'"': '\\"'})


def head(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning.translate(_HELP_ESCAPES)}\n# TYPE {name} {kind}\n"


def label_set(**labels: str) -> str:
    pairs = (f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in labels.items())
    return f"{{{','.join(pairs)}}}" if labels else ""
