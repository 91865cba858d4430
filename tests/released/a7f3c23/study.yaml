apiVersion: kwokfast.io/v1alpha1
kind: Study
title: As release a7f3c23 ran it
nodes:
- {name: gpu, count: 0, max: 2, idleTimeout: 5m, gpus: 8, labels: {pool: gpu}}
settings: {image-catalog: [catalog.yaml], image-pull-bandwidth: 100M}
components:
- name: second
  files: [second.yaml]
  command: [kube-scheduler, --config=$(DIR)/second.yaml, --secure-port=0]
  settle: 1s
  timers: its back-off
workloads:
- {name: llm, pods: 2, image: "registry.example/llm:v1", gpus: 8, runTime: 10m}
variants:
  baseline: {}
  faster: {settings: {image-pull-bandwidth: 200M}}
horizon: 1h
repeats: 1
allowedLag: 30s
expect:
- faster.llm.lastReady < baseline.llm.lastReady
