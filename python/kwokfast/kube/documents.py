"""Documents of one sort, such as Stages, from files and live from the cluster."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.logs import log


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=_HasName)


class LiveDocuments(Generic[T]):
    """`on_object` is the handler of their watches. `changed` is called when one differs."""

    def __init__(
        self,
        noun: str,
        from_files: Sequence[T],
        parse: Callable[[Object, str], T],
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self._noun, self._from_files, self._parse, self._changed = noun, from_files, parse, changed
        self._live: dict[tuple[str, str], tuple[object, T | None]] = {}  # the spec, and its meaning

    def on_object(self, namespace: str, name: str, resource: Object | None) -> None:
        key = namespace, name
        if resource is None:
            self._live.pop(key, None)
        elif key in self._live and self._live[key][0] == resource.get("spec"):
            return
        else:
            parsed = None
            try:
                parsed = self._parse(resource, "in the cluster")
            except ConfigError as error:
                log.warning(f"skipping a broken {self._noun}", cause=error)
            self._live[key] = resource.get("spec"), parsed
        self._changed()

    def in_force(self, *, first_match_wins: bool) -> list[T]:
        """A live document beats a file's: by going first, or else by replacing its namesake."""
        live = [parsed for key in sorted(self._live) if (parsed := self._live[key][1])]
        if first_match_wins:
            return [*live, *self._from_files]
        names = {each.name for each in live}
        return [*(each for each in self._from_files if each.name not in names), *live]
