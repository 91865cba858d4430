apiVersion: kwokfast.io/v1alpha1
kind: Study
title: How much should the scheduler prefer nodes that have a pod's image?
nodes:
- {name: worker, count: 40}
settings:
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 1G
  image-connection-bandwidth: 100M
  image-unpack-rate: 150M
  image-report-delay: 5s-40s     # a real kubelet lists an image this long after its pull
workloads:
- name: churn
  pods: 300
  rate: 12/m
  runTime: 2m-8m
  cpu: 8
  images:                        # each with its weight
    registry.example/ml/model-a:v1: 6
    registry.example/ml/model-b:v1: 3
    registry.example/ml/model-c:v1: 2
    registry.example/ml/model-d:v1: 1
    registry.example/ml/model-e:v1: 1
    registry.example/ml/model-f:v1: 1
variants:
  weight-1: {}                   # Kubernetes' default
  without:
    controlPlane:
      schedulerConfig:
        profiles:
        - plugins: {score: {disabled: [{name: ImageLocality}]}}
  weight-10:
    controlPlane:
      schedulerConfig:
        profiles:
        - plugins: {score: {enabled: [{name: ImageLocality, weight: 10}]}}
repeats: 3
expect:
- without.churn.cacheHitRate < weight-1.churn.cacheHitRate
