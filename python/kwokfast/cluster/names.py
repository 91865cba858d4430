"""The names of a local cluster's own programs."""

ETCD, API_SERVER = "etcd", "kube-apiserver"
SCHEDULER, CONTROLLER_MANAGER, KUBELET = "kube-scheduler", "kube-controller-manager", "kwokfast"
NODE_PORT = "node"  # among the ports, which otherwise have their programs' names
SUPERVISOR = "supervisor"
PROGRAM_NAMES = (ETCD, API_SERVER, SCHEDULER, CONTROLLER_MANAGER, KUBELET, NODE_PORT, SUPERVISOR)
