"""What import contracts cannot hold: the order of the image crate's modules, and class names."""

import re
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "rust/images/src"
ORDER = [
    *("index", "delivery", "fleet", "gc", "other_shards", "nodes", "sent_lists", "disk"),
    *(
        "holdings",
        "settings",
        "entry",
        "tally",
        "catalog",
        "globs",
        "names",
        "synthetic",
        "reference",
    ),
]


def test_each_module_of_the_image_crate_uses_only_those_after_it():
    uses = {}
    for file in set(SOURCE.rglob("*.rs")) - {SOURCE / "lib.rs"}:
        module = file.relative_to(SOURCE).parts[0].removesuffix(".rs")
        uses.setdefault(module, set()).update(re.findall(r"crate::(\w+|\{)", file.read_text()))
    assert uses.keys() == set(ORDER)
    upward = {module: uses[module] - set(ORDER[place + 1 :]) for place, module in enumerate(ORDER)}
    assert {module: used for module, used in upward.items() if used} == {}


def test_no_class_name_means_two_things():
    files = (Path(__file__).parents[2] / "python/kwokfast").rglob("*.py*")
    sources = [file.read_text() for file in files if file.suffix in (".py", ".pyi")]
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert len(names) > 300
    assert [name for name, count in names.items() if count > 1] == []
