"""The rules of docs/kubelet/pulls.md, played in small steps of time with no cleverness at all."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

PIECE = 4 << 20


@dataclass(eq=False)
class Flow:
    key: tuple  # the layer, and whether this is its early part
    size: float
    registry: str
    left: float = 0.0
    source: tuple | None = None
    connections: int = 0
    hops: int = 0
    due: float | None = None  # in a swarm, when its last piece is here
    arrived: bool = False
    answered: float = 0.0  # when its request is
    unpacked: float | None = None  # when it will be
    below: tuple = ()  # its image's layers up to it
    unwritten: float = 0.0
    is_borrowed: bool = False
    is_fetched: bool = False  # by this pull

    def __post_init__(self):
        self.left = self.size


@dataclass(eq=False)
class Pull:
    node: str
    image: str
    at: float
    started: float | None = None
    downloaded: float | None = None
    ended: float | None = None
    lazy: bool = False
    parts: list = field(default_factory=list)
    older: list = field(default_factory=list)


@dataclass(eq=False)
class Stream:
    """A download that is no image."""

    at: float
    node: str
    download: object
    left: float
    connections: int = 0
    leader: "Stream | None" = None  # whose bytes it shares
    answered: float | None = None
    ended: float | None = None


class SteppedPulls:
    """`case` has the images' layers, the nodes' rates, the registries' and the pulls."""

    def __init__(self, case):
        self.case, self.how, self.now = case, case.settings, 0.0
        self.pulls = [Pull(node, image, at) for at, node, image in case.asks]
        self.disks, self.down = defaultdict(list), set()
        self.writes, self.begun = defaultdict(list), []
        self.streams = [Stream(at, node, it, it.size) for at, node, it in case.downloads]
        self.turns, self.copies, self.from_peers = defaultdict(list), {}, 0.0
        for node, image in case.seeded:
            self.disks[node].append(image)
            for layer, _ in case.layers[image]:
                self._offer(node, (layer, False))

    def play(self, step):
        while any(pull.ended is None or not all(it.arrived for it in pull.parts) for pull in self.pulls) or any(it.ended is None for it in self.streams):  # fmt: skip
            if self.case.outage and self.now >= self.case.outage[0]:
                self._take_down(self.case.outage[1])
            for pull in self.begun:
                for part in pull.parts:
                    self._settle(pull, part)
            for pull in self.begun + [it for it in self.pulls if it not in self.begun]:
                self._move_on(pull)
            for stream in self.streams:
                self._stream_on(stream)
            self._flow(step)
            self.now += step
        return [(pull.started, pull.downloaded, pull.ended) for pull in self.pulls]

    def _slowdown(self, node):
        return self.case.nodes[node].slowdown if node else 1

    def _stream_on(self, stream):
        if stream.ended is not None or self.now < stream.at:
            return
        download = stream.download
        if stream.answered is None:
            latency = self.case.stores[download.store].latency * self._slowdown(stream.node)
            twins = (it for it in self.streams if (it.node, it.download) == (stream.node, download))
            stream.leader = next(twins) if download.is_cached else stream
            stream.answered = self.now + latency
        if stream.leader.left <= 0:
            stream.ended, stream.connections = self.now, 0
        elif stream.leader is stream and self.now >= stream.answered:
            stream.connections = download.connections

    def _write(self, node, caps, step):
        """Lower the streams' `caps` to their shares of the disk, and give the layers the rest."""
        spare, line = self.case.nodes[node].disk, self.writes[node]
        writers = len(caps) + bool(line)
        for stream in sorted(caps, key=lambda it: caps[it] * it.connections):
            if spare < math.inf:
                rate = min(caps[stream] * stream.connections, spare / writers)
                caps[stream], spare, writers = rate / stream.connections, spare - rate, writers - 1
        room = spare * step
        while line and line[0].unwritten <= room:
            room, line[0].unwritten = room - line[0].unwritten, 0
            line.pop(0)
        if line:
            line[0].unwritten -= room

    def _offer(self, node, key):
        if self.how.image_peers != "none" and node not in self.down and node not in self.turns[key]:
            self.turns[key].insert(0, node)

    def _take_down(self, node):
        if node not in self.down:
            self.down.add(node)
            for line in self.turns.values():
                line[:] = [each for each in line if each != node]

    def _source(self, flow):
        if line := self.turns[flow.key[0], False] or self.turns[flow.key]:
            line.append(line.pop(0))
            return "peer", line[-1]
        return "registry", flow.registry

    def _begin(self, pull):
        layers, registry = self.case.layers[pull.image], pull.image.partition("/")[0]
        on_disk = [self.case.layers[it] for it in self.disks[pull.node]]
        reused = max(
            n
            for n in range(len(layers) + 1)
            if not n or any(it[:n] == layers[:n] for it in on_disk)
        )
        kept = (
            []
            if self.how.image_discard_unpacked_layers
            else [each for it in on_disk for each in it]
        )
        share = self.case.lazy.get(pull.image, self.how.image_lazy_fraction)
        pull.lazy, wanted = share < 1, list(enumerate(layers))[reused:]
        if pull.lazy:
            wanted = [each for each in wanted if each[1] not in kept]
            pull.parts = [
                Flow((layer, True), size * share, registry) for _, (layer, size) in wanted
            ]
        for number, (layer, size) in wanted:
            part = Flow((layer, False), size * (1 - share * pull.lazy), registry)
            part.below, part.arrived = layers[: number + 1], (layer, size) in kept
            pull.parts.append(part)
        pull.older = [it for it in self.begun if it.node == pull.node and it.ended is None]
        self.begun.append(pull)

    def _takes_over(self, pull):
        """Return whether it waits for an older pull to unpack a base that they share."""
        waits = False
        others = pull.older + [it for it in self.begun if pull in it.older]
        for part in [] if pull.lazy else pull.parts:
            for other, twin in (
                (it, each) for it in others for each in it.parts if each.key == part.key
            ):
                if twin.below != part.below:
                    part.is_borrowed |= bool(twin.connections) and not part.is_fetched
                    part.arrived |= twin.arrived and not part.is_fetched
                elif other in pull.older and self._is_unpacked(twin):
                    part.arrived, part.unpacked = True, twin.unpacked
                elif other in pull.older:
                    waits = True
        return waits

    def _is_unpacked(self, part):
        return part.unpacked is not None and part.unpacked <= self.now and not part.unwritten

    def _move_on(self, pull):
        if pull.started is None:
            earlier = self.pulls[: self.pulls.index(pull)]
            ahead = sum(each.node == pull.node and each.ended is None for each in earlier)
            if self.now < pull.at or ahead >= self.case.parallel:
                return
            pull.started = self.now
        latency = self.case.registries[pull.image.partition("/")[0]].latency
        if self.now < pull.started + latency * self._slowdown(pull.node):
            return
        if pull not in self.begun:
            self._begin(pull)
        waits = self._takes_over(pull)
        needed = [part for part in pull.parts if part.key[1] or not pull.lazy]
        if pull.downloaded is None and all(part.arrived for part in needed):
            pull.downloaded = self.now
        if waits:
            return
        self._connect(pull, needed if pull.downloaded is None else pull.parts)
        node, at_once = self.case.nodes[pull.node], self.how.image_concurrent_unpacks
        for number, part in enumerate([] if pull.lazy else needed):
            busy = sum(each.unpacked is not None and not self._is_unpacked(each) for each in needed)
            in_turn = at_once > 1 or all(map(self._is_unpacked, needed[:number]))
            if part.arrived and part.unpacked is None and busy < at_once and in_turn:
                part.unpacked = self.now + part.size / node.unpack
                if node.disk < math.inf:
                    part.unwritten = 2.9 * part.size
                    self.writes[pull.node].append(part)
        unpacked = pull.lazy or all(map(self._is_unpacked, needed))
        if pull.ended is None and pull.downloaded is not None and unpacked:
            pull.ended = self.now
            self.disks[pull.node].append(pull.image)

    def _settle(self, pull, part):
        if part.arrived or part.left > 0:
            return
        if self.how.image_peers == "swarm":
            if self.copies[part.key].left > 0:
                return
            hop = min(part.size, PIECE) / self.case.nodes[pull.node].link
            part.due = part.due or self.now + part.hops * hop
            if self.now < part.due:
                return
        part.arrived, part.connections = True, 0
        self._offer(pull.node, part.key)
        if self.how.image_peers == "swarm" and not self._members(part.key):
            del self.copies[part.key]

    def _members(self, key):
        return sum(it.key == key and it.connections > 0 for pull in self.pulls for it in pull.parts)

    def _connect(self, pull, parts):
        shares = self.how.image_download_slots == "node"
        rivals = [it for it in self.pulls if it is pull or (shares and it.node == pull.node)]
        free = self.how.image_concurrent_downloads - sum(
            part.connections for it in rivals for part in it.parts
        )
        for part in parts[-1:] + parts[:-1] if shares and not pull.lazy else parts:
            chunks = max(math.ceil(part.size / (self.how.image_chunk_size or math.inf)), 1)
            if (
                part.arrived
                or part.is_borrowed
                or not (more := min(free, chunks - part.connections))
            ):
                continue
            if not part.connections:
                latency = self.how.image_layer_latency * self._slowdown(pull.node)
                part.is_fetched, part.answered = True, self.now + latency
            if not part.connections and self.how.image_peers == "swarm":
                part.source, part.hops = ("swarm", ""), int(math.log2(self._members(part.key) + 1))
                if part.key not in self.copies:
                    copy = self.copies[part.key] = Flow(part.key, part.size, part.registry)
                    copy.connections = self.how.image_concurrent_downloads if self.how.image_chunk_size else 1  # fmt: skip
                    copy.source = self._source(copy)
                    self.from_peers -= part.size
            part.connections, free = part.connections + more, free - more

    def _flow(self, step):
        flows = [
            (it, pull.node)
            for pull in self.pulls
            for it in pull.parts
            if it.connections and it.answered <= self.now
        ]
        flows = [each for each in (*flows, *((it, None) for it in self.copies.values())) if each[0].left > 0]  # fmt: skip
        on_node, by_source = Counter(), defaultdict(list)
        streams = [it for it in self.streams if it.connections and it.left > 0]
        for flow, node in flows + [(it, it.node) for it in streams]:
            on_node[node] += flow.connections
        for node, machine in self.case.nodes.items():
            caps = {
                it: min(machine.link / on_node[node], self.case.stores[it.download.store].connection / machine.slowdown)
                for it in streams
                if it.node == node
            }  # fmt: skip
            self._write(node, caps, step)
            for stream, cap in caps.items():
                by_source["store", stream.download.store].append((cap, stream))
        for flow, node in flows:
            if flow.source is None or (flow.source[0] == "peer" and flow.source[1] in self.down):
                flow.source = self._source(flow)
            share = self.case.nodes[node].link / on_node[node] if node else math.inf
            cap = self._limits(flow.source)[1] / self._slowdown(node)
            by_source[flow.source].append((min(share, cap), flow))
        for source, members in by_source.items():
            spare, waiting = self._limits(source)[0], sum(it.connections for _, it in members)
            for cap, flow in sorted(members, key=lambda pair: pair[0]):
                rate = min(cap, spare / waiting) * flow.connections
                spare, waiting = (spare - rate if spare < math.inf else spare), waiting - flow.connections  # fmt: skip
                moved = min(flow.left, rate * step)
                flow.left -= moved
                self.from_peers += moved * (source[0] in ("peer", "swarm"))

    def _limits(self, source):
        """Return its rate in all, and that of a connection."""
        kind, name = source
        if kind == "registry":
            return self.case.registries[name].bandwidth, self.case.registries[name].connection
        if kind == "store":
            return self.case.stores[name].bandwidth, None
        if kind == "peer":
            return self.case.nodes[name].link, self.how.image_peer_connection_bandwidth
        return math.inf, math.inf
