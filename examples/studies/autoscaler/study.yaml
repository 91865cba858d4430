# docs/studies/reference.md says where to get cluster-autoscaler.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: The real cluster-autoscaler beside kwokfast's own model of it
nodes:
- {name: base, count: 1, cpu: 1, price: 0.1}
- {name: pool, max: 10, cpu: 32, boot: 4m, price: 1.5}
workloads:
- {name: first, pods: 10, cpu: 8, image: "registry.example/app:v1", runTime: 1h}
- {name: second, at: 3h, pods: 6, cpu: 16, image: "registry.example/app:v1", runTime: 30m}
horizon: 6h
variants:
  real: {autoscaler: cluster-autoscaler}
  model: {}
repeats: 1
