"""Counts objects without listing them."""

from kwokfast.kube.client import METADATA_LIST, Client
from kwokfast.kube.pacing import patiently


async def count_objects(client: Client, path: str) -> int:
    resource = path.rpartition("/")[2]
    page = await patiently(
        lambda: client.call("GET", f"{path}?limit=1", resource, accept=METADATA_LIST)
    )
    return len(page.get("items") or ()) + int(page["metadata"].get("remainingItemCount") or 0)
