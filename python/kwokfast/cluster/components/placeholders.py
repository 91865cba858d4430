"""The names like `$(DIR)` in a component, whose values are known only once its cluster is."""

import re
from collections.abc import Mapping

from kwokfast.config.files.schema import suggestion

_FIXED = ("KUBECONFIG", "DIR", "CERT_DIR")
# As in a pod's command, $$ before the bracket stands for a plain $.
_PLACEHOLDER = re.compile(r"(\$?)\$\((PORT_[-\w]+|[A-Z][A-Z0-9_]*)\)", re.ASCII)


def ports_in(text: str) -> list[str]:
    return [name for name in _names_in(text) if name.startswith("PORT_")]


def check_names(text: str) -> str:
    for name in _names_in(text):
        if name not in _FIXED and not name.startswith("PORT_"):
            hint = suggestion(name, [*_FIXED, "PORT_name"])
            raise ValueError(f"$({name}) is no placeholder, and as plain text it needs $$; {hint}")
    return text


def filled(text: str, values: Mapping[str, str]) -> str:
    """Other names stay, as a file may have placeholders of its program's own."""

    def value(found: re.Match[str]) -> str:
        return found[0][1:] if found[1] else values.get(found[2], found[0])

    return _PLACEHOLDER.sub(value, text)


def _names_in(text: str) -> list[str]:
    return [name for escape, name in _PLACEHOLDER.findall(text) if not escape]
