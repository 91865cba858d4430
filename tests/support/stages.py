from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.stages import parse_stage
from kwokfast.config.load import Config
from kwokfast.config.mode import Mode
from kwokfast.config.settings import Settings
from kwokfast.kubelet.stages.preview import StagePreview

NOW = 1_800_000_000.5  # 2027-01-15T08:00:00.5Z


def stage(name="s", kind="Pod", when=(), api_group="v1", **spec):
    """`when` has jq conditions as (key, operator, value...) and CEL ones as strings."""
    expressions = [
        {"cel": {"expression": each}}
        if isinstance(each, str)
        else {"key": each[0], "operator": each[1], "values": list(each[2:])}
        for each in when
    ]
    spec = {
        "resourceRef": {"apiGroup": api_group, "kind": kind},
        "selector": {"matchExpressions": expressions},
    } | spec
    return {
        "apiVersion": "kwok.x-k8s.io/v1alpha1",
        "kind": "Stage",
        "metadata": {"name": name},
        "spec": spec,
    }


def preview(stages, *objects, seed=0):
    """Return what the Stages would do to the first object, and the Preview with its messages."""
    parsed = tuple(parse_stage(each, "file") for each in stages)
    config = Config(Settings(), Mode.of(Settings(), parsed), IndexOptions(), parsed)
    made = StagePreview(config, objects, seed, NOW)
    return made.of(objects[0]), made
