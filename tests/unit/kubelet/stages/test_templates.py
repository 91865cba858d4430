import json

import pytest

import kwokfast
from tests.support.stages import preview, stage
from tests.support.world import entry, tags

TRICKY = 'a: b\n- "q" \\ #x {{ . }} \u2028 \x7f é😀'
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "web-1",
        "labels": {"b": "2", "a": "1"},
        "annotations": {"note": TRICKY, "yes": "no", "n": "007"},
    },
    "spec": {
        "nodeName": "n",
        "priority": 0,
        "replicas": 3,
        "containers": [{"name": "x"}, {"name": "y"}],
    },
}


def render(template, resource=POD, *others):
    result, made = preview(
        [stage(kind=resource["kind"], next={"statusTemplate": template})], resource, *others
    )
    if made.errors:
        raise ValueError(made.errors[0])
    return result["stages"][0]["next"][0]["data"]["status"]


def text(source):
    return render("out: |\n  " + source + "|")["out"].rstrip("\n").removesuffix("|")


LANGUAGE = {
    "{{ .metadata.name }} {{ .missing }} {{ .missing.deeper }}": "web-1 <no value> <no value>",
    "{{ range $i, $c := .spec.containers }}{{ $i }}{{ $c.name }}{{ $.spec.nodeName }} {{ end }}": "0xn 1yn ",
    "{{ range $k, $v := .metadata.labels }}{{ $k }}={{ $v }},{{ end }}": "a=1,b=2,",
    "{{ range .missing }}x{{ else }}none{{ end }}{{ range 3 }}{{ . }}{{ end }}": "none012",
    "{{ range 9 }}{{ if eq . 1 }}{{ continue }}{{ else if gt . 2 }}{{ break }}{{ end }}{{ . }}{{ end }}": "02",
    "{{ $a := 1 }}{{ with .spec }}{{ $a = 2 }}{{ $a := 3 }}{{ end }}{{ $a }}": "2",
    "{{ with .missing }}x{{ else with .spec.nodeName }}{{ . }}{{ end }}": "n",
    '{{ define "t" }}<{{ . }}>{{ end }}{{ template "t" 1 }}{{ block "b" 2 }}{{ . }}{{ end }}': "<1>2",
    "a  {{- /* note */ -}}  b": "ab",
    '{{ or .missing "" "x" (fail "lazy") }} {{ and 1 0 (fail "lazy") }} {{ not .missing }}': "x 0 true",
    '{{ if .spec.priority }}true{{ end }} {{ eq .spec.replicas "3" }} {{ gt (int .spec.replicas) 2 }}': "true true true",
    '{{ eq .missing "x" }} {{ eq 2 1 2 }} {{ ne true false }} {{ le "a" "b" }}': "false true true true",
    '{{ (index .spec.containers 1).name }} {{ index . "metadata" "labels" "a" }} {{ len .metadata.labels }}': "y 1 2",
    '{{ printf "%s-%03d %q %v %.1f" "a" 7 "b" .spec.replicas 1.25 }} {{ print 1 2 "a" 3 }}': 'a-007 "b" 3 1.2 1 2a3',
    "{{ .metadata.labels }} {{ list 1 nil 1.5 1e21 }}": "map[a:1 b:2] [1 <nil> 1.5 1e+21]",
    "{{ Quote .spec.replicas }} {{ Quote .missing }} {{ Quote true }} {{ Now }}": '"3" "null" "true" 2027-01-15T08:00:00.5Z',
    '{{ NodeIPWith "other" }} {{ PodIPsWith "n" false "" "" "" }} {{ PodIPWith "n" true "" "" "" }}': "127.0.0.1 [100.64.0.1] 127.0.0.1",
    '{{ " a b " | trim | upper | replace " " "-" | repeat 2 }} {{ title "ab cd" }}': "A-BA-B Ab Cd",
    '{{ trunc 3 "hello" }} {{ trunc -2 "hello" }} {{ substr 1 3 "hello" }} {{ abbrev 5 "hello world" }}': "hel lo el he...",
    '{{ trimPrefix "web-" .metadata.name }} {{ trimAll "$" "$5$" }} {{ hasSuffix "1" .metadata.name }} {{ snakecase "FirstName" }}': "1 5 true first_name",
    '{{ (split ":" "a:b")._1 }} {{ splitList "," "b,a" | sortAlpha | join "+" }} {{ cat "a" 1 | squote }} {{ quote 1 }}': "b a+b 'a 1' \"1\"",
    '{{ regexFind "[0-9]+" .metadata.name }} {{ regexReplaceAll "(a)x" "-ax-" "${1}W" }} {{ mustRegexMatch "^w" "x" }}': "1 -aW- false",
    '{{ default "d" .missing }} {{ "" | default "e" }} {{ coalesce "" 0 "c" }} {{ ternary "y" "n" false }} {{ empty list }}': "d e c n true",
    '{{ add .spec.replicas 1 "2" }} {{ sub 1 3 }} {{ mul 2 3 }} {{ div 7 2 }} {{ mod 7 4 }} {{ max 1 9 }} {{ atoi "12" }}': "6 -2 6 3 3 9 12",
    "{{ addf 0.1 0.2 }} {{ divf 1 4 }} {{ round 1.256 2 }} {{ ceil 1.2 }} {{ until 3 }} {{ untilStep 6 0 -3 }} {{ seq 3 1 }}": "0.3 0.25 1.26 2 [0 1 2] [6 3] 3 2 1",
    "{{ $l := list 1 2 2 3 }}{{ first $l }} {{ rest $l }} {{ append (uniq $l) 4 }} {{ without $l 2 }} {{ has 3 $l }} {{ slice $l 1 3 }}": "1 [2 2 3] [1 2 3 4] [1 3] true [2 2]",
    '{{ $d := dict "a" 1 }}{{ $_ := set $d "b" 2 }}{{ $d }} {{ get $d "z" }}{{ hasKey $d "b" }} {{ keys $d }} {{ omit $d "a" }}': "map[a:1 b:2] true [a b] map[b:2]",
    '{{ dig "metadata" "labels" "z" "none" . }} {{ merge (dict "a" 1) (dict "a" 2 "b" 3) }} {{ mergeOverwrite (dict "a" 1) (dict "a" 2) }}': "none map[a:1 b:3] map[a:2]",
    '{{ now | dateModify "-1h30m" | date "2006-01-02T15:04:05Z07:00" }} {{ now.Unix }} {{ now.UTC.Format "Jan 2" }}': "2027-01-15T06:30:00Z 1800000000 Jan 15",
    '{{ toDate "2006-01-02" "2027-01-14" | ago }} {{ unixEpoch now }} {{ duration 95 }}': "32h0m1s 1800000000 1m35s",
    '{{ b64enc "hi" }} {{ b64dec "aGk=" }} {{ b32enc "hi" }} {{ sha256sum "" | trunc 8 }} {{ sha1sum "" | trunc 8 }} {{ adler32sum "Wikipedia" }}': "aGk= hi NBUQ==== e3b0c442 da39a3ee 300286872",
    '{{ toJson .spec.containers }} {{ (fromJson "{\\"a\\":2}").a }} {{ kindOf .spec }}': '[{"name":"x"},{"name":"y"}] 2 map',
    "{{ len (randAlphaNum 9) }} {{ len uuidv4 }} {{ randInt 4 5 }}": "9 36 4",
}


@pytest.mark.parametrize(("source", "expected"), LANGUAGE.items())
def test_the_language(source, expected):
    assert text(source) == expected


def test_an_objects_text_stays_text_and_its_numbers_numbers():
    template = "quoted: {{ Quote .metadata.annotations.note }}\nall:\n{{ YAML .metadata.annotations 1 }}\nspec:\n{{ YAML .spec 1 }}"
    assert render(template) == {
        "quoted": TRICKY,
        "all": POD["metadata"]["annotations"],
        "spec": POD["spec"],
    }


def test_output_is_read_as_kwoks_yaml_is():
    assert render("a: yes\nb: 010\nc: 1\nc: 2\nd: 2027-01-01T00:00:00Z\ne:") == {
        "a": True,
        "b": 8,
        "c": 2,
        "d": "2027-01-01T00:00:00Z",
        "e": None,
    }


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("\n\na: 1\nb: {{ nosuch 1 }}", 'line 4: unknown function "nosuch"'),
        ("{{ if false }}{{ $x }}{{ end }}", r'line 1: undefined variable "\$x"'),
        ("a: 1\n{{ if }}", "line 2"),
        ('{{ template "t" }}', 'template "t" is not defined'),
        ('{{ env "HOME" }}', '"env" is not allowed'),
        ('{{ getHostByName "x" }}', "is not allowed"),
        ("{{ NodeImages .status.images }}", "only for Stages of nodes"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "line 1"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_found_at_load(template, message):
    with pytest.raises(
        kwokfast.ConfigError, match=f"file: Stage 's': spec.next.statusTemplate: .*{message}"
    ):
        render(template)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a: 1\nb: {{ index .spec.containers 5 }}", "line 2: index: index out of range"),
        ("a: {{ eq .spec.replicas 3 }}", "convert one with `int`"),
        ("a: {{ upper .missing }}", "upper: expected a string, got no value"),
        ("a: {{ div 1 0 }}", "division by zero"),
        ("a: [", "not valid YAML"),
        ("{{ range 1000000000 }}{{ end }}", "budget of 100000 steps"),
        ("{{ until 1000000000 }}", "budget"),
        (
            '{{ define "r" }}{{ template "r" }}{{ template "r" }}{{ end }}{{ template "r" }}',
            "budget",
        ),
        ('{{ $s := "x" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}', "budget"),
        ("{{ $l := list }}{{ range 99 }}{{ $l = list $l $l }}{{ end }}{{ $l }}", "budget"),
        ('{{ $d := dict }}{{ set $d "self" $d }}', "budget"),
        ('{{ repeat 99999999999 "x" }}', "budget"),
        ('{{ printf "%999999999999d" 1 }}', "budget"),
        ("{{ YAML . 99999999999 }}", "budget"),
        ("{{ range 9999 }}" + "x" * 1000 + "{{ end }}", "budget"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_found_on_an_object(template, message):
    with pytest.raises(ValueError, match=f"file: Stage 's': spec.next.statusTemplate: .*{message}"):
        render(template)


@pytest.mark.parametrize("argument", [".status.images", "status.images"])
def test_node_images_adds_the_pods_images_to_the_given_ones(argument):
    template = f"images:\n{{{{ with NodeImages {argument} }}}}\n{{{{ YAML . 1 }}}}\n{{{{ end }}}}"
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}
    assert render(template, node) == {"images": None}
    pod = POD | {
        "spec": {"nodeName": "n", "containers": [{"image": "nginx"}, {"image": "r.io/old:1"}]}
    }
    old = entry(10**12, "r.io/old:1", "<none>:<none>")
    images = render(template, node | {"status": {"images": [old]}}, pod)["images"]
    assert (images[0], tags(images[1:])) == (old, ["docker.io/library/nginx:latest"])
    own = json.dumps(json.dumps([entry(1, "r.io/own:1")]))
    images = render(f"images: {{{{ NodeImages (fromJson {own}) | toJson }}}}", node, pod)["images"]
    assert (len(images), images[-1]) == (3, entry(1, "r.io/own:1"))
