"""Works out the whole of one variant, once it has been laid over the rest of its study."""

from pathlib import Path
from typing import Any

import msgspec

from kwokfast.cluster.components.spec import read_components
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from kwokfast.cluster.spec import DEFAULT_RATES, own_binaries, parse_version, read_scheduler_config
from kwokfast.config.files.schema import convert, suggestion
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.config.kinds.downloads import read_store
from kwokfast.config.load import Config
from kwokfast.errors import ConfigError
from kwokfast.study.design import fields
from kwokfast.study.design.autoscaler import PROGRAM, real_autoscaler
from kwokfast.study.design.cautions import component_notes, gang_notes
from kwokfast.study.design.events import read_events
from kwokfast.study.design.fields import beside, located
from kwokfast.study.design.images import images_of, known_images, refuse_made_up_sizes
from kwokfast.study.design.manifests import OPEN_ENDED, allow_pulls, has_claims
from kwokfast.study.design.node_groups import catalog_entry, read_group, with_life
from kwokfast.study.design.plan import ControlPlane, PlannedNodeGroup, Variant, Workload
from kwokfast.study.design.schema import (
    MAX_NODES,
    ControlPlaneFields,
    NodeGroupFields,
    VariantFields,
)
from kwokfast.study.design.services import checked_services, service_notes
from kwokfast.study.design.settings import RETIRED, check_settings, read_settings
from kwokfast.study.design.workloads import read_workload

_PROGRAMS = (ETCD, API_SERVER, SCHEDULER, CONTROLLER_MANAGER)
_SCHEDULER_RATE = dict(zip(("qps", "burst"), DEFAULT_RATES[SCHEDULER], strict=True))


def read_variant(name: str, document: dict[str, Any], folder: Path, place: str) -> Variant:
    given = convert(document, VariantFields, place)
    listed = {f"{place}: nodes[{it.name[:64]}]": it for it in given.nodes if not it.omit}
    nodes = [read_group(each, folder, where) for where, each in listed.items()]
    components = read_components(given.components, folder, f"{place}: ")
    least = 0 if components else 1  # as a component may make them
    if not least <= sum(group.most or group.count for group in nodes) <= MAX_NODES:
        raise ConfigError(f"{place}: nodes: a study needs from 1 to {MAX_NODES:,} nodes")
    groups = {group.name: group.count for group in nodes}
    workloads = [
        read_workload(
            each,
            folder,
            groups,
            f"{place}: workloads[{each.name[:64]}]",
            has_components=bool(components),
        )
        for each in given.workloads
        if not each.omit
    ]
    if not workloads:
        raise ConfigError(f"{place}: workloads: a study needs a workload")
    workloads = checked_services(workloads, place, has_components=bool(components))
    events = read_events(given.events, place)
    timeout = fields.seconds(given.timeout, f"{place}: timeout")
    if events and timeout is not None and events[-1].at >= timeout:
        raise ConfigError(f"{events[-1].place}: the timeout is over before it has come")
    for each in workloads:
        fields.check_span(each.last_arrival, f"{place}: workloads[{each.name}]")
        if timeout is not None and each.at + (each.jobs[-1].after if each.jobs else 0) >= timeout:
            raise ConfigError(f"{place}: timeout: it is over before all of {each.name} has come")
    settings = read_settings(given.settings, folder, f"{place}: settings")
    objects = [resource for each in workloads for _, resource in each.objects]
    pods = [*objects, *(each.pod for each in workloads)]
    pods += (resource for each in workloads for _, resource in each.job_template)
    if any(map(has_claims, pods)) and not any(it["kind"] == "PersistentVolume" for it in objects):
        settings.setdefault("provision_volumes", ["true"])
    images = images_of(workloads)
    config, catalog = _configured(given, settings, listed, nodes, images, place)
    refuse_made_up_sizes(images, config.index, place)
    if not config.index.pulls.has_limits:
        # The policy plays no part in instant pulls, but a run gives them 1 ms to count their bytes.
        for resource in pods:
            allow_pulls(resource)
    plane = _control_plane(given.control_plane, folder, f"{place}: controlPlane")
    nodes = [with_life(group, config.index) for group in nodes]
    is_real = given.autoscaler == PROGRAM
    return Variant(
        name=name,
        nodes=nodes,
        autoscaler=real_autoscaler(nodes, folder, f"{place}: autoscaler") if is_real else None,
        settings=settings,
        control_plane=plane,
        workloads=workloads,
        timeout=timeout,
        open_ended=any(it.load or not it.kinds.isdisjoint(OPEN_ENDED) for it in workloads),
        times_pulls=config.index.pulls.has_limits,
        has_chance=_has_chance(config, workloads)
        or any(it.share < 1 or it.action == "fail" for it in events),
        overruled=[name for name in _of_the_catalog(config.index) if name in settings],
        changes_nodes=bool(events) or any(each["kind"] == "Node" for each in objects),
        catalog=catalog,
        price=given.price,
        components=components,
        events=events,
        notes=[
            *(note for each in workloads for note in (*each.notes, *gang_notes(each, plane))),
            *service_notes(workloads),
            *component_notes(given.components),
            *(
                f"The setting {name} has no effect, and can be left out."
                for name in given.settings.keys() & {RETIRED}
            ),
        ],
    )


def _configured(
    given: VariantFields,
    settings: dict[str, list[str]],
    listed: dict[str, NodeGroupFields],
    nodes: list[PlannedNodeGroup],
    images: list[str],
    place: str,
) -> tuple[Config, dict[str, Any]]:
    """Return the kubelet's configuration, and the catalog that the variant itself adds to it."""
    head, catalog = {"apiVersion": API_VERSION, "kind": "ImageCatalog"}, dict[str, Any]()
    for store in given.stores:
        read_store(store, f"{place}: stores[{store.name[:64]}]")
        catalog = head | {"stores": msgspec.to_builtins(given.stores)}
    config = check_settings(settings, catalog, f"{place}: settings")
    entries = [
        entry
        for (where, each), group in zip(listed.items(), nodes, strict=True)
        if (entry := catalog_entry(each, group, config.index, where))
    ]
    added = known_images(images, nodes, config.index) | ({"nodeGroups": entries} if entries else {})
    if not added:
        return config, catalog
    catalog = head | catalog | added
    return check_settings(settings, catalog, f"{place}: settings"), catalog


def _has_chance(config: Config, workloads: list[Workload]) -> bool:
    """Whether anything is drawn from the seed that can move a figure far."""
    index, settings = config.index, config.settings
    delays = [
        settings.node_ready_delay,
        settings.pod_start_delay,
        *(it.boot for it in index.node_lives),
    ]
    shares = [rule.fraction for rule in index.preloads]
    shares += [image.failure.rate for image in index.catalog if image.failure]
    return (
        any(delay.low < delay.high for delay in delays if delay)
        or any(0 < share < 1 for share in shares)
        or any(workload.stream for workload in workloads)
        or bool(index.stragglers)
    )


def _of_the_catalog(index: IndexOptions) -> list[str]:
    given = {
        "image_pull_bandwidth": (it.bandwidth for it in index.node_groups),
        "image_unpack_rate": (it.unpack_rate for it in index.node_groups),
        "image_disk_write_rate": (it.disk_write_rate for it in index.node_groups),
        "image_registry_bandwidth": (it.bandwidth for it in index.registries),
        "image_connection_bandwidth": (it.connection_bandwidth for it in index.registries),
        "image_pull_latency": (it.latency for it in index.registries),
        "image_layer_latency": (it.layer_latency for it in index.registries),
    }
    return [name for name, own in given.items() if any(it is not None for it in own)]


def _control_plane(given: ControlPlaneFields, folder: Path, place: str) -> ControlPlane:
    config = given.scheduler_config or {}
    if isinstance(config, str):
        with located(f"{place}.schedulerConfig"):
            config = read_scheduler_config(beside(folder, config))
    connection = config.get("clientConnection") or {}
    if not isinstance(connection, dict) or not all(
        isinstance(connection.get(name, 0), int | float) for name in _SCHEDULER_RATE
    ):
        raise ConfigError(f"{place}.schedulerConfig: clientConnection: expected a qps and a burst")
    for program in given.flags.keys() - set(_PROGRAMS):
        raise ConfigError(f"{place}.flags: {program[:64]!r}: {suggestion(program, _PROGRAMS)}")
    config = {"kind": "KubeSchedulerConfiguration"} | config
    if given.rates == "default":
        config["clientConnection"] = _SCHEDULER_RATE | connection
    with located(f"{place}.kubernetesVersion"):
        version = parse_version(given.kubernetes_version) if given.kubernetes_version else None
    with located(f"{place}.binaries"):
        binaries = own_binaries(given.binaries, _PROGRAMS, folder.absolute())
    return ControlPlane(
        rates=given.rates,
        scheduler_config=config,
        flags=given.flags,
        kubernetes_version=version,
        binaries=binaries,
    )
