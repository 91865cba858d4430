apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: $(JOB)}
spec:
  minMember: $(PODS)
  queue: $(QUEUE)
  priorityClassName: $(PRIORITY_CLASS)
