"""Reads a study's settings, which are the controller's flags."""

import os
import re
from pathlib import Path
from typing import Any

from kwokfast.config.files.schema import suggestion
from kwokfast.config.kinds.catalog import parse_catalog
from kwokfast.config.load import Config, load_config
from kwokfast.config.settings import FLAGS, flag_name
from kwokfast.errors import ConfigError
from kwokfast.study.design.fields import beside, located, text_of

_OWN_CLUSTER = "a study runs on clusters of its own"
_ONE_PROCESS = "a study has one kubelet process"
_NO_PODS = "no pod would run"
_REFUSED = {
    **dict.fromkeys(("kubeconfig", "context", "master"), _OWN_CLUSTER),
    **dict.fromkeys(("shard_count", "shard_index", "leader_elect"), _ONE_PROCESS),
    **dict.fromkeys(("images_only", "dry_run"), _NO_PODS),
    "seed": "each run's seed comes from the study's own `seed`",
}
RETIRED = "tick"  # which a stored study may have, and which never had a bearing on one


def setting_name(key: str, place: str) -> str:
    if (name := key.lstrip("-").replace("-", "_")) not in (*FLAGS, RETIRED):
        known = (flag_name(each)[2:] for each in FLAGS)
        raise ConfigError(f"{place}.{key[:64]}: unknown setting; {suggestion(key, known)}")
    return name


def read_settings(given: dict[str, Any], folder: Path, place: str) -> dict[str, list[str]]:
    settings = {}
    for key, value in given.items():
        where, name = f"{place}.{key[:64]}", setting_name(key, place)
        if name in _REFUSED:
            raise ConfigError(f"{where}: leave it out, as {_REFUSED[name]}")
        if value is None or name == RETIRED:
            continue
        items = value if isinstance(value, list) and FLAGS[name].repeatable else [value]
        if any(isinstance(item, dict | list | None) for item in items):
            raise ConfigError(f"{where}: expected a value as the flag takes it")
        texts = list(map(text_of, items))
        if is_path(name):
            texts = [os.path.normpath(beside(folder, text)) for text in texts if text]
        settings[name] = texts
    return settings


def config_of(settings: dict[str, list[str]], catalog: dict[str, Any]) -> Config:
    """The environment plays no part, so that a file means the same everywhere."""
    return load_config(settings, {}, list(parse_catalog(catalog, "the study")) if catalog else ())


def check_settings(settings: dict[str, list[str]], catalog: dict[str, Any], place: str) -> Config:
    with located(place):
        try:
            return config_of(settings, catalog)
        except ConfigError as error:
            raise ConfigError(re.sub(r"(?<![\w/-])--(?=[a-z])", "", str(error))) from None


def is_path(setting: str) -> bool:
    return FLAGS[setting].metavar in ("FILE", "DIR")
