# docs/operate/components.md says where to get karpenter-kwok and the folder crds, and how to run this.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: Karpenter buys nodes for two bursts, and gives them back
nodes: []
settings:
  image-catalog: [catalog.yaml]
components:
- name: karpenter
  apply: [crds/, pool.yaml]
  command:
  - sh
  - only-on-loopback.sh
  - karpenter-kwok
  - --disable-leader-election
  - --metrics-port=$(PORT_metrics)
  - --health-probe-port=$(PORT_health)
  ready: http://127.0.0.1:$(PORT_health)/readyz
workloads:
- {name: first, pods: 12, cpu: 1, image: "registry.example/app:v1", runTime: 20m}
- {name: second, at: 2h, pods: 3, cpu: 3, image: "registry.example/app:v1", runTime: 45m}
horizon: 4h
repeats: 1
