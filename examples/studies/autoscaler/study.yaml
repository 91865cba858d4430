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
  env: {KWOK_PROVIDER_MODE: local, POD_NAMESPACE: default}
  ready: http://127.0.0.1:$(PORT_health)/health-check
workloads:
- {name: first, pods: 10, cpu: 8, image: "registry.example/app:v1", runTime: 1h}
- {name: second, at: 3h, pods: 6, cpu: 16, image: "registry.example/app:v1", runTime: 30m}
horizon: 6h
variants:
  real: {}
  model:
    components: [{name: autoscaler, omit: true}]
    nodes: [{name: pool, max: 10, cpu: 32, labels: {pool: grown}, idleTimeout: 10m}]
repeats: 1
