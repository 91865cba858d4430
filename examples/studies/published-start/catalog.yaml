apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
images:
- names: [registry.example/kaito-base:0.5.0]
  size: 5.6G
  behaviour:
    download: {name: qwen, size: 51.75Gi, from: hub, connections: 8}
    startTime: 382s  # bootstrap 95, warm-up 195 and a benchmark of 92
- names: [registry.example/device-plugin:1]
  size: 1M
  behaviour: {startTime: 126s}
