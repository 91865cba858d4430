apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
images:
- {names: ["registry.example/ml/model-0:v1"], size: 10Gi}
- {names: ["registry.example/ml/model-1:v1"], size: 16Gi}
- {names: ["registry.example/ml/model-2:v1"], size: 6Gi}
- {names: ["registry.example/ml/model-3:v1"], size: 12Gi}
- {names: ["registry.example/ml/model-4:v1"], size: 8Gi}
- {names: ["registry.example/ml/model-5:v1"], size: 14Gi}
