apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
metadata: {name: every-field}
images:
- names: [registry.example/ml/trainer:v3, registry.example/ml/trainer:stable]
  size: 9.5Gi
  pinned: true
- names: [registry.example/layered:v1]
  layers:
  - {digest: base, size: 30Mi}
  - {digest: top, sizeBytes: 1000}
- match: registry.example/web/*
  sizeBytes: 125829120
- match: registry.example/flaky/*
  failure: {for: 2m, rate: 0.3, message: 503 Service Unavailable}
preload:
- images: [registry.example/ml/trainer:v3]
  nodeSelector: pool=gpu
  fraction: 0.5
- images: [registry.example/layered:v1]
  nodeSelector: {pool: web}
