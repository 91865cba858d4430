import pytest

from kwokfast.study.answer.shareable import printable, without_names


@pytest.mark.parametrize(
    "line",
    [
        "The pull of r.io/secret:1 failed.",
        "Container secret: CrashLoopBackOff.",
        'Unschedulable: persistentvolumeclaim "secret" not found.',
        "It was never created: exceeded quota: secret, requested: cpu=1.",
        "Time went on although the PersistentVolumeClaim secret is not bound.",
        "Time went on although no scheduler has taken the pod secret-0, as nothing came of it.",
        "No time was skipped in runs with the activeDeadlineSeconds of the Job secret.",
        "kwokfast warned: a bad annotation (on\nsecret).",
    ],
)
def test_the_page_names_nothing_from_a_manifest(line):
    assert "secret" not in without_names(line) and len(without_names(line)) > 10


def test_other_lines_stay_and_escapes_are_spelt_out():
    for line in ("It was never created: its Job had not come to it.", "With the Stages, it waits."):
        assert without_names(line) == line
    assert printable("a\x1b[2J\u202e\n\u00e9") == "a\\x1b[2J\\u202e\n\u00e9"
