"""Turns flags, variables and files into one validated configuration."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kwokfast.config.features import enabled_features, profile_texts
from kwokfast.config.files.schema import suggestion
from kwokfast.config.index import IndexOptions, check_index_options
from kwokfast.config.kinds.access import ALLOWED_BY, AccessRule, family_of, parse_access
from kwokfast.config.kinds.catalog import CatalogItem, read_catalogs
from kwokfast.config.kinds.config_files import PORT_KINDS, read_config_files
from kwokfast.config.kinds.metrics import METRIC, MetricPage, parse_metric
from kwokfast.config.kinds.stages import Stage
from kwokfast.config.kinds.usage import USAGE_KINDS, UsageRule
from kwokfast.config.mode import Mode
from kwokfast.config.settings import FLAGS, Settings, flag_name
from kwokfast.errors import ConfigError
from kwokfast.logs import log

_UNIMPLEMENTED_FLAGS = ("tracing_endpoint", "experimental_enable_cni")
_NODE_CHOICES = [name for name in FLAGS if name.startswith("manage_")]


@dataclass(frozen=True)
class Config:
    settings: Settings
    mode: Mode
    index: IndexOptions
    stages: tuple[Stage, ...] = ()
    unimplemented: tuple[str, ...] = ()  # what was asked for and has no effect, by name
    usage: tuple[UsageRule, ...] = ()
    access: tuple[AccessRule, ...] = ()
    metric_pages: tuple[MetricPage, ...] = ()
    inert: tuple[tuple[str, str], ...] = ()  # kinds that were given, and the flag that each lacks

    @property
    def live_port_kinds(self) -> list[str]:
        enabled = (kind for kind in PORT_KINDS if kind in self.settings.enable_crds)
        return [kind for kind in enabled if not _lacking_flag(kind, self.settings, self.mode)]

    @property
    def live_usage_kinds(self) -> list[str]:
        return [kind for kind in USAGE_KINDS if kind in self.settings.enable_crds]

    @property
    def has_usage_rules(self) -> bool:
        served = self.mode.serves_kubelet_port and (self.usage or self.live_usage_kinds)
        return bool(served or (self.settings.enable_eviction and self.usage))

    @property
    def boots_nodes(self) -> bool:
        """Whether a new node has a delay, a boot or a set-up to go through."""
        is_slow = self.settings.node_ready_delay.high or self.index.has_boot or self.index.has_setup
        return bool(is_slow) and self.mode.kubelet_runs_nodes

    @property
    def eviction_reads_nodes(self) -> bool:
        return self.settings.enable_eviction and any(rule.reads_node for rule in self.usage)


def log_settings(given: Mapping[str, Sequence[str]], environ: Mapping[str, str]) -> Settings:
    """Return enough to set the log up, before reading files gives any warning."""
    return Settings(**_chosen(("log_format", "log_level"), given, environ))


def given_settings(
    given: Mapping[str, Sequence[str]], environ: Mapping[str, str]
) -> dict[str, Any]:
    """Return the value of each flag or variable that is given."""
    return _chosen(FLAGS, given, environ)


def load_config(
    given: Mapping[str, Sequence[str]], environ: Mapping[str, str], more: Sequence[CatalogItem] = ()
) -> Config:
    """`given` has the texts of each flag on the command line, under the setting's name.

    `more` is read as a last catalog.
    """
    chosen = _chosen(FLAGS, given, environ)
    documents = read_config_files(chosen.get("config", ()))
    # A choice of nodes on the command line replaces the file's, and so never conflicts with it.
    overruled = (
        _NODE_CHOICES
        if _conflicts(_choices(chosen) + _choices(documents.options)) and _choices(chosen)
        else []
    )
    for name, (texts, source) in documents.options.items():
        if name in FLAGS and name not in overruled:
            chosen.setdefault(name, _parse(name, texts, source))
    # No flag that a profile stands for changes the mode.
    settings = Settings(**chosen)
    mode = Mode.of(settings, documents.stages)
    for name, text in profile_texts(settings, runs_pods=mode.kubelet_runs_pods).items():
        chosen.setdefault(name, _parse(name, [text], "--profile"))
    settings = Settings(**chosen)
    _check_together(settings, mode)
    _check_access(settings, mode)
    catalog = (*documents.catalog, *read_catalogs(settings.image_catalog), *more)
    index = IndexOptions.of(settings, catalog, on_request=mode.kubelet_runs_pods)
    check_index_options(index)
    unimplemented = list(documents.unimplemented)
    asked = (*(each["kind"] for _, each in documents.of_the_port), *settings.enable_crds)
    lacking = {family_of(it): _lacking_flag(it, settings, mode) for it in asked if it in PORT_KINDS}
    usable = [it for it in documents.of_the_port if not lacking[family_of(it[1]["kind"])]]
    unimplemented += [flag_name(name) for name in _UNIMPLEMENTED_FLAGS if getattr(settings, name)]
    has_stages = documents.stages or "Stage" in settings.enable_crds
    if mode.images_only and has_stages:
        unimplemented.append("playing Stages under --images-only")
    if documents.usage and not (mode.serves_kubelet_port or settings.enable_eviction):
        unimplemented.append("resource usage without --node-port")
    if (index.has_boot or index.has_setup) and not mode.kubelet_runs_nodes:
        unimplemented.append("the boot and setup of nodes that the built-in kubelet does not run")
    if index.has_downloads and not mode.kubelet_runs_pods:
        unimplemented.append("a download by a pod that the built-in kubelet does not run")
    return Config(
        settings,
        mode,
        index,
        () if mode.images_only else tuple(documents.stages),
        tuple(dict.fromkeys(unimplemented)),
        tuple(documents.usage),
        tuple(parse_access(it, place) for place, it in usable if it["kind"] != METRIC),
        tuple(_metric_pages(each for each in usable if each[1]["kind"] == METRIC)),
        tuple((family, flag) for family, flag in lacking.items() if flag),
    )


def _lacking_flag(kind: str, settings: Settings, mode: Mode) -> str:
    if kind == METRIC:
        return "" if mode.serves_kubelet_port else "--node-port"
    setting = ALLOWED_BY[family_of(kind)]
    return "" if getattr(settings, setting) else flag_name(setting)


def _metric_pages(documents: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[MetricPage]:
    """No flag asks for these, so one that cannot be read must not stop a file from working."""
    for place, document in documents:
        try:
            yield parse_metric(document, place)
        except ConfigError as error:
            log.warning("skipping a broken Metric", cause=error)


def _check_access(settings: Settings, mode: Mode) -> None:
    knows_callers = settings.client_ca_file or settings.authentication_token_webhook
    guarded = [flag_name(it) for it in dict.fromkeys(ALLOWED_BY.values()) if getattr(settings, it)]
    for flag in guarded if settings.anonymous_auth else [*guarded, "--anonymous-auth=false"]:
        if not knows_callers:
            raise ConfigError(
                f"{flag} needs callers to be known; "
                "set --client-ca-file or --authentication-token-webhook"
            )
    if guarded and not mode.serves_kubelet_port:
        raise ConfigError(f"{guarded[0]} needs a --node-port, and no --images-only")


def _chosen(
    names: Iterable[str], given: Mapping[str, Sequence[str]], environ: Mapping[str, str]
) -> dict[str, Any]:
    chosen = {}
    for name in names:
        variable = f"KWOKFAST_{name.upper()}"
        if given.get(name):
            chosen[name] = _parse(name, given[name], flag_name(name))
        elif text := environ.get(variable):
            texts = text.split(",") if FLAGS[name].repeatable else [text]
            chosen[name] = _parse(name, texts, variable)
    return chosen


def _parse(name: str, texts: Sequence[str], source: str) -> Any:
    flag = FLAGS[name]
    if flag.commas:
        texts = [part for text in texts for part in text.split(",")]
    try:
        parsed = tuple(flag.parse(text) for text in texts if text or not flag.repeatable)
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from None
    return (parsed or getattr(Settings(), name)) if flag.repeatable else parsed[-1]


def _choices(values: Mapping[str, Any]) -> list[str]:
    unset = (["False"], [""])
    return [
        name
        for name in _NODE_CHOICES
        if (value := values.get(name)) and (value is True or value[0] not in unset)
    ]


def _conflicts(choices: list[str]) -> bool:
    return len(set(choices)) > 1 and not all(name.endswith("_selector") for name in choices)


def _check_together(settings: Settings, mode: Mode) -> None:
    if _conflicts(choices := _choices(vars(settings))):
        raise ConfigError(
            f"{' and '.join(map(flag_name, choices))} conflict; "
            "choose one, or only the two selectors"
        )
    if mode.images_only and not settings.sync_node_images:
        raise ConfigError("--images-only with --sync-node-images=false leaves nothing to do")
    for name, feature in enabled_features(settings).items():
        if feature.needs and mode.images_only:
            raise ConfigError(f"{flag_name(name)} needs the built-in kubelet; drop --images-only")
        if feature.needs == "pods" and not mode.kubelet_runs_pods:
            raise ConfigError(
                f"{flag_name(name)} needs the built-in kubelet; "
                "drop it or the pod Stages, or set --stage-scope=selected"
            )
    if settings.wait_for_config_keys and not settings.wait_for_config:
        raise ConfigError("--wait-for-config-keys needs --wait-for-config")
    if settings.metrics_api and (not settings.node_port or settings.shard_count > 1):
        raise ConfigError("--metrics-api needs a --node-port, and one shard that has every node")
    if bool(settings.tls_cert_file) != bool(settings.tls_private_key_file):
        raise ConfigError("--tls-cert-file and --tls-private-key-file go together; give both")
    if (path := settings.pod_manifest_path) and not path.exists():
        raise ConfigError(f"--pod-manifest-path: {path} does not exist; create the directory")
    if settings.kube_api_burst and not settings.kube_api_qps:
        raise ConfigError("--kube-api-burst limits nothing by itself; also set --kube-api-qps")
    if (report := settings.report) and (
        report.is_dir() or not os.access(report.absolute().parent, os.W_OK)
    ):
        raise ConfigError(
            f"--report: cannot write {report}; name a file in a directory that exists"
        )
    if settings.shard_index >= settings.shard_count:
        raise ConfigError(
            f"--shard-index {settings.shard_index} needs a --shard-count above it; "
            "shards count from 0"
        )
    if narrow := [each for each in settings.cidr if each.num_addresses - 2 < settings.shard_count]:
        raise ConfigError(
            f"--cidr {narrow[0]} is too small to divide among {settings.shard_count} shards"
        )
    for kind in settings.enable_crds:
        if kind not in (known := ("Stage", *USAGE_KINDS, *PORT_KINDS)):
            raise ConfigError(f"--enable-crds: {kind!r} is unknown; {suggestion(kind, known)}")
