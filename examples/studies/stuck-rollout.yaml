apiVersion: kwokfast.io/v1alpha1
kind: Study
title: A rollout of a small service lands behind the pull of a 15 GB image
nodes:
- {name: shared, count: 20, gpus: 8}
settings:
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 1G
  image-connection-bandwidth: 50M
  image-unpack-rate: 90M
  image-pull-latency: 1s
workloads:
- {name: web, manifest: web-v1.yaml}
- {name: train, at: 1m, pods: 20, image: "registry.example/ml/trainer:v3", gpus: 8}
- {name: rollout, at: 70s, manifest: web-v2.yaml}    # the same Deployment, with a new image
variants:
  serial: {}                                         # the kubelet's default
  parallel:
    settings: {max-parallel-image-pulls: 3}
focus: rollout
repeats: 3
expect:
- parallel.rollout.lastReady < 0.25 * serial.rollout.lastReady
