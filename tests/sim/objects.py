"""The objects of the in-memory API server, with versions, history and the rules of writes."""

import itertools
import json
from collections import defaultdict
from datetime import UTC, datetime

from tests.sim.loop import now

_MERGE_KEYS = {"conditions": "type", "addresses": "type", "podIPs": "ip", "hostIPs": "ip"}


class Failure(Exception):
    def __init__(self, code, message, **cause):
        super().__init__(message)
        self.code, self.causes = code, [cause] if cause else []


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def copied(value):
    return json.loads(json.dumps(value))


def merged(old, patch, strategic, field=""):
    if isinstance(patch, dict):
        result = dict(old) if isinstance(old, dict) else {}
        for name, value in patch.items():
            result[name] = merged(result.get(name), value, strategic, name)
            if result[name] is None or result[name] == []:
                del result[name]
        return result
    if not (strategic and isinstance(patch, list) and (key := _MERGE_KEYS.get(field))):
        return patch
    if {"$patch": "replace"} in patch:
        return [each for each in patch if "$patch" not in each]
    by_key = {each[key]: each for each in old or ()}
    for each in patch:
        by_key[each[key]] = merged(by_key.get(each[key]), each, True)
        if "$patch" in each:
            del by_key[each[key]]
    return list(by_key.values())


class Objects:
    """A key is a namespace, which may be empty, and a name. A stored object is never changed."""

    def __init__(self):
        self.revision = self.compacted = 1
        self.stored = defaultdict(dict)
        self.history = defaultdict(list)  # the revision, type and object of each event
        self.listeners = []
        self._uids = itertools.count()

    def all(self, resource):
        return [self.stored[resource][key] for key in sorted(self.stored[resource])]

    def get(self, resource, key):
        if key not in self.stored[resource]:
            raise Failure(404, f'{resource} "{key[1]}" not found')
        return self.stored[resource][key]

    def create(self, resource, namespace, given, status=None):
        key = namespace, given["metadata"]["name"]
        if key in self.stored[resource]:
            raise Failure(409, f'{resource} "{key[1]}" already exists')
        made = merged({}, copied(given), False)
        made["metadata"] |= {
            "uid": f"uid-{next(self._uids)}",
            "creationTimestamp": timestamp(now())[:19] + "Z",
            **({"namespace": namespace} if namespace else {}),
        }
        if resource == "pods":
            made["metadata"]["generation"], made["status"] = 1, status or {"phase": "Pending"}
        return self._store(resource, key, made, "ADDED")

    def replace(self, resource, key, given):
        if resource == "leases" and key not in self.stored[resource]:
            return self.create(resource, key[0], given)
        old = self._guarded(resource, key, given["metadata"])
        kept = {name: old["metadata"][name] for name in ("uid", "namespace", "creationTimestamp")}
        new = copied(given)
        new["metadata"] |= kept
        return self._store(resource, key, new, "MODIFIED")

    def replace_status(self, resource, key, given):
        """As on a real server, the metadata is replaced too."""
        spec = self.get(resource, key).get("spec")
        return self.replace(resource, key, {"metadata": {}, "spec": spec} | given)

    def patch(self, resource, key, patch, strategic=True):
        old = self._guarded(resource, key, patch.get("metadata", {}))
        new = merged(old, copied(patch), strategic)
        if new == old:
            return old
        new = copied(new)
        if resource == "pods" and new["spec"] != old["spec"]:
            new["metadata"]["generation"] += 1
        metadata = new["metadata"]
        released = metadata.get("deletionGracePeriodSeconds") == 0 and "finalizers" not in metadata
        return self._store(resource, key, new, "DELETED" if released else "MODIFIED")

    def delete(self, resource, key, grace=0, uid=None, *, halfway=False):
        """A pod goes in two writes, a mark and the removal. `halfway` dies between them."""
        new = old = self.get(resource, key)
        if uid not in (None, old["metadata"]["uid"]):
            raise Failure(409, "Precondition failed: UID in precondition")
        if grace < old["metadata"].get("deletionGracePeriodSeconds", grace + 1):
            new = copied(old)
            new["metadata"]["deletionTimestamp"] = timestamp(now() + grace)[:19] + "Z"
            new["metadata"]["deletionGracePeriodSeconds"] = grace
            if resource == "pods":
                new["metadata"]["generation"] += "deletionTimestamp" not in old["metadata"]
                new = self._store(resource, key, new, "MODIFIED")
        metadata = new["metadata"]
        if halfway or metadata["deletionGracePeriodSeconds"] or "finalizers" in metadata:
            return new
        return self._store(resource, key, copied(new), "DELETED")

    def cached_revision(self, resource):
        """On an old etcd, a kind's cache hears of no revision that another kind makes."""
        return self.history[resource][-1][0] if self.history[resource] else self.compacted

    def compact(self):
        self.compacted = self.revision
        self.history.clear()

    def backup(self):
        return self.revision, {resource: dict(each) for resource, each in self.stored.items()}

    def restore(self, backup, *, bump):
        """`bump` is etcd's --bump-revision with --mark-compacted."""
        self.revision = self.revision + 1000 if bump else backup[0]
        self.stored = defaultdict(dict, {name: dict(each) for name, each in backup[1].items()})
        self.compact()

    def _guarded(self, resource, key, guards):
        old = self.get(resource, key)
        if guards.get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
            raise Failure(409, "the object has been modified")
        if guards.get("uid") not in (None, old["metadata"]["uid"]):
            raise Failure(422, "metadata.uid: field is immutable", field="metadata.uid")
        return old

    def _store(self, resource, key, new, kind):
        self.revision += 1
        new["metadata"]["resourceVersion"] = str(self.revision)
        self.stored[resource][key] = new
        if kind == "DELETED":
            del self.stored[resource][key]
        self.history[resource].append((self.revision, kind, new))
        for listen in list(self.listeners):
            listen(resource, kind, new)
        return new
