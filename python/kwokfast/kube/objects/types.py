"""The form in which objects of any kind are passed around."""

from typing import Any

# A Kubernetes object or a part of one, as parsed JSON.
Object = dict[str, Any]
