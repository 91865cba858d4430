from types import SimpleNamespace

from kwokfast.errors import ConfigError
from kwokfast.kube.documents import LiveDocuments


def parse(resource, place):
    if resource["spec"] == "broken":
        raise ConfigError(f"{place}: broken")
    return SimpleNamespace(name=resource["name"], spec=resource["spec"])


def test_a_live_document_beats_a_files_until_it_breaks_or_goes():
    changes, files = [], [SimpleNamespace(name=name, spec=f"file {name}") for name in "ab"]
    documents = LiveDocuments("thing", files, parse, lambda: changes.append(1))

    def after(name, spec):
        documents.on_object("", name, spec and {"name": name, "spec": spec})
        return [
            [each.spec for each in documents.in_force(first_match_wins=wins)]
            for wins in (False, True)
        ]

    assert after("a", "live") == [["file b", "live"], ["live", "file a", "file b"]]
    assert (after("a", "live")[0], len(changes)) == (["file b", "live"], 1)
    assert after("a", "broken") == after("a", None) == [["file a", "file b"]] * 2
