apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
preload:
- {images: ["registry.example/ml/trainer:v3"], fraction: 0.1}
