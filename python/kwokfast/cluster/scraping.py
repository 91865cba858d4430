"""A Prometheus configuration that scrapes each of a running cluster's programs."""

from typing import Any

from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, KUBELET, SCHEDULER
from kwokfast.cluster.store.directory import ClusterDirectory


def scrape_config(directory: ClusterDirectory) -> dict[str, Any]:
    """A component has a job if it has a port named `metrics`."""
    files = {"ca_file": "ca.crt", "cert_file": "admin.crt", "key_file": "admin.key"}
    jobs = []
    for name, port in directory.state.ports.items():
        program, _, port_name = name.partition("/")
        job = {"job_name": program, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        if name in (API_SERVER, SCHEDULER, CONTROLLER_MANAGER):
            tls = {key: str(directory.pki / file) for key, file in files.items()}
            jobs.append({**job, "scheme": "https", "tls_config": tls})
        elif name == KUBELET or port_name == "metrics":
            jobs.append({**job, "scheme": "http"})
    return {"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}
