apiVersion: kwokfast.io/v1alpha1
kind: Study
title: How long does an upgrade by draining take under our budget?
repeats: 1
nodes:
- {name: pool, count: 4, cpu: 4, labels: {pool: web}}
workloads:
- {name: web, manifest: web.yaml}
- name: budget
  manifest:
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
events:
- {at: 1m, do: drain, nodes: pool=web, atOnce: 1, for: 3m}    # each node is away for three minutes
variants:
  one-pod-at-a-time: {}
  four-at-a-time:
    workloads:
    - name: budget
      manifest:
      - apiVersion: policy/v1
        kind: PodDisruptionBudget
        metadata: {name: web}
        spec: {maxUnavailable: 4, selector: {matchLabels: {app: web}}}
