apiVersion: kwokfast.io/v1alpha1
kind: Study
title: What is the cheapest way to be under capacity for less than a minute?
horizon: 24h
repeats: 1
nodes:
- {name: pool, count: 4, max: 24, cpu: 4, boot: 90s, price: 0.2}
workloads:
- name: web
  manifest: web.yaml
  load: {cpu: {0s: 8, 9h: 24, 18h: 8}}
- name: scaling
  manifest:
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    metadata: {name: web}
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
      maxReplicas: 80
      metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]
options:
  lower-target:
    workloads:
    - name: scaling
      manifest:
      - apiVersion: autoscaling/v2
        kind: HorizontalPodAutoscaler
        metadata: {name: web}
        spec:
          scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
          maxReplicas: 80
          metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 30}}}]
  placeholders:    # they keep three nodes spare, and any other pod takes their place
    workloads:
    - name: placeholders
      priority: -1
      manifest:
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: placeholders}
        spec:
          replicas: 12
          selector: {matchLabels: {app: placeholder}}
          template:
            metadata: {labels: {app: placeholder}}
            spec:
              containers: [{name: pause, image: "registry.k8s.io/pause:3.10", resources: {requests: {cpu: "1"}}}]
  quick-boot:
    nodes: [{name: pool, boot: 20s}]
    price: 0.05
goal: {meet: web.underCapacity < 1m, minimise: cost}
