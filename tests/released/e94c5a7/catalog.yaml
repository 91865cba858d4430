apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
images:
- {names: ["registry.example/trainer:v1"], size: 10G}
- {match: "registry.example/job*", size: 1G, behaviour: {startTime: 5s}}
