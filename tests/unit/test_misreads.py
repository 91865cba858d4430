"""Slips in a file that once gave a wrong number without a word."""

import pytest

import kwokfast
from kwokfast.config.files import read_documents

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
