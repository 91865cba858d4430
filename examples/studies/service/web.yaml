# Each pod asks for one core, and serves 40 s after it has started.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 12
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {kwokfast.io/containers: "web: {startTime: 40s}"}
    spec:
      containers:
      - {name: web, image: "registry.example/web:v1", resources: {requests: {cpu: "1"}}}
