# docs/operate/components.md says where to get kueue and the folder crds.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: Two teams' jobs under Kueue, with and without borrowing each other's quota
nodes:
- {name: gpu, count: 4, gpus: 8}
components:
- name: kueue
  apply: [crds/, webhook.yaml, queues.yaml]
  files: [config.yaml, start.sh]
  command: [unshare, --map-root-user, --mount, sh, $(DIR)/start.sh]
  ready: http://127.0.0.1:$(PORT_health)/readyz
  services: {kueue-system/kueue-webhook-service: $(PORT_webhook)}
workloads:
- name: jobs
  csv: jobs.csv
  image: registry.example/ml/trainer:v3
  jobTemplate: job.yaml
variants:
  own-quota: {}
  borrowing:
    components: [{name: kueue, apply: [crds/, webhook.yaml, queues-in-a-cohort.yaml]}]
repeats: 1
