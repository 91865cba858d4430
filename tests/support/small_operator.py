"""A small operator of our own, to be run as a component. It shares no code with the product.

As a webhook it sends pods labelled `team` to the scheduler `second`. As a queue it lets one
suspended Job run at a time. As a controller it gives each Farm a Barn, and that Barn its pod. As an
autoscaler it adds a node for an unschedulable pod, and deletes that node once its pods have ended.
It has no timers, unless it is given a delay.
"""

import argparse
import base64
import contextlib
import json
import os
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import yaml

FARMS, BARNS = (f"/apis/farm.example/v1/namespaces/default/{it}" for it in ("farms", "barns"))
PODS, JOBS = "/api/v1/namespaces/default/pods", "/apis/batch/v1/namespaces/default/jobs"


class Webhook(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply({"home": str(Path.home()), "variables": sorted(os.environ)})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = json.dumps([{"op": "replace", "path": "/spec/schedulerName", "value": "second"}])
        answer = {"uid": asked["request"]["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(patch.encode()).decode()
        self._reply({"apiVersion": asked["apiVersion"], "kind": asked["kind"], "response": answer})

    def _reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class Operator:
    def __init__(self, options):
        # It finds its cluster as a program does that ignores KUBECONFIG.
        config = yaml.safe_load((Path.home() / ".kube/config").read_text())
        user, pair = config["users"][0]["user"], Path.home() / "pair.pem"
        pair.write_bytes(b"".join(base64.b64decode(user[it]) for it in sorted(user)))
        tls = ssl.create_default_context(cafile=options.certificates / "ca.crt")
        tls.load_cert_chain(pair)
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=tls))
        self.server, self.options = config["clusters"][0]["cluster"]["server"], options

    def call(self, path, body=None, method=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = body and json.dumps(body).encode()
        request = Request(self.server + path, data, {"Content-Type": kind}, method=method)
        with contextlib.suppress(HTTPError), self.opener.open(request) as reply:
            return json.load(reply)
        return {"items": []}

    def watch(self, path, has_news):
        while True:
            with (
                contextlib.suppress(OSError),
                self.opener.open(f"{self.server}{path}?watch=1") as reply,
            ):
                for _ in reply:
                    has_news.set()

    def admit(self):
        jobs = [it for it in self.call(JOBS)["items"] if not it["status"].get("succeeded")]
        if jobs and all(it["spec"]["suspend"] for it in jobs):
            time.sleep(self.options.delay)
            self.call(
                f"{JOBS}/{jobs[0]['metadata']['name']}", {"spec": {"suspend": False}}, "PATCH"
            )

    def farm(self):
        for parents, children, kind in ((FARMS, BARNS, "Barn"), (BARNS, PODS, "Pod")):
            for parent in self.call(parents)["items"]:
                own = {name: parent["metadata"][name] for name in ("name", "uid")}
                owner = own | {"apiVersion": "farm.example/v1", "kind": parent["kind"]}
                child = parent["spec"]["template"] if kind == "Pod" else {"spec": parent["spec"]}
                metadata = child.get("metadata", {}) | {
                    "name": own["name"],
                    "ownerReferences": [owner],
                }
                version = "v1" if kind == "Pod" else "farm.example/v1"
                self.call(
                    children, child | {"apiVersion": version, "kind": kind, "metadata": metadata}
                )

    def scale(self):
        pods = [it for it in self.call(PODS)["items"] if it["status"]["phase"] != "Succeeded"]
        if any("Unschedulable" in json.dumps(pod["status"]) for pod in pods):
            amounts = {"cpu": "8", "pods": "9", "nvidia.com/gpu": "8"}
            status = {"capacity": amounts, "conditions": [{"type": "Ready", "status": "False"}]}
            self.call("/api/v1/nodes", {"metadata": {"name": "made", "labels": {"pool": "made"}}, "status": status})  # fmt: skip
        elif not pods:
            self.call("/api/v1/nodes/made", method="DELETE")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("--certificates", type=Path)
    parser.add_argument("--delay", type=float, default=0)
    parser.add_argument("roles", nargs="*")
    options = parser.parse_args()
    operator, server = Operator(options), ThreadingHTTPServer(("127.0.0.1", options.port), Webhook)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(options.certificates / "tls.crt", options.certificates / "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    has_news = threading.Event()
    for path in (PODS, JOBS, *((FARMS, BARNS) if "farm" in options.roles else ())):
        threading.Thread(target=operator.watch, args=[path, has_news], daemon=True).start()
    while has_news.wait():
        has_news.clear()
        if "die" in options.roles and operator.call(PODS)["items"]:
            sys.exit("panic: there is a pod")
        for role in set(options.roles) - {"die"}:
            getattr(operator, role)()


if __name__ == "__main__":
    main()
