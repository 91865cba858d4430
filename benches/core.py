"""The index alone, from watch bytes to lists. Each run has a fresh process, for its memory."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import orjson

import kwokfast
from benches import objects
from benches.measure import Figures, check, memory_mib
from benches.plain_index import PlainIndex

_EVENTS_PER_CHUNK = 80  # about one read from a socket


def index_run(plain: bool, nodes: int, pods: int) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, plain, nodes, pods).result()


def _run(plain: bool, nodes: int, pods: int) -> Figures:
    status = {"phase": "Pending", "qosClass": "Burstable"}
    event = {
        "type": "ADDED",
        "object": objects.stored_pod("%(pod)b", "node-%(node)d", "%(image)b") | {"status": status},
    }
    line = orjson.dumps(event) + b"\n"
    index = PlainIndex() if plain else kwokfast.ImageIndex()
    before = memory_mib(os.getpid(), "VmRSS")
    for number in range(nodes):
        index.set_node(f"node-{number}")
    feeding = 0.0
    for first in range(0, pods, _EVENTS_PER_CHUNK):
        chunk = b"".join(
            line
            % {
                b"pod": b"pod-%d" % n,
                b"node": n % nodes,
                b"image": objects.image_of(n, nodes).encode(),
            }
            for n in range(first, min(first + _EVENTS_PER_CHUNK, pods))
        )
        started = time.process_time()
        index.feed("pods", chunk)
        feeding += time.process_time() - started
    memory = memory_mib(os.getpid(), "VmRSS") - before
    started = time.process_time()
    entries = sum(len(index.images(name)) for name in index.changed_nodes())
    listing = time.process_time() - started
    expected = sum(min(len(objects.images_on(number, nodes, pods)), 50) for number in range(nodes))
    check(entries == expected, f"the lists have {entries} entries, not {expected}")
    return {
        "event size, bytes": len(line),
        "pod events a second": round(pods / feeding),
        "CPU for all events, s": feeding,
        "CPU for all lists, s": listing,
        "memory, MiB": memory,
    }
