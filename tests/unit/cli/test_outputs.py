"""A command replaces only a file of the kind that it writes."""

from pathlib import Path

from tests.support.world import cli

REPORT = Path(__file__).parents[2] / "released/93f2417/report.json"


def test_a_report_replaces_its_own_page_and_no_other(tmp_path):
    page = tmp_path / "report.html"
    assert [cli("report", REPORT, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
    page.write_text("<h1>Coverage</h1>")
    refused = cli("report", REPORT, cwd=tmp_path)
    assert refused.returncode == 2 and "report.html exists and is not a page" in refused.stderr
    assert page.read_text() == "<h1>Coverage</h1>"


def test_a_catalog_does_not_replace_a_manifest(tmp_path):
    (manifest := tmp_path / "web.yaml").write_text("kind: Deployment")
    refused = cli("catalog", "from-cluster", "-o", manifest)
    assert refused.returncode == 2 and "is not a catalog" in refused.stderr
    assert manifest.read_text() == "kind: Deployment"
