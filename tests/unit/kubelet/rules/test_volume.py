import pytest

from kwokfast.kubelet.rules.spec.volumes import Claim, Disk, Storage, mounts_of
from tests.support.kubelet import Played


@pytest.mark.parametrize(
    ("source", "attached"),
    [
        (
            {"iscsi": {"targetPortal": "host:3260", "iqn": "iqn.x", "lun": 0}},
            ["kubernetes.io/iscsi/host:3260:iqn.x:0"],
        ),
        ({"fc": {"targetWWNs": ["a", "b"], "lun": 2}}, ["kubernetes.io/fc/[a b]:2"]),
        ({"fc": {"wwids": ["w"]}}, ["kubernetes.io/fc/[w]"]),
        ({"csi": {"driver": "inline"}}, []),
        ({"configMap": {"name": "absent"}}, []),
    ],
)
def test_inline_volumes_never_wait_and_some_attach(source, attached):
    played = Played(volumes=[{"name": "v"} | source])
    assert [mount.attachment for mount in mounts_of(played.pod, Storage())] == attached
    assert played.at(0).phase == "Running"


def test_a_claim_holds_up_the_start_and_nothing_later():
    image = {"name": "i", "image": {"reference": "r.io/volume:1"}}
    played = Played(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}, image])
    assert (played.at(0).state(), played.plan.waits) == ("ContainerCreating", True)
    assert played.condition("PodReadyToStartContainers") == ("False", None)
    played.storage = Storage({("ns", "c"): Claim("pv")}, {"pv": Disk()})
    assert (played.at(1).phase, played.plan.waits) == ("Running", False)
    played.storage = Storage()
    assert played.at(2).plan.status == {}
