"""Reads `--config` files: kwok's kinds, KwokConfiguration and ImageCatalog."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.config.files.documents import kind_of, read_objects
from kwokfast.config.files.schema import Model, convert, suggestion
from kwokfast.config.files.sources import files_of
from kwokfast.config.kinds.access import ACCESS_KINDS
from kwokfast.config.kinds.catalog import CatalogItem, parse_catalog
from kwokfast.config.kinds.metrics import METRIC
from kwokfast.config.kinds.stages import Stage, parse_stage
from kwokfast.config.kinds.usage import USAGE_KINDS, UsageRule, parse_usage
from kwokfast.errors import ConfigError
from kwokfast.logs import log

_CONFIGURATION_VERSION = "config.kwok.x-k8s.io/v1alpha1"
PORT_KINDS = (*ACCESS_KINDS, METRIC)
# kwokctl keeps these in the file that it hands to kwok, which passes over them.
_KWOKCTL_KINDS = ("KwokctlConfiguration", "KwokctlResource")
_KNOWN_KINDS = (
    *("Stage", "KwokConfiguration", "ImageCatalog"),
    *(*USAGE_KINDS, *PORT_KINDS, *_KWOKCTL_KINDS),
)


class _KwokOptions(Model, frozen=True):
    """Fields that have a setting's name set it. The others tune kwok's own workers and handlers."""

    enable_crds: list[str] | None = msgspec.field(default=None, name="enableCRDs")
    cidr: str | None = None
    node_ip: str | None = msgspec.field(default=None, name="nodeIP")
    node_name: str | None = None
    node_port: int | None = None
    tls_cert_file: str | None = None
    tls_private_key_file: str | None = None
    manage_single_node: str | None = None
    manage_all_nodes: bool | None = None
    manage_nodes_with_annotation_selector: str | None = None
    manage_nodes_with_label_selector: str | None = None
    disregard_status_with_annotation_selector: str | None = None
    disregard_status_with_label_selector: str | None = None
    server_address: str | None = None
    node_lease_duration_seconds: int | None = None
    enable_debugging_handlers: bool | None = None
    enable_contention_profiling: bool | None = None
    enable_profiling_handler: bool | None = None
    enable_cni: bool | None = msgspec.field(default=None, name="experimentalEnableCNI")
    pod_play_stage_parallelism: int | None = None
    node_play_stage_parallelism: int | None = None
    node_lease_parallelism: int | None = None
    pods_on_node_sync_parallelism: int | None = None
    enable_pods_on_node_sync_list_pager: bool | None = None
    enable_pods_on_node_sync_stream_watch: bool | None = None


_UNIMPLEMENTED_OPTIONS = (
    "enable_contention_profiling",
    "enable_profiling_handler",
    "enable_cni",
)


class _Tracing(Model, frozen=True):
    endpoint: str = ""
    sampling_rate_per_million: int = 0


class _Configuration(Model, frozen=True):
    api_version: str
    kind: str
    metadata: dict[str, Any] = {}
    options: _KwokOptions = _KwokOptions()
    tracing: _Tracing = _Tracing()


@dataclass
class ConfigDocuments:
    stages: list[Stage] = field(default_factory=list)
    usage: list[UsageRule] = field(default_factory=list)
    # Read only if the flags let them have an effect.
    of_the_port: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    catalog: list[CatalogItem] = field(default_factory=list)
    # By setting: its texts as a flag would give them, and the file and field they came from.
    options: dict[str, tuple[list[str], str]] = field(default_factory=dict)
    unimplemented: list[str] = field(default_factory=list)


def read_config_files(paths: Iterable[Path]) -> ConfigDocuments:
    found = ConfigDocuments()
    for path in (file for given in paths for file in files_of(given)):
        for place, document in read_objects(path):
            if (kind := kind_of(document)) is None:
                raise ConfigError(f"{place}: expected a document with a kind, such as Stage")
            if kind == "Stage":
                found.stages.append(parse_stage(document, place))
            elif kind in USAGE_KINDS:
                found.usage.append(parse_usage(document, place))
            elif kind == "ImageCatalog":
                found.catalog += parse_catalog(document, place)
            elif kind == "KwokConfiguration":
                _read_configuration(document, place, found)
            elif kind in PORT_KINDS:
                found.of_the_port.append((place, document))
            elif kind in _KWOKCTL_KINDS or _is_foreign(document):
                found.unimplemented.append(kind)
            else:
                raise ConfigError(
                    f"{place}: kind: {kind!r} is unknown; {suggestion(kind, _KNOWN_KINDS)}"
                )
    _warn_of_namesakes(found.stages)
    return found


def _warn_of_namesakes(stages: list[Stage]) -> None:
    first: dict[str, Stage] = {}
    for stage in stages:
        if (other := first.setdefault(stage.name, stage)) is not stage:
            log.warning(
                "two Stages have one name; both play here, but a cluster would keep only the later",
                stage=stage.place,
                other=other.place,
            )


def _is_foreign(document: dict[str, Any]) -> bool:
    """Sets of Stages come with other objects, such as a StorageClass, which kwok passes over."""
    version = document.get("apiVersion")
    return isinstance(version, str) and "kwok" not in version


def _read_configuration(document: dict[str, Any], place: str, found: ConfigDocuments) -> None:
    if document.get("apiVersion") != _CONFIGURATION_VERSION:
        raise ConfigError(f"{place}: apiVersion: expected {_CONFIGURATION_VERSION}")
    configuration = convert(document, _Configuration, place)
    if configuration.tracing.endpoint:
        found.unimplemented.append("tracing")
    for option in msgspec.structs.fields(_KwokOptions):
        value = getattr(configuration.options, option.name)
        if value and option.name in _UNIMPLEMENTED_OPTIONS:
            found.unimplemented.append(option.encode_name)
        elif value is not None and value != "":
            texts = value if isinstance(value, list) else [str(value)]
            found.options[option.name] = (texts or [""], f"{place}: options.{option.encode_name}")
