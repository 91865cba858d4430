"""Five faults that an operator must cope with. Run them with `pytest examples/test_faults.py`."""


def test_a_readiness_probe_fails(fake_kube):
    pod = fake_kube.add_pod()
    pod.container().unready()
    fake_kube.wait_for(lambda: not pod.ready)
    assert pod.phase == "Running" and pod.container().restarts == 0
    pod.container().heal()
    fake_kube.wait_for(lambda: pod.ready)


def test_a_sidecar_crashes_twice(fake_kube):
    pod = fake_kube.add_pod("app", sidecars=["side"])
    pod.container("side").crash(times=2)
    fake_kube.wait_for(lambda: pod.container("side").restarts == 2 and pod.ready)
    assert pod.container("side").last_exit["exitCode"] == 1
    assert pod.container("app").restarts == 0


def test_a_container_stops_slowly(fake_kube):
    pod = fake_kube.add_pod()
    pod.container().slow_stop("1.5s")
    pod.delete()
    assert pod.ready  # as on a real node, it serves while it shuts down
    fake_kube.wait_for(lambda: not pod.exists)


def test_a_container_runs_out_of_memory(fake_kube):
    pod = fake_kube.add_pod(restartPolicy="Never")
    pod.container().oom()
    fake_kube.wait_for(lambda: pod.phase == "Failed")
    assert pod.container().last_exit["reason"] == "OOMKilled"


def test_a_node_comes_under_disk_pressure(fake_kube):
    fake_kube.node.pressure("disk")
    fake_kube.wait_for(lambda: "node.kubernetes.io/disk-pressure" in fake_kube.node.taints)
    assert fake_kube.node.condition("DiskPressure") == "True"
    fake_kube.node.pressure()
    assert fake_kube.add_pod().ready
