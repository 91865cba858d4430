apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
images:
- names: [registry.example/ml/vllm:v1]
  layers:
  - {digest: os, size: 100M}
  - {digest: cuda, size: 3G}
  - {digest: cudnn, size: 1.5G}
  - {digest: torch, size: 5G}
  - {digest: vllm, size: 2.4G}
  behaviour: {startTime: 3m}
- names: [registry.example/ml/fetch:v1]
  layers: [{digest: fetch, size: 50M}]
  behaviour:
    download: {name: llama, size: 140G, from: s3, connections: 32, cache: node}
- names: [registry.example/sys/cni:v1]
  layers: [{digest: cni, size: 200M}]
- names: [registry.example/sys/logs:v1]
  layers: [{digest: logs, size: 100M}]
- names: [registry.example/sys/driver:v1]
  layers: [{digest: driver, size: 1G}]
  behaviour: {startTime: 90s}
