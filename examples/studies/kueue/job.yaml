# Kueue's webhook suspends it, and Kueue lets it run once its queue has room.
apiVersion: batch/v1
kind: Job
metadata:
  name: $(JOB)
  labels: {kueue.x-k8s.io/queue-name: $(QUEUE)}
spec:
  parallelism: $(PODS)
  completions: $(PODS)
  template: $(POD)
