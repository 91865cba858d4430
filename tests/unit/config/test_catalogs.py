import codecs
import json
from unittest import mock

import pytest
import yaml

import kwokfast
from kwokfast.config.files import documents as files
from kwokfast.config.files.text import MAX_FILE_BYTES
from kwokfast.config.kinds.catalog import CatalogImage, read_catalogs
from kwokfast.config.kinds.config_files import read_config_files
from kwokfast.logs import log
from tests.support.stages import preview, stage

HEAD = "apiVersion: kwokfast.io/v1alpha1\nkind: ImageCatalog\n"
CATALOG = (
    HEAD
    + "images:\n- names: [r.io/a:1, r.io/a:2]\n  size: 1.5Gi\n- match: r.io/web/*\n  sizeBytes: 7\n"
)
LISTED = [{"names": ["r.io/a:1", "<none>:<none>"], "sizeBytes": 5}]
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}, "status": {"images": LISTED}}

SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without bom": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "stray separators": lambda text: f"---\n# note\n---\n{text}\n---\n".encode(),
}


def read(tmp_path, content):
    path = tmp_path / "catalog"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_catalogs([path]))


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_our_catalog_however_it_was_saved(tmp_path, save):
    assert read(tmp_path, save(CATALOG)) == [
        CatalogImage(3 << 29, ("r.io/a:1", "r.io/a:2")),
        CatalogImage(7, glob="r.io/web/*"),
    ]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda value: json.dumps(value, indent=2)])
@pytest.mark.parametrize(
    "document",
    [
        LISTED,
        NODE,
        {"kind": "List", "items": [NODE]},
        {"kind": "NodeList", "items": [{"status": NODE["status"]}, {}]},
    ],
    ids=["array", "node", "list", "typed list"],
)
def test_what_kubectl_prints_however_it_was_saved(tmp_path, document, dump, save):
    assert read(tmp_path, save(dump(document))) == [CatalogImage(5, ("r.io/a:1", "<none>:<none>"))]


def test_json_values_one_after_another(tmp_path):
    assert len(read(tmp_path, json.dumps(LISTED, indent=2) + "\n" + json.dumps(NODE))) == 2


def test_yaml_scalars_are_read_as_kubernetes_reads_them(tmp_path):
    (tmp_path / "f").write_text("a: 2026-01-02T03:04:05Z\nb: 1:30\n80: on\nc: =\nd: 010\n")
    assert files.read_documents(tmp_path / "f") == [
        {"a": "2026-01-02T03:04:05Z", "b": "1:30", "80": True, "c": "=", "d": 8}
    ]


def test_anchors_and_merges_are_no_repeats(tmp_path):
    (tmp_path / "f").write_text(
        "a: &a {x: 1, y: 2}\nb: {<<: [*a, {x: 9, z: 3}], y: '4'}\nc: &c !!str 5\nd: *c\n"
    )
    assert files.read_documents(tmp_path / "f", strict=True) == [
        {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": "4", "z": 3}, "c": "5", "d": "5"}
    ]


def test_a_repeated_key_warns_in_a_stage_and_is_refused_if_it_costs_a_catalog(tmp_path):
    stages = yaml.safe_dump(stage("first")) + yaml.safe_dump(stage("second"))
    (file := tmp_path / "config").write_text(f"{CATALOG}---\n{stages}")
    with mock.patch.object(log, "write") as written:
        assert [each.name for each in read_config_files([file]).stages] == ["second"]
    assert (
        "line 19: the key 'apiVersion' is there twice"
        in written.call_args_list[0].kwargs["problem"]
    )
    file.write_text(CATALOG + stages)
    with pytest.raises(kwokfast.ConfigError, match="line 8: the key 'apiVersion'"):
        read_config_files([file])


def test_the_files_that_we_write_can_be_joined(tmp_path):
    assert len(read(tmp_path, files.to_yaml(yaml.safe_load(CATALOG)) * 2)) == 4


def test_a_null_in_a_selector_is_an_empty_label_as_in_kubernetes():
    document = stage(selector={"matchLabels": {"pool": None}}, next={"delete": True})
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"pool": value}}}
        for value in ("", "gpu")
    ]
    assert [bool(preview([document], pod)[0]["stages"]) for pod in pods] == [True, False]


def test_an_entry_that_many_nodes_list_is_kept_once_where_it_stood_last(tmp_path):
    other = {"names": ["r.io/a:1"], "sizeBytes": 9}
    nodes = [NODE, NODE | {"status": {"images": [other]}}, NODE]
    listed = "kind: List\nitems:\n" + "".join(f"- {json.dumps(node)}\n" for node in nodes)
    assert [image.size for image in read(tmp_path, listed)] == [9, 5]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no ImageCatalog"),
        ("kind: Pod", "not a catalog"),
        ("just words", "not a catalog"),
        ("a: [", "line 2: not valid JSON or YAML"),
        ("a: !!python/name:os.system x", "not valid JSON or YAML"),
        ("a: !!int x", "does not fit its type"),
        (b"a: \xff\xfe\xfd", "not UTF-8"),
        (CATALOG.replace("v1alpha1", "v9"), "apiVersion: this release reads"),
        (HEAD + "imgaes: []", "imgaes: unknown field; did you mean 'images'"),
        (
            HEAD + "images: [{name: [a], size: 1}]",
            r"images\[0\].name: unknown field; did you mean 'names'",
        ),
        (HEAD + "images: [{names: a, size: 1}]", r"images\[0\].names: expected array, got str"),
        (HEAD + "images: [{names: [a]}]", "give either size"),
        (HEAD + "images: [{names: [a], match: b, size: 1}]", "give either names or match"),
        (HEAD + "images: [{names: [a], size: 1GB}]", r"images\[0\].size: '1GB' is not a quantity"),
        (HEAD + "images: [{names: [NGINX], size: 1}]", r"names\[0\]: 'NGINX'.*lowercase"),
        (HEAD + "images: [{names: [r.io/*], size: 1}]", "put a glob under match"),
        ('[{"names": ["a"], "sizeBytes": -1}]', r"\[0\].sizeBytes"),
        (CATALOG + CATALOG, "line 8: the key 'apiVersion' is there twice; put a line of ---"),
        (
            CATALOG.replace("- match", "  size: 1\n  match"),
            "line 6: the key 'size' is there twice; is a dash",
        ),
        (yaml.safe_dump(NODE) * 2, "line 11: the key 'apiVersion' is there twice"),
        (
            '[{"names": ["a:b\\"c"],\n"sizeBytes": 1,\n"names" : []}]',
            "line 3: the key 'names' is there twice",
        ),
        (CATALOG.replace("  size:", "\u00a0\u00a0size:"), "line 5: .*no-break space"),
        (CATALOG.replace("size: ", "size:\u00a0"), "line 5: .*no-break space"),
        (CATALOG.replace("- match", "-\u00a0match"), "line 6: .*no-break space"),
        (CATALOG.replace("kind: ", "kind:\u00a0"), "line 2: .*no-break space"),
        ('[{"names":\u00a0["a"]}]', "line 1: .*no-break space"),
        (CATALOG.replace("  size:", "\tsize:"), "line 5: .*a tab; use spaces"),
        ("// sizes\n" + CATALOG, r"line 1: .*// or /\* comment"),
        (CATALOG + "// note: none\n", r"line 8: .*// or /\* comment"),
        ('[\n{"names": ["http://a"], // why\n"sizeBytes": 1}]', r"line 2: .*// or /\* comment"),
        (
            HEAD + "preload: [{images: [a], nodeSelector: {pool: }}]",
            "nodeSelector: 'pool' has no value",
        ),
        (
            HEAD + "preload: [{images: [a], nodeSelector: {pool: 'a,b'}}]",
            "'a,b' is not a valid value",
        ),
        (BOMB, "aliases expand past the limit"),
        ("a: &a [*a]", "aliases expand past the limit"),
        (CHAIN, "deeper than the limit"),
        ("[" * 200 + "]" * 200, "deeper than the limit"),
        ("[" * 100_000, "deeper than the limit"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_catalog_is_named_with_its_cause(tmp_path, content, message):
    with pytest.raises(kwokfast.ConfigError, match=message) as raised:
        read(tmp_path, content)
    assert str(raised.value).startswith(str(tmp_path / "catalog"))


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(kwokfast.ConfigError, match="over the limit of 64 MiB"):
        read_catalogs([tmp_path / "huge"])
