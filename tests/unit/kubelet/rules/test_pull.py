import pytest

from kwokfast.kubelet.rules.node_view import Pull
from tests.support.kubelet import T0, Played, behaving, container

APP = "r.io/app:1"


@pytest.mark.parametrize(
    ("policy", "disk", "state", "pulls"),
    [
        ("IfNotPresent", {APP}, "running", 0),
        ("IfNotPresent", set(), "ContainerCreating", 1),
        ("Always", {APP}, "ContainerCreating", 1),
        ("Never", {APP}, "running", 0),
        ("Never", set(), "ErrImageNeverPull", 0),
        ("Never", None, "running", 0),
    ],
)
def test_pull_policies(policy, disk, state, pulls):
    pod = Played(disk=disk, containers=[container(imagePullPolicy=policy)]).at(0)
    assert (pod.state(), len(pod.pulls), pod.plan.waits) == (state, pulls, state != "running")


def test_images_come_one_at_a_time_volumes_then_init_then_spec_order():
    volumes = [{"image": {"reference": "r.io/volume:1"}}]
    pod = Played(
        disk=set(),
        volumes=volumes,
        initContainers=[container("init")],
        containers=[container("z"), container()],
    ).at(0)
    order = [(pod.state(), pod.phase, pod.end_pull(second)) for second in range(1, 5)]
    assert order == [
        ("PodInitializing", "Pending", f"r.io/{short}:1")
        for short in ("volume", "init", "z", "app")
    ]
    assert pod.phase == "Running"


def test_a_failed_pull_backs_off_to_five_minutes_and_recovers():
    pod, now, waits = Played(disk=set()).at(0), 0, []
    for _ in range(7):
        pod.end_pull(now, "not found")
        assert pod.state() == "ErrImagePull"
        assert (pod.at(pod.wakes).state(), pod.reasons) == (
            "ImagePullBackOff",
            ["BackOff", "Failed"],
        )
        waits.append(pod.wakes - now)
        now = pod.wakes
        assert pod.at(now).state() == "ImagePullBackOff"
    assert waits == [10, 20, 40, 80, 160, 300, 300]
    pod.end_pull(now)
    assert (pod.phase, pod.status()["restartCount"]) == ("Running", 0)


def test_an_error_that_is_shown_late_is_next_looked_at_when_its_back_off_ends():
    pod = Played(disk=set()).at(0)
    (pull_key,) = pod.pulls
    pod.pulls[pull_key] = Pull(T0 + 1, "not found", 1)
    assert (pod.at(5, late=True).state(), pod.wakes) == ("ErrImagePull", 11)


def test_a_failed_regular_image_holds_up_no_other_but_an_init_one_all():
    pod = Played(disk={APP}, containers=[container("bad"), container()]).at(0)
    pod.end_pull(1, "denied")
    assert (pod.state("bad"), pod.state(), pod.phase) == ("ErrImagePull", "running", "Pending")
    pod = Played(disk={APP}, initContainers=[container("bad")]).at(0)
    pod.end_pull(1, "denied")
    assert pod.state() == "PodInitializing"


def test_always_pulls_again_at_each_restart():
    pod = Played(
        behaving("5s", 1), disk={APP}, containers=[container(imagePullPolicy="Always")]
    ).at(0)
    pod.end_pull(1)
    assert (pod.at(6).state(), pod.phase) == ("ContainerCreating", "Running")
    pod.end_pull(7)
    assert (pod.state(), pod.status()["restartCount"]) == ("running", 1)


def test_a_new_image_is_pulled_after_the_old_container_is_killed():
    pod = Played(disk={APP}, restartPolicy="Never").at(0)
    pod.edit()["containers"][0]["image"] = "r.io/app:2"
    assert (pod.at(1).state(), pod.phase, pod.condition("Ready")[0]) == (
        "ContainerCreating",
        "Running",
        "False",
    )
    assert pod.end_pull(2) == pod.status()["image"] == "r.io/app:2"


def test_an_image_at_hand_gets_the_kubelets_own_words():
    messages = [event.message for event in Played().at(0).plan.events]
    assert f'Container image "{APP}" already present on machine' in messages
