"""Installs the chart, and runs the controller as its pods would."""

from tests.support.helm import DEPLOY, helm


def install(world, **values):
    where = ("--namespace", world.id, "--kubeconfig", world.api.kubeconfig)
    helm("install", "sim", DEPLOY / "chart", "--values", world.write("values.json", values), *where)
    world.cleanup.callback(helm, "uninstall", "sim", *where)


def run_pod(world, monkeypatch, ordinal=0, name="sim"):
    """Use the pod's own arguments, configuration and service account."""
    spec = world.api.get(f"/apis/apps/v1/namespaces/{world.id}/statefulsets/{name}")["spec"][
        "template"
    ]["spec"]
    (container,) = spec["containers"]
    sources = {
        each["name"]: each["configMap"]["name"] for each in spec["volumes"] if "configMap" in each
    }
    for mount in (each for each in container["volumeMounts"] if each["name"] in sources):
        data = world.api.get(f"/api/v1/namespaces/{world.id}/configmaps/{sources[mount['name']]}")[
            "data"
        ]
        for file, text in data.items():
            world.write(f"{mount['mountPath'].removeprefix('/etc/')}/{file}", text)
    token = world.api.create(
        f"/api/v1/namespaces/{world.id}/serviceaccounts/sim/token", {"spec": {}}
    )["status"]["token"]
    monkeypatch.setenv(container["env"][0]["name"], str(ordinal))
    arguments = [
        each.replace("=/etc/", f"={world.folder}/")
        .replace("/var/run/secrets/kubernetes.io/serviceaccount", str(world.api.pki))
        .replace("=:8080", "=127.0.0.1:0")
        .replace("$(POD_IP)", "127.0.0.1")
        for each in container["args"]
    ]
    cluster = {"server": world.api.url, "certificate-authority": str(world.api.pki / "ca.crt")}
    return world.start(*arguments, kubeconfig=world.kubeconfig(cluster, {"token": token}))
