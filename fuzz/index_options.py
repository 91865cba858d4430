"""Prints the options of the index that `frames` is built with. JSON has no infinity."""

import dataclasses
import json

from kwokfast.config.index import IndexOptions
from kwokfast.config.settings import Settings

options = IndexOptions(Settings(image_names="as-written", node_status_max_images=3))
print(json.dumps(dataclasses.asdict(options), default=str).replace("Infinity", "1e300"))
