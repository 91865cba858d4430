"""Turns flags, variables and files into one validated configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kwokfast.config.catalog import IndexOptions, read_catalogs
from kwokfast.config.errors import ConfigError
from kwokfast.config.settings import FLAGS, Settings, flag_name


@dataclass(frozen=True)
class Config:
    settings: Settings
    index: IndexOptions


def load_config(given: Mapping[str, Sequence[str]], environ: Mapping[str, str]) -> Config:
    """`given` has the texts of each flag on the command line, under the setting's name."""
    chosen: dict[str, Any] = {}
    for name, flag in FLAGS.items():
        variable = f"KWOKFAST_{name.upper()}"
        if given.get(name):
            chosen[name] = _parse(name, given[name], flag_name(name))
        elif text := environ.get(variable):
            chosen[name] = _parse(name, text.split(",") if flag.repeatable else [text], variable)
    settings = Settings(**chosen)
    _check_together(settings)
    catalog = read_catalogs(settings.image_catalog)
    index = IndexOptions(catalog, settings.image_names, settings.node_status_max_images)
    return Config(settings, index)


def _parse(name: str, texts: Sequence[str], source: str) -> Any:
    flag = FLAGS[name]
    try:
        parsed = tuple(flag.parse(text) for text in texts if text or not flag.repeatable)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    return (parsed or getattr(Settings(), name)) if flag.repeatable else parsed[-1]


def _check_together(settings: Settings) -> None:
    choices = [name for name in FLAGS if name.startswith("manage_") and getattr(settings, name)]
    if len(choices) > 1 and not all(name.endswith("_selector") for name in choices):
        raise ConfigError(
            f"{' and '.join(map(flag_name, choices))} conflict; "
            "choose one, or only the two selectors"
        )
    if settings.images_only and not settings.sync_node_images:
        raise ConfigError("--images-only with --sync-node-images=false leaves nothing to do")
    if (path := settings.pod_manifest_path) and settings.images_only:
        raise ConfigError("--pod-manifest-path needs the built-in kubelet; drop --images-only")
    if path and not path.exists():
        raise ConfigError(f"--pod-manifest-path: {path} does not exist; create the directory")
    if settings.kube_api_burst and not settings.kube_api_qps:
        raise ConfigError("--kube-api-burst limits nothing by itself; also set --kube-api-qps")
