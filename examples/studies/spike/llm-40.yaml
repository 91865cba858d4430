apiVersion: apps/v1
kind: Deployment
metadata: {name: llm}
spec:
  replicas: 40
  selector: {matchLabels: {app: llm}}
  template:
    metadata: {labels: {app: llm}}
    spec:
      initContainers:
      - {name: weights, image: "registry.example/ml/fetch:v1"}
      containers:
      - name: vllm
        image: "registry.example/ml/vllm:v1"
        resources: {limits: {nvidia.com/gpu: 8}}
        startupProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 10, failureThreshold: 60}
