apiVersion: kwokfast.io/v1alpha1
kind: Study
title: As release e94c5a7 ran it
nodes:
- {name: gpu, count: 2, gpus: 8, labels: {pool: a}}
settings: {image-catalog: [catalog.yaml], image-pull-bandwidth: 100M}
workloads:
- {name: train, pods: 4, image: "registry.example/trainer:v1", gpus: 4}
- {name: jobs, at: 10s, csv: jobs.csv}
variants:
  baseline: {}
  faster: {settings: {image-pull-bandwidth: 200M}}
repeats: 1
allowedLag: 30s
expect:
- faster.train.lastReady < baseline.train.lastReady
