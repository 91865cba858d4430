"""A watch of whole objects of any kind, parsed in Python."""

from collections.abc import Callable
from typing import Any

import msgspec
import orjson

from kwokfast._core import Framer
from kwokfast.errors import MalformedObject
from kwokfast.kube.client import Client
from kwokfast.kube.objects.fields import Named, check
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector

# Called with an object's uid, and the object or None once it is gone.
Handler = Callable[[str, Object | None], None]
# Called with a namespace, a name, and the object or None once nothing has that name.
NamedHandler = Callable[[str, str, Object | None], None]


class _Position(msgspec.Struct, rename="camel"):
    resource_version: str
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _Position
    items: list[dict[str, Any]] | None


class _WatchEvent(msgspec.Struct):
    type: str
    object: dict[str, Any]


class ObjectSink:
    """`defaults` has the apiVersion and kind, which the items of a list lack."""

    def __init__(
        self,
        handle: Handler,
        skip: Callable[[str], None],
        defaults: dict[str, str],
        before_list: Callable[[], None] = lambda: None,
    ) -> None:
        self._handle, self._skip, self._defaults = handle, skip, defaults
        self._before_list = before_list
        self._known: set[str] = set()
        self._listed: set[str] = set()
        self._framer = Framer()

    def begin_list(self) -> None:
        self._before_list()
        self._listed = set()

    def list_page(self, body: bytes) -> tuple[str, str]:
        page = msgspec.json.decode(body, type=_Page)
        for item in page.items or ():
            if self._is_named(item):
                self._listed.add(self._apply(self._defaults | item, deleted=False))
        return page.metadata.resource_version, page.metadata.token

    def end_list(self) -> None:
        for uid in sorted(self._known - self._listed):
            self._handle(uid, None)
        self._known, self._listed = self._listed, set()

    def begin_watch(self) -> None:
        self._framer = Framer()

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        version = ""
        for line in self._framer.feed(chunk):
            try:
                event = msgspec.json.decode(line, type=_WatchEvent)
            except ValueError:
                self._skip(f"an event of a {self._defaults.get('kind', 'watch')}")
                continue
            if event.type == "ERROR":
                return version, orjson.dumps(event.object).decode()
            if self._is_named(event.object, is_bookmark := event.type == "BOOKMARK"):
                version = event.object["metadata"]["resourceVersion"]
                if not is_bookmark:
                    self._apply(event.object, deleted=event.type == "DELETED")
        return version, None

    def _is_named(self, resource: Object, is_bookmark: bool = False) -> bool:
        try:
            check(resource.get("metadata", {}), _Position if is_bookmark else Named)
        except MalformedObject as error:
            self._skip(f"a {self._defaults.get('kind', 'watched object')}: {error}")
            return False
        return True

    def _apply(self, resource: Object, *, deleted: bool) -> str:
        uid: str = resource["metadata"].get("uid") or resource["metadata"]["name"]
        (self._known.discard if deleted else self._known.add)(uid)
        self._handle(uid, None if deleted else resource)
        return uid


def watch_named(
    client: Client,
    path: str,
    handle: NamedHandler,
    skip: Callable[[str], None],
    defaults: dict[str, str] | None = None,
) -> Reflector:
    return Reflector(client, path, ObjectSink(by_name(handle), skip, defaults or {}))


def by_name(handle: NamedHandler) -> Handler:
    names: dict[str, tuple[str, str]] = {}
    holders: dict[tuple[str, str], str] = {}

    def by_uid(uid: str, resource: Object | None) -> None:
        if resource:
            metadata = resource["metadata"]
            name = names[uid] = metadata.get("namespace", ""), metadata["name"]
            holders[name] = uid
            handle(*name, resource)
        # A relist shows an object's end only after its namesake's arrival.
        elif uid in names and holders.get(name := names.pop(uid)) == uid:
            del holders[name]
            handle(*name, None)

    return by_uid
