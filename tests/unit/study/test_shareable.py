import pytest

from kwokfast.study.answer.shareable import printable, reason_without_names, without_details

NODES = "Unschedulable: 0/9 nodes are available: "


@pytest.mark.parametrize(
    "why",
    [
        "The pull of r.io/secret:1 failed",
        "Container secret: CrashLoopBackOff",
        "It failed: OutOfexample.com/secret",
        "It failed: secret",
        f'{NODES}persistentvolumeclaim "secret" not found.',
        f"{NODES}9 Insufficient example.com/secret.",
        f"{NODES}9 Insufficient cpu.secret/x.",
        f"{NODES}9 node(s) had untolerated taint {{secret: secret}}.",
        "Unschedulable: queue secret is over its share",
        "secret: whatever a scheduler says",
        "It was never created: exceeded quota: secret, requested: cpu=1",
        "It was never created: its Secretive made no pod",
    ],
)
def test_a_reason_names_nothing_from_a_manifest(why):
    assert "secret" not in (shown := reason_without_names(why)).lower() and len(shown) > 8


def test_plain_reasons_stay_and_escapes_are_spelt_out():
    for why in ("It was never created: its Job had not come to it", "It ran, but was not Ready"):
        assert reason_without_names(why) == why
    known = f"{NODES}2 Insufficient cpu, 3 Insufficient nvidia.com/gpu, 4 "
    assert reason_without_names(f"{known}Insufficient a.io/b.") == f"{known}did not fit for another reason"  # fmt: skip
    assert without_details("second exited 1:\nsecret") == "second exited 1."
    assert printable("a\x1b[2J\u202e\n\u00e9") == "a\\x1b[2J\\u202e\n\u00e9"
