apiVersion: kwokfast.io/v1alpha1
kind: Study
title: A zone fails, or spot nodes are reclaimed. How few replicas serve, and for how long?
horizon: 2h
nodes:
- {name: pool, count: 3, max: 9, cpu: 4, zones: [a, b, c], labels: {capacity: spot}, boot: 90s, price: 0.2}
workloads:
- {name: web, manifest: web.yaml}
variants:
  zone-fails:
    events: [{at: 10m, do: fail, nodes: topology.kubernetes.io/zone=a, for: 1h}]
  spot-reclaimed:
    events: [{at: 10m, do: reclaim, nodes: capacity=spot, share: 0.5, notice: 2m}]
