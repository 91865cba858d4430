"""What one node did with each case, in a form that does not depend on the run."""

import re

_VARYING = [
    (r"\d{4}-\d\d-\d\dT[\d:]+Z", "TIME"),
    (r"containerd://[0-9a-f]{64}", "ID"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|uid-\d+|\([0-9a-f]{32}\)", "UID"),
    (r"\b\d+\.\d+\.\d+\.\d+\b", "IP"),
    (r"in [\dms.]+ \([\dms.]+ including", "in TIME (TIME including"),
    (r"(?<=[-_ ])(real|fake)\b", "NODE"),
]


def plain(text):
    for pattern, word in _VARYING:
        text = re.sub(pattern, word, text)
    return text


def fields_of(value, path=""):
    """Yield each leaf under its dotted path. A list's members go by their names where they have any."""
    if isinstance(value, dict) and value:
        for name, member in value.items():
            yield from fields_of(member, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        for number, member in enumerate(value):
            key = next(
                (
                    it
                    for it in ("type", "mountPath", "name")
                    if isinstance(member, dict) and it in member
                ),
                None,
            )
            rest = {name: it for name, it in member.items() if name != key} if key else member
            yield from fields_of(rest, f"{path}.{member[key] if key else number}")
    elif value is not None:
        yield path, plain(value) if isinstance(value, str) else value


class Recorder:
    """Each of `traces` has a pod's `changes`, as the seconds and the fields that differ, and its `events`."""

    def __init__(self, node):
        self.node, self.traces, self._began, self._last = node, {}, {}, {}

    def begin(self, case, now):
        self.traces[case], self._began[case], self._last[case] = (
            {"changes": [], "events": []},
            now,
            {},
        )

    def on_pod(self, kind, pod, now):
        if (case := self._case_of(pod["metadata"])) is None:
            return
        fields = dict(fields_of(pod["status"]))
        if "deletionTimestamp" in pod["metadata"]:
            fields["deleting"] = True
        if kind == "DELETED":
            fields["gone"] = True
        last, self._last[case] = self._last[case], fields
        changed = {
            it: fields.get(it)
            for it in sorted(fields.keys() | last.keys())
            if fields.get(it) != last.get(it)
        }
        if changed:
            self.traces[case]["changes"].append([round(now - self._began[case], 2), changed])

    def on_event(self, kind, event, now):
        """One that repeats is counted up, which is a write too."""
        if kind != "DELETED" and (case := self._case_of(event["involvedObject"])):
            row = [
                round(now - self._began[case], 2),
                event["type"],
                event["reason"],
                plain(event["message"]),
            ]
            self.traces[case]["events"].append(row)

    def is_over(self):
        return all(last.get("gone") for last in self._last.values())

    def _case_of(self, metadata):
        case = metadata["name"].removesuffix(f"-{self.node}")
        return case if metadata.get("namespace") == self.node and case in self.traces else None
