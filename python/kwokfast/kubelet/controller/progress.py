"""The periodic progress line, and hints for the two ways in which a run quietly does nothing."""

import asyncio

from kwokfast.config.settings import FAKE_NODE_ANNOTATION, Settings
from kwokfast.kubelet.controller.wiring import Parts
from kwokfast.logs import log

_BUSY_SECONDS, _QUIET_SECONDS = 10, 60


def figures(parts: Parts) -> dict[str, int]:
    counts = parts.shared.store.counts()
    requests = parts.shared.client.requests.items()
    return {
        "nodes": counts["nodes"],
        "pods": counts["pods"],
        "images": counts["images"],
        "writes": sum(n for (method, _, code), n in requests if method != "GET" and 0 < code < 300),
        "queued": sum(map(len, parts.shared.status_pool.queues)),
        "skipped": parts.shared.stats.skipped,
    }


async def report_progress(parts: Parts) -> None:
    await parts.shared.synced.wait()
    store, last, last_at = parts.shared.store, figures(parts), parts.shared.client.steady.now()
    log.info("synced", **last)
    if not last["nodes"]:
        _say_why_no_node(parts.shared.settings, store.counts()["cluster_nodes"])
    hint_due = parts.shared.settings.sync_node_images
    while True:
        if hint_due and (image := store.unmatched_spelling()):
            hint_due = False
            log.warning(
                "kube-scheduler will not match this pod image to the full name that nodes list, "
                "as on a real cluster; --image-names as-written lists both",
                image=image,
            )
        await asyncio.sleep(1)
        if (quiet := parts.shared.client.steady.now() - last_at) >= _BUSY_SECONDS:
            current = figures(parts)
            if current != last or quiet >= _QUIET_SECONDS:
                last, last_at = current, parts.shared.client.steady.now()
                log.info("progress", **current)


def _say_why_no_node(settings: Settings, in_cluster: int) -> None:
    if not in_cluster:
        # That is how every new cluster begins, and whoever made it is about to add some.
        log.info("the cluster has no nodes yet")
    elif settings.shard_count == 1:
        remedy = (
            f"annotate nodes with {FAKE_NODE_ANNOTATION}=fake, or choose them with a --manage flag"
        )
        if settings.selection != Settings().selection:
            remedy = "check the --manage flag against the nodes' names, labels and annotations"
        log.warning(f"no node matches yet; {remedy}", nodes_in_cluster=in_cluster)
