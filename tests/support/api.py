"""A plain blocking client that shares no code with the product's."""

import contextlib
import http.client
import json
import ssl
from urllib.parse import urlsplit

import yaml


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status


class Api:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.pki = kubeconfig.parent / "pki"
        self.url = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        self.tls = ssl.create_default_context(cafile=self.pki / "ca.crt")
        self.tls.load_cert_chain(self.pki / "admin.crt", self.pki / "admin.key")
        self._connection = self._connect()

    def _connect(self):
        return http.client.HTTPSConnection(urlsplit(self.url).netloc, context=self.tls, timeout=60)

    def request(self, method, path, body=None, content_type="application/json"):
        data = None if body is None else json.dumps(body).encode()
        for last_try in (False, True):
            try:
                self._connection.request(method, path, data, {"Content-Type": content_type})
                response = self._connection.getresponse()
                text = response.read()
                break
            except (OSError, http.client.HTTPException):
                self._connection.close()
                if last_try:
                    raise
        if response.status >= 300:
            raise ApiError(response.status, text.decode())
        return json.loads(text)

    def get(self, path):
        return self.request("GET", path)

    def find(self, path):
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path):
        return self.get(path)["items"]

    def watch(self, path, since):
        """Yield each event after a version, until the caller has seen enough."""
        with contextlib.closing(self._connect()) as connection:
            connection.request(
                "GET", f"{path}?watch=1&allowWatchBookmarks=1&resourceVersion={since}"
            )
            yield from map(json.loads, connection.getresponse())

    def create(self, path, body):
        return self.request("POST", path, body)

    def merge(self, path, patch):
        return self.request("PATCH", path, patch, "application/merge-patch+json")

    def strategic(self, path, patch):
        return self.request("PATCH", path, patch, "application/strategic-merge-patch+json")

    def delete(self, path, **options):
        return self.request("DELETE", path, options)
