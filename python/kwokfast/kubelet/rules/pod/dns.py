"""The resolv.conf that a kubelet gives a pod."""

from collections.abc import Sequence
from typing import NamedTuple

from kwokfast.kube.objects.types import Object

_MAX_SERVERS, _MAX_SEARCHES, _MAX_DOMAIN, _MAX_SEARCH_LINE = 3, 32, 253, 2048


class Resolver(NamedTuple):
    servers: Sequence[str] = ()
    searches: Sequence[str] = ()
    options: Sequence[str] = ()

    def render(self) -> str:
        lines = [f"search {' '.join(self.searches)}"] if self.searches else []
        lines += [f"nameserver {server}" for server in self.servers]
        lines += [f"options {' '.join(self.options)}"] if self.options else []
        return "".join(f"{line}\n" for line in lines)


def parse_resolver(text: str) -> Resolver:
    """Raise ValueError for a file that a kubelet would refuse."""
    servers, searches, options = list[str](), list[str](), list[str]()
    for number, line in enumerate(text.splitlines(), 1):
        match line.split():
            case ["nameserver"]:
                raise ValueError(f"line {number}: nameserver has no address")
            case ["nameserver", server, *_]:
                servers.append(server)
            case ["search", *domains]:
                searches = [domain.removesuffix(".") for domain in domains if domain != "."]
            case ["options", *more]:
                options += more
    return Resolver(servers, searches, _last_of_each(options))


def pod_resolver(
    pod: Object, host: Resolver | None, cluster_dns: Sequence[str], domain: str
) -> tuple[Resolver, list[str]]:
    """Return the kubelet's warnings too. With no `host`, the node has no resolv.conf."""
    spec, warnings = pod["spec"], []
    policy = spec.get("dnsPolicy") or "ClusterFirst"
    in_cluster = policy == "ClusterFirstWithHostNet" or (
        policy == "ClusterFirst" and not spec.get("hostNetwork")
    )
    if policy == "None":
        resolver = Resolver()
    elif in_cluster and cluster_dns:
        searches = host.searches if host else ()
        if domain:
            own = (f"{pod['metadata']['namespace']}.svc.{domain}", f"svc.{domain}", domain)
            searches = _unique(own, searches)
        resolver = Resolver(cluster_dns, searches, ["ndots:5"])
    else:
        if in_cluster:
            warnings.append(
                f"MissingClusterDNS: with no --cluster-dns, {policy} falls back to Default"
            )
        resolver = host or Resolver(_loopbacks(pod), ["."])
    if (config := spec.get("dnsConfig")) is not None:
        options = [
            f"{each['name']}:{each['value']}" if each.get("value") else each["name"]
            for each in config.get("options") or ()
        ]
        resolver = Resolver(
            _unique(resolver.servers, config.get("nameservers") or ()),
            _unique(resolver.searches, config.get("searches") or ()),
            _last_of_each([*resolver.options, *options]),
        )
    return _within_limits(resolver, warnings), warnings


def _loopbacks(pod: Object) -> list[str]:
    host_ips = (pod.get("status") or {}).get("hostIPs") or ()
    return ["::1" if ":" in each["ip"] else "127.0.0.1" for each in host_ips] or ["127.0.0.1"]


def _within_limits(resolver: Resolver, warnings: list[str]) -> Resolver:
    searches = [each for each in resolver.searches[:_MAX_SEARCHES] if len(each) <= _MAX_DOMAIN]
    while len(" ".join(searches)) > _MAX_SEARCH_LINE:
        searches.pop()
    if len(searches) < len(resolver.searches):
        warnings.append("DNSConfigForming: search domains past the limits were left out")
    if len(resolver.servers) > _MAX_SERVERS:
        warnings.append(f"DNSConfigForming: only the first {_MAX_SERVERS} servers are used")
    return Resolver(resolver.servers[:_MAX_SERVERS], searches, resolver.options)


def _unique(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def _last_of_each(options: Sequence[str]) -> list[str]:
    return list({option.partition(":")[0]: option for option in options}.values())
