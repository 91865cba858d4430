"""The names of a local cluster's own programs."""

ETCD, API_SERVER = "etcd", "kube-apiserver"
SCHEDULER, CONTROLLER_MANAGER, KUBELET = "kube-scheduler", "kube-controller-manager", "kwokfast"
# Among the ports, which otherwise have their programs' names.
NODE_PORT, ETCD_METRICS = "node", "etcd/metrics"
SUPERVISOR = "supervisor"
PROGRAM_NAMES = (ETCD, API_SERVER, SCHEDULER, CONTROLLER_MANAGER, KUBELET, NODE_PORT, SUPERVISOR)
