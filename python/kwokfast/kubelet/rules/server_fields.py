"""Which of a kubelet's newer status fields the API server keeps.

An older server drops them. Writing one again because it is missing would never end.
"""

import functools
import re
from dataclasses import dataclass

from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations
from kwokfast.kube.objects.types import Object


@dataclass(slots=True)
class ServerFields:
    container_resources: bool = True
    observed_generation: bool = True
    version: str = "v1.34.0"  # the server's own once that is known, which nodes claim to run

    def is_from(self, minor: int) -> bool:
        """Whether a kubelet of the server's version has the changes of Kubernetes 1.`minor`."""
        return _release_of(self.version) >= (1, minor)

    def assume_version(self, version: str) -> None:
        """Go by the feature gates' defaults, until a write of ours shows better."""
        self.version = version
        if _release_of(version):
            self.container_resources, self.observed_generation = self.is_from(33), self.is_from(34)

    def learn(self, pod: Object) -> None:
        """Take a pod just as one of our writes has left it."""
        status = pod["status"]
        if MIRROR_ANNOTATION not in annotations(pod):  # which may be written without one
            self.observed_generation = "observedGeneration" in status
        for container in status.get("containerStatuses") or ():
            if "running" in (container.get("state") or {}):
                # Seeing them proves nothing: before 1.33 they go only at the pod's next update.
                self.container_resources &= "resources" in container
                return


@functools.cache
def _release_of(version: str) -> tuple[int, ...]:
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()
