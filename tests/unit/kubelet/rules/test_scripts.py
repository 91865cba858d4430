import math
import random
import subprocess

import pytest

from kwokfast.kubelet.rules.spec.script import script_of


def read(*words, **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    script = script_of({"command": words[:1], "args": words[1:], "env": variables})
    return script and (script.seconds, script.exit_code)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["/bin/false"], (0, 1)),
        (["sleep", "1m", "0.5"], (60.5, 0)),
        (["sleep", "infinity"], (math.inf, 0)),
        (["sleep", "$(N)"], (7, 0)),
        (["sleep", "$$(N)"], None),
        (["sleep", "$N"], None),
        (["/pause"], (math.inf, 0)),
        (["sh", "-c", 'sleep "${N}"; exit $N'], (7, 7)),
        (["sh", "-c", "sleep $UNSET"], None),
        (["sh", "-c", "echo $UNSET '; exit 9' # exit 8\nsleep 2\n"], (2, 0)),
        (["/bin/bash", "-ec", "sleep 1; false; sleep 5"], (1, 1)),
        (["sh", "-c", "set -euo pipefail\nfalse || sleep 3 &&\n exec sleep 1; exit 4"], (4, 0)),
        (["sh", "-c", "sh -c 'sleep 2; exit 3'; sleep 1; exit"], (3, 0)),
        (["sh", "-c", "while true; do echo tick; sleep 1; done"], (math.inf, 0)),
        (["sh", "-c", "while :\ndo\n sleep 4; exit 2\ndone"], (4, 2)),
        (["sh", "-c", "exit 300; rm -rf /"], (0, 44)),
        (["sh", "-c", "sleep 1; python train.py"], None),
        (["sh", "-c", "sleep 9 & exit 1"], None),
        (["sh", "-c", "echo a | false"], None),
        (["sh", "-c", 'echo "$(sleep 9)"'], None),
        (["sh", "-c", "echo `sleep 9`"], None),
        (["sh", "-c", "trap 'exit 0' TERM; sleep 9"], None),
        (["sh", "-c", "while true; do sleep 1"], None),
        (["sh", "-c", "echo 'open"], None),
        (["sh", "-c"], None),
        (["sh", "script.sh"], None),
        (["sh", "-c", "while true; do " * 900 + "true"], None),
        (["sh", "-c", "true;" * 9000], None),
    ],
)
def test_a_command_says_what_it_does_or_is_unreadable(words, expected):
    assert read(*words, N="7") == expected


def test_random_scripts_agree_with_a_real_shell():
    draw = random.Random(1)
    commands = ["true", "false", ":", "exit 3", "exit", "set -e", "echo a  'b  c'", 'echo -n "$N;"']
    commands += ["sh -c 'echo d; exit 5'", "echo e >/dev/null", "exec false", "exec echo f"]
    for _ in range(300):
        parts = [(draw.choice(commands), draw.choice([";", "\n", "&&", " || "])) for _ in range(5)]
        text = "".join(command + joint for command, joint in parts) + draw.choice(commands)
        real = subprocess.run(
            ["/bin/sh", "-c", text],
            capture_output=True,
            text=True,
            env={"N": "7", "PATH": "/bin:/usr/bin"},
        )
        ours = script_of({"command": ["sh", "-c", text], "env": [{"name": "N", "value": "7"}]})
        assert (ours.exit_code, ours.output) == (real.returncode, real.stdout), text


def test_no_text_makes_the_reader_fail():
    draw = random.Random(2)
    pieces = [
        *"'\"\\$(){};&|<>#\n ",
        "sh -c ",
        "while true",
        "do ",
        "done",
        "echo ",
        "sleep 1",
        "exec ",
        "exit",
        "set -",
        "N",
    ]
    read_ones = sum(
        read("sh", "-c", "".join(draw.choices(pieces, k=6))) is not None for _ in range(20_000)
    )
    assert read_ones > 500
