"""The order of the image crate's modules. Import contracts hold that of the Python packages."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "rust/images/src"
ORDER = [
    *("index", "delivery", "fleet", "gc", "other_shards", "nodes", "sent_lists", "disk"),
    *("holdings", "entry", "tally", "catalog", "globs", "names", "synthetic", "reference"),
]


def test_each_module_of_the_image_crate_uses_only_those_after_it():
    uses = {}
    for file in set(SOURCE.rglob("*.rs")) - {SOURCE / "lib.rs"}:
        module = file.relative_to(SOURCE).parts[0].removesuffix(".rs")
        uses.setdefault(module, set()).update(re.findall(r"crate::(\w+|\{)", file.read_text()))
    assert uses.keys() == set(ORDER)
    upward = {module: uses[module] - set(ORDER[place + 1 :]) for place, module in enumerate(ORDER)}
    assert {module: used for module, used in upward.items() if used} == {}
