"""An image registry that can be throttled. It stands for every host."""

import functools
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from tests.real.node import PAUSE

# It runs until it is told to stop, as a server does.
SERVES = ["sh", "-c", "trap 'exit 0' TERM; sleep 100000 & wait"]
_PIECE = 1 << 16
_OCI = "application/vnd.oci.image."


class Layer(NamedTuple):
    blob: bytes
    diff_id: str
    unpacked_size: int


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def layer(files, level=1):
    """`files` has each one's bytes, or as text a link's target."""
    raw = io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o755
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                tar.addfile(info)
            else:
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
    data = raw.getvalue()
    return Layer(gzip.compress(data, level, mtime=0), digest(data), len(data))


@functools.cache
def busybox():
    applets = set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split())
    links = {f"bin/{name}": "busybox" for name in sorted(applets - {"busybox"})}
    return layer({"bin/busybox": Path("/bin/busybox").read_bytes(), "tmp/.keep": b"", **links})


class Registry(ThreadingHTTPServer):
    """Rates are bytes a second, and 0 is no limit. `catalog` describes its images to kwokfast."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.blobs, self.tags, self.catalog = self.server_address[1], {}, {}, []
        self.connection_rate = self.total_rate = self.request_delay = 0.0
        self.free_at, self.lock = 0.0, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()
        self.push(PAUSE, [busybox()], Cmd=["sleep", "infinity"])

    def push(self, name, layers, **config):
        """Return the image's name by digest."""
        repository, _, tag = name.rpartition(":")
        image = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Cmd": SERVES, "Env": ["PATH=/bin"], "Labels": {"of": repository}} | config,
            "rootfs": {"type": "layers", "diff_ids": [each.diff_id for each in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}manifest.v1+json",
            "config": self.keep("config.v1+json", json.dumps(image).encode()),
            "layers": [self.keep("layer.v1.tar+gzip", each.blob) for each in layers],
        }
        top = self.keep("manifest.v1+json", json.dumps(manifest).encode())
        self.tags[repository.partition("/")[2], tag] = top["digest"]
        parts = (top, manifest["config"], *manifest["layers"])
        self.catalog.append(
            {
                "names": [name, f"{repository}@{top['digest']}"],
                "sizeBytes": sum(each["size"] for each in parts),
                "unpackedSize": sum(each.unpacked_size for each in layers),
                "layers": [
                    {"digest": it["digest"][:19], "sizeBytes": it["size"]} for it in parts[2:]
                ],
            }
        )
        return f"{repository}@{top['digest']}"

    def keep(self, kind, data):
        self.blobs[digest(data)] = data
        return {"mediaType": _OCI + kind, "digest": digest(data), "size": len(data)}

    def handle_error(self, *_):
        """containerd hangs up on a blob that it finds it has."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        registry = self.server
        time.sleep(registry.request_delay)
        path = self.path.partition("?")[0].removeprefix("/v2/")
        repository, kind, reference = ["", "", *path.rsplit("/", 2)][-3:]
        key = registry.tags.get((repository, reference), reference)
        if (body := registry.blobs.get(key)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", key)
        is_manifest = kind == "manifests"
        self.send_header(
            "Content-Type", f"{_OCI}manifest.v1+json" if is_manifest else "application/octet-stream"
        )
        self.end_headers()
        due = time.monotonic()
        for at in range(0, len(body) if self.command == "GET" else 0, _PIECE):
            piece = memoryview(body)[at : at + _PIECE]
            if registry.connection_rate:
                due += len(piece) / registry.connection_rate
            with registry.lock:
                if registry.total_rate:
                    began = max(registry.free_at, time.monotonic() - 0.02)
                    registry.free_at = began + len(piece) / registry.total_rate
                wait = max(due, registry.free_at) - time.monotonic()
            time.sleep(max(0.0, wait))
            self.wfile.write(piece)
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
