"""kwok's own files, KwokConfiguration, and `kwokfast stages test`."""

import json
import re
from pathlib import Path

import pytest
import yaml

import kwokfast
from kwokfast.config.files.documents import read_documents
from kwokfast.config.load import load_config
from kwokfast.config.selectors import Selection, parse_selector
from kwokfast.kubelet.stages import preview as previews
from tests.support.stages import NOW, stage
from tests.support.world import cli

CONFIGURATION = "apiVersion: config.kwok.x-k8s.io/v1alpha1\nkind: KwokConfiguration\n"
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\n"


def load(tmp_path, text, environ=None, **flags):
    (tmp_path / "kwok.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(
        {"config": [str(tmp_path / "kwok.yaml")]}
        | {name: [value] for name, value in flags.items()},
        environ or {},
    )


def test_every_testdata_pair_gives_kwoks_result(corpus, monkeypatch):
    rendered = previews.render
    two_pod_ips, two_node_ips = ["pod-0", "pod-1"], ["node-0", "node-1"]

    def with_two_addresses(stage, step, subject, facts, store, _ips_of):
        facts = facts._replace(pod_ips=two_pod_ips, node_name="name", node_port=10250)
        return rendered(stage, step, subject, facts, store, lambda _node: two_node_ips)

    monkeypatch.setattr(previews, "render", with_two_addresses)
    answers = {
        r"<Now>": "'2027-01-15T08:00:00.5Z'",
        r"<(\d) of PodIPsWith\(.*?\)>": r"pod-\1",
        r"<(\d) of NodeIPsWith\(.*?\)>": r"node-\1",
        r"<PodIPWith\(.*?\)>": "pod-0",
        r"<NodeIPWith\(.*?\)>": "node-0",
        "<NodeIP>": "127.0.0.1",
        "<NodeName>": "name",
        "<NodePort>": "10250",
        "<Version>": f"v{kwokfast.__version__}",
        # kwok's test data is untyped; on a live pod or node its default is the strategic type.
        "strategic-merge-patch": "merge-patch",
    }
    inputs = sorted((corpus / "stages/kwok").glob("*/*/testdata/*.input.yaml"))
    assert len(inputs) == 16
    for path in inputs:
        config = load_config(
            {"config": [str(file) for file in sorted(path.parents[1].glob("*.yaml"))]}, {}
        )
        (resource,) = read_documents(path)
        texts = [
            path.with_name(path.name.replace("input", "output")).read_text(),
            json.dumps(previews.StagePreview(config, [resource], 0, NOW).of(resource)),
        ]
        for pattern, answer in answers.items():
            texts = [re.sub(pattern, answer, text) for text in texts]
        expected, actual = map(yaml.safe_load, texts)
        for each in expected["stages"]:
            if "delay" in each:
                each["delay"] = [f"{nanoseconds / 1e9:g}s" for nanoseconds in each["delay"]]
        del actual["chosen"]
        assert actual == expected, path.name


def test_every_file_of_the_corpus_loads(corpus):
    files = [
        path
        for path in (corpus / "stages").rglob("*.yaml")
        if "testdata" not in path.parts and "crd" not in path.name
    ]
    stages = load_config({"config": [str(path) for path in files]}, {}).stages
    assert len(stages) == sum(path.read_text().count("kind: Stage\n") for path in files) > 20


def test_a_directory_of_our_own_sets_loads_and_gives_the_expected_steps():
    config = load_config({"config": [str(Path(__file__).parents[3] / "fixtures/stages")]}, {})
    assert (len(config.stages), config.unimplemented) == (10, ("StorageClass",))
    metadata = {
        "name": "p",
        "labels": {"chaos": "yes"},
        "annotations": {"example.com/phase": "Unknown"},
    }
    pod = yaml.safe_load(POD) | {
        "metadata": metadata,
        "status": {"phase": "Running", "podIP": "10.0.0.1"},
    }
    (shown,) = previews.StagePreview(config, [pod], 0, NOW).of(pod)["stages"]
    assert (shown["stage"], shown["weight"]) == ("chaos", 1000)
    assert shown["next"][0]["data"] == {
        "status": {"phase": "Unknown", "conditions": [{"type": "Ready", "status": "False"}]}
    }


def test_a_flag_beats_its_variable_which_beats_the_file(tmp_path):
    text = (
        CONFIGURATION
        + "options: {nodePort: 1, nodeName: file, nodeIP: 127.0.0.2, manageAllNodes: true, podPlayStageParallelism: 4}"
    )
    settings = load(
        tmp_path, text, {"KWOKFAST_NODE_PORT": "2", "KWOKFAST_NODE_NAME": "variable"}, node_port="3"
    ).settings
    assert (
        settings.node_port,
        settings.node_name,
        settings.node_ip,
        settings.manage_all_nodes,
    ) == (3, "variable", "127.0.0.2", True)
    chosen = load(tmp_path, text, manage_nodes_with_label_selector="a").settings
    assert (chosen.selection, chosen.manage_all_nodes) == (Selection(parse_selector("a")), False)


def test_what_is_not_implemented_is_named_once(tmp_path):
    text = (
        CONFIGURATION
        + "options: {enableCRDs: [Stage, Exec, Metric]}\ntracing: {endpoint: x}\n---\napiVersion: kwok.x-k8s.io/v1alpha1\nkind: Exec"
    )
    config = load(tmp_path, text, tracing_endpoint="x")
    assert config.mode.watches_stages
    assert sorted(config.unimplemented) == ["--tracing-endpoint", "tracing"]
    assert dict(config.inert) == {"Exec": "--allow-exec", "Metric": "--node-port"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CONFIGURATION + "options: {manageAllNode: true}",
            "options.manageAllNode: unknown field; did you mean 'manageAllNodes'",
        ),
        (CONFIGURATION + "options: {cidr: wide}", "kwok.yaml: options.cidr: 'wide' is not a range"),
        (CONFIGURATION + "options: {enableCRDs: [Stages]}", "did you mean 'Stage'"),
        ("apiVersion: kwok.x-k8s.io/v1alpha1\nkind: Stgae", "did you mean 'Stage'"),
        ("apiVersion: v2\nkind: Stage", "apiVersion: expected kwok.x-k8s.io/v1alpha1"),
        ("- 1", "expected a document with a kind"),
    ],
)
def test_bad_configuration(tmp_path, text, message):
    with pytest.raises(kwokfast.ConfigError, match=message):
        load(tmp_path, text)


def test_the_list_that_kubectl_prints_saved_by_powershell(tmp_path):
    stored = stage(next={"statusSubresource": "status", "statusTemplate": "a: 1\nb: 2\n"}) | {
        "status": {"conditions": []}
    }
    stored["metadata"] |= {"uid": "u", "creationTimestamp": "2027-01-01T00:00:00Z"}
    text = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [stored, stage("t")]})
    assert [
        each.name for each in load(tmp_path, text.replace("\n", "\r\n").encode("utf-16")).stages
    ] == ["s", "t"]


def test_stages_test_prints_matches_and_is_repeatable_with_a_seed(tmp_path):
    jittery = {"durationMilliseconds": 1000, "jitterDurationMilliseconds": 900_000}
    stages = [
        stage("go", delay=jittery, next={"statusTemplate": "phase: {{ .metadata.name }}"}),
        stage("no", when=["false"]),
    ]
    (tmp_path / "stages.yaml").write_text(yaml.safe_dump_all(stages))
    (tmp_path / "pod.yaml").write_text(POD)
    first, again, other = (
        cli("stages", "test", "pod.yaml", "stages.yaml", f"--seed={seed}", cwd=tmp_path).stdout
        for seed in (1, 1, 2)
    )
    assert first == again != other
    (shown,) = yaml.safe_load(first)["stages"]
    assert (shown["stage"], shown["delay"], shown["next"][0]["data"]) == (
        "go",
        ["1s", "900s"],
        {"status": {"phase": "p"}},
    )


@pytest.mark.parametrize(("template", "code"), [("{{ nosuch }}", 2), ('{{ fail "no" }}', 1)])
def test_stages_test_exits_nonzero_on_a_fault(tmp_path, template, code):
    (tmp_path / "stages.yaml").write_text(yaml.safe_dump(stage(next={"statusTemplate": template})))
    (tmp_path / "pod.yaml").write_text(POD)
    result = cli("stages", "test", "-c", "stages.yaml", "-f", "pod.yaml", cwd=tmp_path)
    assert result.returncode == code
    assert result.stderr.startswith(
        "kwokfast: stages.yaml: Stage 's': spec.next.statusTemplate: line 1"
    )
