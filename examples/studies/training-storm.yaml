apiVersion: kwokfast.io/v1alpha1
kind: Study
title: 400 training pods with a 15 GB image land on 200 fresh nodes
nodes:
- {name: gpu, count: 200, gpus: 8}
settings:
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 1G
  image-registry-bandwidth: 5G
  image-connection-bandwidth: 100M
  image-unpack-rate: 150M
  image-pull-latency: 1s
workloads:
- {name: train, pods: 400, image: "registry.example/ml/trainer:v3", gpus: 4}
variants:
  baseline: {}
  faster-registry:
    settings: {image-registry-bandwidth: 20G}
  seeded-peers:       # as with Spegel, when a tenth of the nodes have the image already
    settings: {image-peers: layers, image-catalog: [catalog.yaml, seeds.yaml]}
  swarm:              # as with Dragonfly
    settings: {image-peers: swarm}
  lazy:               # as with SOCI or stargz, for a program that reads a fifth of its image
    settings: {image-lazy-fraction: 0.2}
  pre-pull:           # a DaemonSet pulls the image ahead of the job
    workloads:
    - {name: puller, manifest: puller.yaml}
    - {name: train, at: 15m}
repeats: 3
expect:
- swarm.train.lastReady < 0.5 * baseline.train.lastReady
