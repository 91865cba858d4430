"""Runs the first example of every page as it is written, and follows every link."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helm import helm_directory
from tests.support.world import cli

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("docs/*/*.md"), *ROOT.glob("*.md")])
# The page for kind needs a real node, and `make test-real` runs it.
FIRST_EXAMPLES = {it.stem for it in PAGES if it.parent != ROOT} - {"kind", "glossary"}
# What the first example of each page must print, and the later ones of the guide to studies.
PRINTS = {
    "README": "node/node-7 condition met.docker.io/library/nginx:1.27",
    "accuracy": "Spegel",
    "architecture": r"\d passed",
    "benchmarks": r"condition met\n20\n$",
    "cold-starts": r"downloading llama .*Ready in 5 min \d\d s",
    "components": r"pod/web condition met.*second +\d+ +- +ok",
    "guide 1": r"quick-boot keeps the last pod's wait under 2 min, for 2,36[78]",
    "guide 2": "Run it with: kwokfast study from-a-dump",
    "reference": "In baseline, the last pod of web is Ready",
    "containers": r"web +\d/1 +\w+ +1 ",
    "realistic": "job +0/1 +Error",
    "catalogs": r"9\.5 GiB",
    "scale": "Nodes: 34 Ready\nPods: 50 ",
    "python": r"node-0 .*docker.io/library/nginx:latest",
    "stages": "registry.example/app:v1",
    "controller": "node/node-2 condition met",
    "deployment": "replicas: 2.*replicas: 2",
    "images": "docker.io/library/nginx:1.27",
    "kubelet": r"once-\w+ +0/1 +Completed.* node-\d",
    "kwok": "node/node-0 condition met",
    "large-clusters": "Nodes: 3,000 Ready.*lease-duration-seconds=400",
    "local": "Nodes: 10 Ready\nPods: 50 ",
    "metrics": r'kwokfast_objects\{kind="nodes"\} 3.*Bytes pulled',
    "performance": "pod events a second",
    "port": "Linux|Darwin",
    "pulls": 'Successfully pulled image "nginx:1.27" in',
    "pytest": "1 passed",
    "guide": "Bottleneck +download +download +unpack",
    "time": r"node-0 +NotReady.*node-1 +Ready.*pod/web +1/1 +Terminating",
    "usage": "Started container web.*autoscaled.*node_cpu_usage_seconds_total",
}


def blocks(page, language):
    text = next(each for each in PAGES if each.stem == page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Runs a script in a stand-in for the checkout, with clusters of its own."""
    for name in ("benches", "deploy", "examples", "tests", "pyproject.toml"):
        (tmp_path / name).symlink_to(ROOT / name)
    programs = (Path(sys.executable).parent, helm_directory())
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {"XDG_STATE_HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "none")}
    # `cluster up` must bring its own kubectl.
    others = []
    for number, folder in enumerate(map(Path, env["PATH"].split(os.pathsep))):
        if (folder / "kubectl").exists():
            (copy := tmp_path / f"path-{number}").mkdir()
            for name in {it.name for it in folder.iterdir()} - {"kubectl"}:
                (copy / name).symlink_to(folder / name)
        others.append(str(copy if (folder / "kubectl").exists() else folder))
    env |= {"PATH": os.pathsep.join([*map(str, programs), *others]), "no_proxy": "127.0.0.1"}
    env["KUBECACHEDIR"] = str(tmp_path / "cache")

    def run(script):
        # A job that a failed script leaves would hold its output open.
        command = ["bash", "-euc", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"]
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    yield run
    cli("cluster", "down", env=env)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README", *sorted(FIRST_EXAMPLES), "guide 1", "guide 2"])
def test_the_first_example_runs(page, shell, tmp_path):
    if page == "pytest":
        (tmp_path / "test_mine.py").write_text(blocks(page, "python")[0])
        script = "pytest -q test_mine.py"
    elif page == "python":
        script = ""
    elif page == "README":
        script = "".join(blocks(page, "sh")[:2]).partition("\n")[2]
    else:
        name, _, position = page.partition(" ")
        script = blocks(name, "sh")[int(position or 0)]
    if page == "usage":
        script = script.replace("kwokfast cluster down", blocks(page, "sh")[1])
    if page == "cold-starts":
        (tmp_path / "gpu.yaml").write_text(blocks(page, "yaml")[0])
    if page == "guide":
        (tmp_path / "storm.yaml").write_text(blocks(page, "yaml")[0])
        (tmp_path / "catalog.yaml").symlink_to(ROOT / "examples/studies/catalog.yaml")
        # A busy machine makes a run invalid, and the same command then makes it again.
        script = f"for _ in 1 2 3; do {script.strip()} && break; [ $? = 3 ]; done\n"
    if page in ("guide", "python"):
        (tmp_path / "mine.py").write_text(blocks(page, "python")[0])
        script += "python mine.py"
    printed = shell(script)
    assert re.search(PRINTS[page], printed, re.DOTALL), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\(([^):]*?)(?:#([^)]+))?\)", page.read_text())
    assert links
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^-\w]", "", each.replace(" ", "-")) for each in titles]
