"""A stack overflow cannot be caught, so each program here runs in a process of its own."""

import json
import resource
import subprocess
import sys

import pytest

from kwokfast._core import Expression, Subject, Template

TEMPLATES = {
    "else if": "{{if 0}}" + "{{else if 0}}" * 15_000 + "{{end}}",
    "else with": "{{with 0}}" + "{{else\nwith 0}}" * 15_000 + "{{end}}",
    "chains inside chains": ("{{if 0}}" + "{{else if 0}}" * 200) * 90 + "{{end}}" * 90,
    "the longest chain allowed": "{{if 0}}" + "{{else if 0}}" * 999 + "{{end}}",
    "ifs": "{{if 1}}" * 15_000,
    "blocks": '{{block "a" .}}' * 15_000,
    "defines": '{{define "a"}}' * 15_000,
    "parentheses": "{{" + "(" * 100_000 + "1" + ")" * 100_000 + "}}",
    "fields": "{{(.)" + ".a" * 100_000 + "}}",
    "pipes": "{{1" + "|not" * 50_000 + "}}",
    "itself": '{{define "a"}}{{template "a"}}{{end}}{{template "a"}}',
    "lists": "{{$a := 1}}{{range 20000}}{{$a = list $a}}{{end}}",
    "dicts": '{{$top := dict}}{{$a := $top}}{{range 12000}}{{$b := dict}}{{$_ := set $a "k" $b}}{{$a = $b}}{{end}}',
    "a circle": '{{$a := dict}}{{$_ := set $a "k" $a}}{{merge $a $a | deepCopy}}',
    "json": '{{repeat 100000 "[" | fromJson}}',
    "yaml flow": '{{repeat 100000 "["}}',
    "yaml block": '{{repeat 100000 "- "}}',
    "regex": '{{regexMatch (repeat 100000 "(") ""}}',
}  # fmt: skip
JQ = {
    "minus": "-" * 4000 + "1",
    "try": "try " * 1000 + ".",
    "pipes": ".|" * 2000 + ".",
    "alternatives": ".//" * 1300 + ".",
    "sums": "1+" * 2000 + "1",
    "definitions": "def f:" * 500 + ".;f" * 300,
    "ifs": "if . then " * 400 + ".",
    "elifs": "if . then ." + " elif . then ." * 280 + " end",
    "bindings": ". as $a|" * 500 + ".",
    "labels": "label $a|" * 450 + ".",
    "optionals": ".a" + "?" * 4000,
    "fields": ".a" * 2000,
    "hidden brackets": '[")",' * 650 + "1" + "]" * 650,
    "hidden in comments": "(#)\n" * 800 + "1" + ")" * 800,
    "interpolation": '")\\(' * 680 + "1" + ')"' * 680,
    "patterns": ". as " + '{")":' * 650 + "$a" + "}" * 650 + "|.",
    "itself": "def f: 1 + f; f",
    "itself in a pattern": "def f: . as {(f): $a} | 1; f",
    "fromjson": '"[" * 500000 | fromjson',
    "fromjson objects": '"{\\"a\\":" * 200000 | fromjson',
    "tonumber": '"[\\"]\\", #]\\n" * 200000 | tonumber',
    "nesting": "reduce range(30000) as $_ (0; [.])",
    "setpath": "null | setpath([range(9000) | 0]; 1)",
    "regex": '"" | test("(" * 100000)',
}  # fmt: skip
CEL = {
    "not": "!" * 4000 + "true",
    "minus": "- " * 2000 + "1",
    "sums": "1+" * 2000 + "1",
    "ors": "true||" * 680 + "true",
    "choices": "true?1:" * 580 + "1",
    "fields": "self" + ".a" * 2000,
    "indexes": "self" + "[0]" * 1300,
    "calls": "self" + ".size()" * 580,
    "hidden brackets": '[")",' * 650 + "1" + "]" * 650,
    "hidden in comments": "(//)\n" * 670 + "1" + ")" * 670,
    "regex": '"".matches("' + "(?:" * 30 + "a" + "*" * 3000 + '")',
}  # fmt: skip
RUN = """
import contextlib, json, sys
from kwokfast import ConfigError
from tests.support.stages import preview, stage
for name, fields in json.load(sys.stdin):
    print(name, flush=True)
    with contextlib.suppress(ConfigError):
        preview([stage(**fields)], {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}})
print("all done")
"""


@pytest.mark.parametrize(
    ("programs", "place"),
    [
        (TEMPLATES, lambda text: {"next": {"statusTemplate": text}}),
        (JQ, lambda text: {"when": [(text, "Exists")]}),
        (CEL, lambda text: {"when": [text]}),
    ],
    ids=["templates", "jq", "CEL"],
)
def test_no_program_overflows_a_quarter_of_the_usual_stack(programs, place, request):
    result = subprocess.run(
        [sys.executable, "-c", RUN],
        input=json.dumps([(name, place(text)) for name, text in programs.items()]),
        capture_output=True,
        text=True,
        cwd=request.config.rootpath,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (2 << 20, 2 << 20)),
    )
    assert result.stdout.splitlines()[-1] == "all done", result.stderr[-500:]


def test_a_chain_past_the_limit_is_refused_by_name_and_shallow_json_still_parses():
    with pytest.raises(ValueError, match="limit of 1000 branches in a row"):
        Template(TEMPLATES["else if"], "Pod")
    subject = Subject(json.dumps({"text": json.dumps({"a": ['\\"' + "[" * 200, [7]]})}).encode())
    assert Expression.jq(".text | fromjson | .a[1][0]").number(subject, 0, 0) == 7
