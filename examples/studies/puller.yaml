apiVersion: apps/v1
kind: DaemonSet
metadata: {name: puller}
spec:
  selector: {matchLabels: {app: puller}}
  template:
    metadata: {labels: {app: puller}}
    spec:
      containers:
      - {name: hold, image: "registry.example/ml/trainer:v3"}
