# Every image is in the nodes' machine image.
apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
preload:
- images: [registry.example/ml/vllm:v1, registry.example/ml/fetch:v1, registry.example/sys/cni:v1, registry.example/sys/logs:v1, registry.example/sys/driver:v1]
