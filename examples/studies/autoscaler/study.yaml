# docs/components.md says where to get cluster-autoscaler.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: The real cluster-autoscaler beside kwokfast's own model of one
nodes:
- {name: base, count: 1, cpu: 1, price: 0.1}
settings:
  image-catalog: [catalog.yaml]
components:
- name: autoscaler
  apply: [provider.yaml]
  command:
  - cluster-autoscaler
  - --kubeconfig=$(KUBECONFIG)
  - --cloud-provider=kwok
  - --leader-elect=false
  - --address=127.0.0.1:$(PORT_health)
  - --scan-interval=500ms
  - --scale-down-utilization-threshold=0.01  # like the model, it then removes only empty nodes
  # These run on the wall clock, so they must be over within `settle` to count at all.
  - --scale-down-unneeded-time=1s
  - --scale-down-delay-after-add=0s
  - --unremovable-node-recheck-timeout=1s
  - --node-delete-delay-after-taint=0s
  env: {KWOK_PROVIDER_MODE: local, POD_NAMESPACE: default}
  ready: http://127.0.0.1:$(PORT_health)/health-check
  settle: 4s
workloads:
- {name: first, pods: 10, cpu: 8, image: "registry.example/app:v1", runTime: 1h}
- {name: second, at: 3h, pods: 6, cpu: 16, image: "registry.example/app:v1", runTime: 30m}
horizon: 6h
variants:
  real: {}
  model:
    components: [{name: autoscaler, omit: true}]
    nodes: [{name: pool, max: 10, cpu: 32, labels: {pool: grown}, idleTimeout: 1s}]
repeats: 1
