import collections

import pytest

import kwokfast
from tests.support.stages import preview, stage

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "p",
        "creationTimestamp": "2027-01-15T07:59:00Z",
        "labels": {"app": "web"},
        "annotations": {
            "delay": "1m",
            "empty": "",
            "weight": "0x10",
            "junk": "soon",
            "at": "2027-01-15T08:00:10.5Z",
        },
    },
    "spec": {
        "priority": 3,
        "containers": [{"name": "a", "resources": {"requests": {"cpu": "500m"}}}, {"name": "b"}],
    },
    "status": {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "ok": False,
    },
}


def matches(condition, resource=POD):
    result, made = preview([stage(kind=resource["kind"], when=[condition])], resource)
    return bool(result["stages"]), made.warnings


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ((".status.phase", "In", "Pending", "Running"), True),
        (('.status.conditions.[] | select( .type == "Ready" ) | .status', "NotIn", "True"), False),
        ((".status.missing.[] | .type", "NotIn", "x"), True),
        ((".status.missing", "DoesNotExist"), True),
        ((".status.ok", "Exists"), True),
        ((".status.ok", "In", "false"), True),
        ((".spec.containers | length", "In", "2"), True),
        ((".spec.priority", "In", "3"), False),
        ((".spec.priority | tostring", "In", "3"), True),
        (('.metadata.labels["app"] | IN("db", "web")', "In", "true"), True),
        (('.metadata.labels | to_entries[] | "\\(.key)=\\(.value)"', "In", "app=web"), True),
        (('[.spec.containers[].name, null] | join("-")', "In", "a-b-"), True),
        (("[range(5; 0; -2), range(2)] | tojson", "In", "[5,3,1,0,1]"), True),
        (('.spec.priority *= 2 | .spec.priority + 1 | "x" * .', "In", "xxxxxxx"), True),
        (('.metadata.name | test("^p") and (ascii_upcase == "P")', "In", "true"), True),
        (
            ("now - (.metadata.creationTimestamp | fromdate) | . > 60 and . < 61", "In", "true"),
            True,
        ),
        (("env.HOME, $ENV.PATH", "Exists"), False),
        ("self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", True),
        ("!has(self.metadata.deletionTimestamp) && self.spec.priority * 2 + 1 == 7", True),
        ("self.spec.containers.map(c, c.name + '!').filter(n, n.matches('^a')) == ['a!']", True),
        (
            "self.spec.hostNetwork || size(self.metadata.finalizers) > 0 || self.status.podIP != ''",
            False,
        ),
        (
            "'app' in self.metadata.labels && self.spec.containers[0].resources.requests['cpu'] * 2 == Quantity('1')",
            True,
        ),
        (
            "Now() - self.metadata.creationTimestamp > duration('1m') && self.SinceSecond() < 61.0",
            True,
        ),
        ("UnixSecond(Now()) == 1800000000.5 && Rand() < 1.0", True),
    ],
    ids=str,
)
def test_conditions(condition, expected):
    assert matches(condition) == (expected, [])


def test_labels_annotations_and_a_missing_selector():
    selectors = {
        "all": {},
        "label": {"matchLabels": {"app": "web"}, "matchAnnotations": {"empty": ""}},
        "wrong": {"matchLabels": {"app": "web"}, "matchAnnotations": {"absent": ""}},
        "none": None,
    }
    result, _ = preview(
        [stage(name, selector=selector) for name, selector in selectors.items()], POD
    )
    assert [each["stage"] for each in result["stages"]] == ["all", "label"]


LOOPS = "".join(f"[1,2,3,4,5,6,7,8,9].all(v{n}, " for n in range(12)) + "true" + ")" * 12


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ((".metadata.name | tonumber", "Exists"), ""),
        (("range(1e18)", "Exists"), "budget"),
        (("try (def f: f; f) catch 1", "Exists"), "budget"),
        (("def f: 1 + f; f", "Exists"), "budget"),
        (("[repeat(1)]", "Exists"), "budget"),
        (('"a" * 10000000000', "Exists"), "budget"),
        (('{a: "a"} | .a *= 10000000000', "Exists"), "budget"),
        (('"a" | until(false; . + .)', "Exists"), "budget"),
        (('"a" | until(false; "\\(.)\\(.)")', "Exists"), "budget"),
        (("until(false; [., .]) | tojson", "Exists"), "budget"),
        (("until(false; tojson)", "Exists"), "budget"),
        (("9 | until(false; . * .)", "Exists"), "budget"),
        ("self.metadata.labels['absent'] == 'x'", "absent"),
        ("self.metadata.name", "not true or false"),
        (LOOPS, "budget"),
        ("size(['xx']" + ".map(s, s + s)" * 40 + ") > 0", "budget"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_failing_expression_is_no_match_and_one_warning(condition, message):
    matched, (warning,) = matches(condition)
    assert not matched and message in warning
    assert warning.startswith("file: Stage 's': spec.selector.matchExpressions[0]")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"selecter": {}}, "spec.selecter: unknown field; did you mean 'selector'"),
        (
            {"selector": {"matchLables": {}}},
            "spec.selector.matchLables: unknown field; did you mean 'matchLabels'",
        ),
        (
            {"steps": [{"patch": {"tempalte": ""}}]},
            r"spec.steps\[0\].patch.tempalte: unknown field; did you mean 'template'",
        ),
        ({"when": [(".a", "in", "x")]}, r"matchExpressions\[0\].operator: invalid enum value 'in'"),
        ({"when": [(".a", "In")]}, "In and NotIn need values"),
        ({"when": [(".a[", "Exists")]}, "not valid jq"),
        ({"when": [("nosuch", "Exists")]}, 'unknown filter "nosuch"'),
        ({"when": [("input", "Exists")]}, 'unknown filter "input"'),
        ({"when": [("halt", "Exists")]}, 'unknown filter "halt"'),
        ({"when": [('import "x" as $x; .', "Exists")]}, "not valid jq"),
        ({"when": [("(" * 1000 + "." + ")" * 1000, "Exists")]}, "nested deeper"),
        ({"when": [("-" * 4000 + "1", "Exists")]}, "nesting|not valid jq"),
        ({"when": ["self.a =="]}, "not valid CEL"),
        ({"when": ["nosuch(self)"]}, 'unknown function "nosuch"'),
        ({"when": ["pod.a == 1"]}, 'unknown name "pod"'),
        ({"when": ["1" + "+1" * 2000]}, "nesting|not valid CEL"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_faults_found_at_load(spec, message):
    with pytest.raises(kwokfast.ConfigError, match=f"file: Stage 's': .*({message})"):
        preview([stage(**spec)], POD)


def annotation(name):
    return {"expressionFrom": f'.metadata.annotations["{name}"]'}


@pytest.mark.parametrize(
    ("delay", "bounds"),
    [
        ({"durationMilliseconds": 1500}, ["1.5s"]),
        ({"durationMilliseconds": 1000, "jitterDurationMilliseconds": 5000}, ["1s", "5s"]),
        ({"durationMilliseconds": 5000, "jitterDurationMilliseconds": 1000}, ["1s"]),
        ({"jitterDurationMilliseconds": 1000}, ["0s", "1s"]),
        ({"durationMilliseconds": 1000, "durationFrom": annotation("delay")}, ["60s"]),
        ({"durationMilliseconds": 1000, "durationFrom": annotation("absent")}, ["1s"]),
        ({"durationMilliseconds": 1000, "durationFrom": annotation("junk")}, ["1s"]),
        ({"durationMilliseconds": 1000, "durationFrom": annotation("empty")}, None),
        ({"durationMilliseconds": 1000, "jitterDurationFrom": annotation("at")}, ["1s", "10s"]),
        ({"durationFrom": {"cel": {"expression": "duration('2s')"}}}, ["2s"]),
        ({"durationFrom": {"cel": {"expression": "self.spec.priority * 1000000000"}}}, ["3s"]),
    ],
    ids=str,
)
def test_delays(delay, bounds):
    assert preview([stage(delay=delay)], POD)[0]["stages"][0].get("delay") == bounds


@pytest.mark.parametrize(
    ("specs", "shares"),
    [
        ([{"weight": 3}, {"weight": 1}, {}], [0.75, 0.25, 0]),
        ([{}, {}], [0.5, 0.5]),
        (
            [
                {"weight": 1, "weightFrom": annotation("weight")},
                {"weight": 16, "weightFrom": annotation("absent")},
            ],
            [0.5, 0.5],
        ),
        ([{"weight": 9, "weightFrom": annotation("junk")}, {}], [0, 1]),
        (
            [
                {"weightFrom": {"jq": {"expression": ".spec.priority"}}},
                {"weightFrom": {"cel": {"expression": "1"}}},
            ],
            [0.75, 0.25],
        ),
    ],
)
def test_weights(specs, shares):
    pods = [POD | {"metadata": POD["metadata"] | {"name": f"p{number}"}} for number in range(1000)]
    _, made = preview([stage(str(number), **spec) for number, spec in enumerate(specs)], POD)
    chosen = collections.Counter(made.of(pod)["chosen"]["stage"] for pod in pods)
    for number, share in enumerate(shares):
        assert chosen[str(number)] / 1000 == pytest.approx(share, abs=0.05 if 0 < share < 1 else 0)
