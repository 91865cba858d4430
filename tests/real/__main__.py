"""Compares kwokfast with a real kubelet on a real containerd, and runs our image on them.

It needs root, and uses it only for namespaces of its own. CONTAINERD_DIR names another containerd
than Debian's, and KWOK_SOURCE a checkout of kwok, whose own Deployment is then tried too.
"""

import argparse
import json
import sys
from pathlib import Path

from tests.real import compare, image, node, pods, pulls
from tests.real.cases import CASES

RECORDED = Path(__file__).parent / "recorded"
_PARTS = ("pods", "pulls", "image")
# The aim is 10 %, but a real pull's own time differs by more than that on a busy machine.
_LIVE_PULL_TOLERANCE = 0.25


def main():
    parser = argparse.ArgumentParser("python -m tests.real", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(_PARTS)}; all by default")
    parser.add_argument("--record", action="store_true", help="keep what the real node did")
    arguments = parser.parse_args()
    if unknown := set(parts := arguments.parts or _PARTS) - set(_PARTS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(_PARTS)}")
    if lacks := [*node.lacking(), *(image.lacking() if "image" in parts else ())]:
        sys.exit("This machine lacks:\n" + "\n".join(f"- {each}" for each in lacks))
    built = image.build() if "image" in parts else None
    node.enter_private_network()
    problems = []

    def time_pulls():
        if "pulls" in parts:
            problems.extend(judge_pulls(arguments.record))

    if "pods" in parts:
        problems.extend(judge_pods(time_pulls, arguments.record))
    else:
        time_pulls()
    if built:
        image.run(built)
    sys.exit("\n".join(problems) or None)


def judge_pods(meanwhile, record):
    real, fake = pods.play(list(CASES), meanwhile)
    if record:
        _keep("pods", real)
    differences = compare.case_differences(real, fake)
    same = sum(not each for each in differences.values())
    print(f"{same} of {len(CASES)} pods do the same on {real['versions']}")
    print(f"The real node has {compare.load_of(real)}, and ours {compare.load_of(fake)}")
    if unlisted := compare.unlisted(differences):
        # A real node that is held up shows states that it otherwise does not.
        print("Playing these again, with the node to themselves:", json.dumps(unlisted, indent=1))
        needed = [it for it in CASES if it in unlisted or it in compare.needed_by(unlisted)]
        unlisted = compare.unlisted(compare.case_differences(*pods.play(needed)))
    problems = [f"{name}: {each}" for name, found in unlisted.items() for each in found]
    return [
        *problems,
        *compare.load_differences(real, fake),
        *compare.image_differences(real, fake),
    ]


def judge_pulls(record):
    measured = pulls.measure(list(pulls.KINDS))
    if again := _far_off(measured):
        print("Timing these again:", *again, sep="\n")
        measured["kinds"] |= pulls.measure([*pulls.FITTED, *again])["kinds"]
    if record:
        _keep(f"pulls-{measured['containerd']}", measured)
    print(f"{'On containerd ' + measured['containerd']:45}{'real':>6}{'ours':>7}")
    for name, (real, ours, error) in pulls.errors(measured).items():
        print(f"{name:45}{real:6.2f}{ours:7.2f}{error:+6.0%}")
    return [f"the pull of {name} is too far off" for name in _far_off(measured)]


def _far_off(measured):
    return [it for it, row in pulls.errors(measured).items() if abs(row[2]) > _LIVE_PULL_TOLERANCE]


def _keep(name, run):
    """Each case gets a line, so that a new recording can be read as a diff."""
    lines = []
    for field, value in run.items():
        text = json.dumps(value)
        if field in ("pods", "traces", "kinds"):
            text = (
                "{\n"
                + ",\n".join(f"{json.dumps(it)}: {json.dumps(value[it])}" for it in value)
                + "}"
            )
        lines.append(f'"{field}": {text}')
    (RECORDED / f"{name}.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    main()
