"""Slips in a file that once gave a wrong number without a word."""

import json

import pytest

import kwokfast
from kwokfast.config.files.documents import read_documents
from kwokfast.study.design.study import read_study
from tests.support.studies import study

STUDY = "apiVersion: kwokfast.io/v1alpha1\nkind: Study\n"
NODES = "nodes: [{name: gpu, count: 2, labels: {pool: a}}]\n"
WORKLOADS = "workloads: [{name: web, pods: 1, image: r.io/a}]\n"
CATALOG = "apiVersion: kwokfast.io/v1alpha1\nkind: ImageCatalog\n"


def saved(tmp_path, text, name="file.yaml"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("{name: é, count: 2,500}", "count"),
        ("{size: 1,5G, match: x}", "size"),
        ("a:\n  - {cpu: 0,5 }", "cpu"),
        ("{nodeSelector: a=b,c=d}", "nodeSelector"),
        ('{"count": 2,500}', "count"),
    ],
)
def test_a_value_that_a_comma_cuts_in_two_is_refused(tmp_path, text, field):
    with pytest.raises(kwokfast.ConfigError, match=f"line .: a comma cuts the value of '{field}'"):
        read_documents(saved(tmp_path, text))


def test_commas_without_spaces_still_part_entries(tmp_path):
    text = "{a: 1,b: ,c: null,d: [80,443],e: '2,5',f: 2, g}"
    expected = {"a": 1, "b": None, "c": None, "d": [80, 443], "e": "2,5", "f": 2, "g": None}
    assert read_documents(saved(tmp_path, text)) == [expected]


@pytest.mark.parametrize("entry", ["{match: x, size: 1, 5G}", "{match: x, size: 1, pined: }"])
def test_an_unknown_field_is_refused_though_it_has_no_value(tmp_path, entry):
    with pytest.raises(kwokfast.ConfigError, match=r"images\[0\]\.\w+: unknown field"):
        kwokfast.ImageIndex(catalogs=[saved(tmp_path, f"{CATALOG}images: [{entry}]")])


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ("variants: {a: , b: {settings: {image-peer: null}}}", "did you mean 'image-peers'"),
        ("settings: {image-peer: }", "did you mean 'image-peers'"),
        ("sweep: {image-peer: [null]}", "did you mean 'image-peers'"),
        ("variants: {b: {timeot: null}}", "did you mean 'timeout'"),
        (
            "variants: {b: {workloads: [{name: wbe, omit: true}]}}",
            "none to omit; did you mean 'web'",
        ),
        ("variants: {b: {nodes: [{name: gpus, omit: true}]}}", "none to omit; did you mean 'gpu'"),
        ("variants: {b: {nodes: [{name: gpu, labels: {pol: null}}]}}", "did you mean 'pool'"),
        ("variants: {b: {controlPlane: {flags: {etcd: null}}}}", "none to remove"),
        ("settings: {image-peers: swarm, image_peers: none}", "twice, in two spellings"),
    ],
)
def test_an_overlay_that_would_change_nothing_is_refused(tmp_path, more, problem):
    with pytest.raises(kwokfast.ConfigError, match=problem):
        read_study(saved(tmp_path, STUDY + NODES + WORKLOADS + more))


@pytest.mark.parametrize("value", ["1.10", "010", "1e3", "yes", "0x1F", "1_000", "true", "7"])
def test_a_label_stays_as_it_was_written(tmp_path, value):
    nodes = f"nodes: [{{count: 1, labels: {{v: {value}}}}}]\n"
    workloads = f"workloads:\n- name: w\n  pods: 1\n  image: a\n  nodeSelector:\n    v: {value}\n"
    (variant,) = read_study(saved(tmp_path, STUDY + nodes + workloads)).variants
    assert variant.nodes[0].template["metadata"]["labels"]["v"] == value
    assert variant.workloads[0].objects[0][1]["spec"]["template"]["spec"]["nodeSelector"] == {
        "v": value
    }


def test_a_label_in_json_stays_as_it_was_written(tmp_path):
    text = json.dumps(study(nodes=[{"count": 1, "labels": {"v": 1.25}}]), indent="\t")
    (variant,) = read_study(saved(tmp_path, text.replace("1.25", "1.10"))).variants
    assert variant.nodes[0].template["metadata"]["labels"]["v"] == "1.10"


def test_a_manifest_may_repeat_a_label_but_may_not_lose_an_object(tmp_path, capfd):
    manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n  labels: {a: x, a: y, b: z, b: z}\n"
    file = saved(tmp_path, STUDY + NODES + "workloads: [{name: w, manifest: web.yaml}]")
    saved(tmp_path, manifest, "web.yaml")
    ((_, read),) = read_study(file).variants[0].workloads[0].objects
    assert read["metadata"]["labels"] == {"a": "y", "b": "z"}
    assert capfd.readouterr().err.count("only the last value of a repeated key counts") == 2
    saved(tmp_path, manifest + manifest, "web.yaml")
    with pytest.raises(kwokfast.ConfigError, match=r"line 6: .* put a line of --- between"):
        read_study(file)
