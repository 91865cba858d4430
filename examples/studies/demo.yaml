apiVersion: kwokfast.io/v1alpha1
kind: Study
title: 60 training pods with a 15 GB image land on 30 fresh nodes
nodes:
- {name: gpu, count: 30, gpus: 8}
settings:
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 1G
  image-registry-bandwidth: 1G
  image-unpack-rate: 150M
workloads:
- {name: train, pods: 60, image: "registry.example/ml/trainer:v3", gpus: 4}
variants:
  baseline: {}
  faster-registry: {settings: {image-registry-bandwidth: 2G}}
  swarm: {settings: {image-peers: swarm}}
repeats: 2
