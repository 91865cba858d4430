apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: $(KUBECONFIG)}
leaderElection: {leaderElect: false}
profiles: [{schedulerName: second}]
