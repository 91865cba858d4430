# docs/operate/components.md says where to get vc-scheduler and the folder crds.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: Volcano against the default scheduler, on a day of jobs
nodes:
- {name: gpu, count: 8, gpus: 8}
components:
- name: volcano
  apply: [crds/, queues.yaml]
  files: [scheduler.yaml]
  command:
  - vc-scheduler
  - --kubeconfig=$(KUBECONFIG)
  - --scheduler-conf=$(DIR)/scheduler.yaml
  - --leader-elect=false
  - --cache-dump-dir=$(DIR)
  - --enable-healthz
  - --healthz-address=127.0.0.1:$(PORT_health)
  env: {DEBUG_SOCKET_DIR: $(DIR)}
  ready: http://127.0.0.1:$(PORT_health)/healthz
workloads:
- name: jobs
  csv: jobs.csv
  image: registry.example/ml/trainer:v3
  gang: true
  requeue: true
variants:
  default:
    components: [{name: volcano, omit: true}]
  volcano:
    workloads:
    - name: jobs
      schedulerName: volcano
      jobTemplate: pod-group.yaml
      annotations: {scheduling.k8s.io/group-name: $(JOB)}
repeats: 1
