apiVersion: kwokfast.io/v1alpha1
kind: Study
title: Inference goes from 4 to 40 replicas on GPU nodes that have yet to boot
nodes:
- name: gpu
  count: 4
  max: 40
  gpus: 8
  price: 98
  boot: 3m-5m
  diskWriteRate: 2.5G
  setup:
  - {podSelector: app=driver, resources: [nvidia.com/gpu]}
  - {podSelector: app=cni, taints: [cni.example/not-ready]}
stores:
- {name: s3, bandwidth: 12.5G, connectionBandwidth: 100M, latency: 50ms}
settings:
  profile: realistic
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 3G
  image-registry-bandwidth: 5G
  image-connection-bandwidth: 100M
  image-unpack-rate: 150M
workloads:
- {name: daemons, manifest: daemons.yaml}
- {name: steady, manifest: llm-4.yaml}
- {name: spike, at: 40m, manifest: llm-40.yaml}
# At its own rate, the scheduler takes half a minute of each run to turn waiting pods down again.
controlPlane: {rates: unlimited}
horizon: 24h
options:
  baked: {settings: {image-catalog: [catalog.yaml, baked.yaml]}, price: 0.5}
  swarm: {settings: {image-peers: swarm}, price: 3}
  on-disk: {settings: {image-catalog: [catalog.yaml, on-disk.yaml]}, price: 6}
  fast-store: {stores: [{name: s3, bandwidth: 100G}], price: 12}
  warm: {nodes: [{name: gpu, count: 40}]}
goal: {meet: spike.lastReady < 10m, minimise: cost}
repeats: 2
