"""What a container is told to do, by its pod's annotation or by its image's catalog entry."""

import fnmatch
import functools
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import msgspec

from kwokfast._core import parse_reference
from kwokfast.config.annotations import CONTAINERS
from kwokfast.config.files import syntax
from kwokfast.config.files.schema import Model, convert, suggestion
from kwokfast.config.kinds.downloads import Download, DownloadFields, ObjectStore, read_download
from kwokfast.config.units import parse_duration
from kwokfast.errors import ConfigError

MAX_ANNOTATION = 16 << 10
_Duration = str | Annotated[float, msgspec.Meta(ge=0, le=9e9)] | None


class OverrideFields(Model, frozen=True):
    run_time: _Duration = None
    exit_code: Annotated[int, msgspec.Meta(ge=0, le=255)] | None = None
    oom: bool = False
    times: Annotated[int, msgspec.Meta(ge=0)] | None = None
    ready: bool | None = None
    start_time: _Duration = None
    stop_time: _Duration = None
    download: DownloadFields | None = None


class Ending(NamedTuple):
    after: float
    exit_code: int
    is_oom: bool
    runs: int | None  # how many of the container's first runs end so; None for all


class ContainerOverride(NamedTuple):
    """What is None is left as it would be."""

    ending: Ending | None = None
    ready: bool | None = None
    start_time: float | None = None
    stop_time: float | None = None
    download: Download | None = None


class ImageOverride(NamedTuple):
    names: tuple[str, ...]
    glob: str | None
    override: ContainerOverride


def read_override(given: OverrideFields, place: str) -> ContainerOverride:
    def seconds(value: _Duration, field: str) -> float | None:
        try:
            return parse_duration(value) if isinstance(value, str) else value
        except ValueError as error:
            raise ConfigError(f"{place}.{field}: {error}") from None

    after, code, ending = seconds(given.run_time, "runTime"), given.exit_code, None
    if given.oom:
        ending = Ending(after or 0.0, 137, True, given.times)
    elif (after, code, given.times) != (None, None, None):
        # To say only how many times is to ask for crashes.
        ending = Ending(
            after or 0.0, int(after is None) if code is None else code, False, given.times
        )
    start, stop = seconds(given.start_time, "startTime"), seconds(given.stop_time, "stopTime")
    download = read_download(given.download, f"{place}.download") if given.download else None
    return ContainerOverride(ending, given.ready, start, stop, download)


class ImageOverrides:
    """As for sizes, an entry that names an image beats any glob, and a later entry an earlier."""

    def __init__(
        self, entries: Iterable[ImageOverride], stores: Iterable[ObjectStore] = ()
    ) -> None:
        self._stores = dict.fromkeys(store.name for store in stores)
        self._named: dict[str, ContainerOverride] = {}
        self._globs: list[tuple[str, ContainerOverride]] = []
        for names, glob, override in entries:
            self._named |= {_spellings(name)[0]: override for name in names}
            self._globs += [(glob, override)] if glob else []
        self.find = functools.lru_cache(maxsize=4096)(self._find)

    def __bool__(self) -> bool:
        return bool(self._named or self._globs)

    def unknown_store(self, override: ContainerOverride) -> str:
        """Say what is wrong, if its download comes from a store that no catalog has."""
        name = override.download.store if override.download else ""
        if not name or name in self._stores:
            return ""
        hint = suggestion(name, self._stores) if self._stores else "describe it under `stores`"
        return f"download.from: there is no store {name[:64]!r}; {hint}"

    def _find(self, reference: str) -> ContainerOverride | None:
        try:
            spellings = _spellings(reference)
        except ValueError:
            return None
        matching = (
            override
            for glob, override in reversed(self._globs)
            if any(fnmatch.fnmatchcase(each, glob.replace("[", "[[]")) for each in spellings)
        )
        named = self._named.get(spellings[0])
        return next(matching, None) if named is None else named


def _spellings(reference: str) -> list[str]:
    """Return the full name first, and then all else that a glob may match."""
    repository, tag, digest = parse_reference(reference)
    full = f"{repository}@{digest}" if digest else f"{repository}:{tag or 'latest'}"
    prefixes = ("", "docker.io/", "docker.io/library/")
    return [text.removeprefix(prefix) for text in (full, repository) for prefix in prefixes]


def parse_entries(text: str) -> dict[str, Any]:
    """Return the annotation's map, or raise ConfigError."""
    if len(text) > MAX_ANNOTATION:
        raise ConfigError(f"it is over the limit of {MAX_ANNOTATION >> 10} KiB")
    documents, repeats = syntax.parse(text)
    entries = documents[0] or {} if documents else {}
    if not isinstance(entries, dict) or documents[1:]:
        raise ConfigError("expected a map, such as {app: {ready: false}}")
    if repeats:
        raise ConfigError(f"the key {repeats[0].key[:64]!r} is there twice")
    return entries


@functools.lru_cache(maxsize=256)
def read_overrides(text: str) -> tuple[dict[str, ContainerOverride], list[str]]:
    """Return the sound entries by container, and what is wrong with the others."""
    try:
        entries = parse_entries(text)
    except ConfigError as error:
        return {}, [f"{CONTAINERS}: {error}"]
    overrides, problems = {}, []
    for name, entry in entries.items():
        place = f"{CONTAINERS}: {name[:64]}"
        try:
            overrides[name] = read_override(convert(entry or {}, OverrideFields, place), place)
        except ConfigError as error:
            problems.append(str(error)[:300])
    return overrides, problems[:5]
