apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
nodeGroups:
- {nodeSelector: pool=gpu, boot: 60s, price: 3, stragglers: {share: 0, slowdown: 1.5-4}}
stores:
- {name: s3, connectionBandwidth: 100M}
images:
- names: ["registry.example/llm:v1"]
  size: 2G
  behaviour: {download: {name: weights, size: 3G, from: s3}, startTime: 10s}
