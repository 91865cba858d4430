apiVersion: kwokfast.io/v1alpha1
kind: Study
title: Traffic triples at 09:00. How long are we under capacity, and what does the day cost?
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
