"""Whether each `subPathExpr` of a container gives a path inside its volume."""

import re

from kwokfast.kube.objects.types import Object

_VARIABLE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_UNKNOWN = "unknown"  # stands for a value that is taken to be harmless
_MAX_VALUE = 4096


def sub_path_problem(pod: Object, container: Object) -> str:
    """Return the kubelet's words for the first problem, if there is one."""
    for mount in container.get("volumeMounts", ()):
        if not (expression := mount.get("subPathExpr")):
            continue
        values = _environment(pod["metadata"], container)
        default = _UNKNOWN if container.get("envFrom") else ""
        names = filter(None, _VARIABLE.findall(expression))
        if missing := sorted({name for name in names if not values.get(name, default)}):
            return f"missing value for {', '.join(missing)}"
        path = _expand(expression, values)
        if path.startswith("/"):
            return f"error SubPath `{path}` must not be an absolute path"
        if ".." in path.split("/"):
            return f"unable to provision SubPath `{path}`: must not contain '..'"
    return ""


def _environment(metadata: Object, container: Object) -> dict[str, str]:
    values: dict[str, str] = {}
    for variable in container.get("env", ()):
        source = variable.get("valueFrom")
        if source is None:
            value = _expand(variable.get("value", ""), values)
        elif field := _FIELD.fullmatch((source.get("fieldRef") or {}).get("fieldPath", "")):
            value = (metadata.get(field[1]) or {}).get(field[2], "")
        else:
            value = _UNKNOWN
        values[variable["name"]] = value[:_MAX_VALUE]
    return values


def _expand(text: str, values: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda it: values.get(it[1], it[0]) if it[1] else "$", text[:_MAX_VALUE])
