import pytest

from kwokfast.study.answer.reason_words import in_full, without_names
from kwokfast.study.answer.shareable import printable, without_details
from kwokfast.study.reasons import Reason, WaitCause

NODES = "0/9 nodes are available: "


@pytest.mark.parametrize("cause", WaitCause)
def test_a_reason_names_nothing_from_a_manifest(cause):
    for detail in (
        "r.io/secret:1",
        f'{NODES}persistentvolumeclaim "secret" not found.',
        f"{NODES}9 Insufficient example.com/secret.",
        f"{NODES}9 Insufficient cpu.secret/x.",
        f"{NODES}9 node(s) had untolerated taint {{secret: secret}}.",
        "queue secret is over its share",
    ):
        assert "secret" not in without_names(Reason(cause, detail))
        assert "secret" in in_full(Reason(cause, detail))


def test_the_schedulers_own_words_stay_and_escapes_are_spelt_out():
    known = f"{NODES}2 Insufficient cpu, 3 Insufficient nvidia.com/gpu, 4 "
    shown = without_names(Reason(WaitCause.UNSCHEDULABLE, f"{known}Insufficient a.io/b."))
    assert shown.endswith(f": {known}did not fit for another reason")
    assert without_details("second exited 1:\nsecret") == "second exited 1."
    assert printable("a\x1b[2J\u202e\n\u00e9") == "a\\x1b[2J\\u202e\n\u00e9"
