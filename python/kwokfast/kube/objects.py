"""A watch of whole objects of any kind, parsed in Python."""

from collections.abc import Callable
from typing import Any

import orjson

from kwokfast._core import Framer
from kwokfast.kube.client import Client
from kwokfast.kube.watch import Watcher

# Called with an object's uid, and the object or None once it is gone.
Handler = Callable[[str, dict[str, Any] | None], None]


class ObjectSink:
    """`defaults` has the apiVersion and kind, which the items of a list lack."""

    def __init__(
        self, handle: Handler, skip: Callable[[str], None], defaults: dict[str, str]
    ) -> None:
        self._handle, self._skip, self._defaults = handle, skip, defaults
        self._known: set[str] = set()
        self._listed: set[str] = set()
        self._framer = Framer()

    def begin_list(self) -> None:
        self._listed = set()

    def list_page(self, body: bytes) -> tuple[str, str]:
        page = orjson.loads(body)
        try:
            position = page["metadata"]["resourceVersion"], page["metadata"].get("continue", "")
            for item in page["items"] or ():
                self._listed.add(self._apply(self._defaults | item, deleted=False))
        except (KeyError, TypeError):
            raise ValueError("it lacks a list's fields") from None
        return position

    def end_list(self) -> None:
        for uid in self._known - self._listed:
            self._handle(uid, None)
        self._known, self._listed = self._listed, set()

    def begin_watch(self) -> None:
        self._framer = Framer()

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        version = ""
        for line in self._framer.feed(chunk):
            try:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    return version, orjson.dumps(event["object"]).decode()
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._apply(event["object"], deleted=event["type"] == "DELETED")
            except (ValueError, KeyError, TypeError):
                self._skip(f"an event of a {self._defaults.get('kind', 'watch')}")
        return version, None

    def _apply(self, resource: dict[str, Any], *, deleted: bool) -> str:
        uid: str = resource["metadata"].get("uid") or resource["metadata"]["name"]
        (self._known.discard if deleted else self._known.add)(uid)
        self._handle(uid, None if deleted else resource)
        return uid


def watch_named(
    client: Client,
    path: str,
    handle: Callable[[str, str, dict[str, Any] | None], None],
    skip: Callable[[str], None],
    defaults: dict[str, str] | None = None,
) -> Watcher:
    """`handle` gets a namespace, a name, and the object or None once nothing has that name."""
    names: dict[str, tuple[str, str]] = {}
    holders: dict[tuple[str, str], str] = {}

    def by_uid(uid: str, resource: dict[str, Any] | None) -> None:
        if resource:
            metadata = resource["metadata"]
            name = names[uid] = metadata.get("namespace", ""), metadata["name"]
            holders[name] = uid
            handle(*name, resource)
        # A relist shows an object's end only after its namesake's arrival.
        elif uid in names and holders.get(name := names.pop(uid)) == uid:
            del holders[name]
            handle(*name, None)

    return Watcher(client, path, ObjectSink(by_uid, skip, defaults or {}))
