apiVersion: kwokfast.io/v1alpha1
kind: Study
title: What do image lists do to the scheduler?
nodes:
- {name: worker, count: 40}
settings:
  image-catalog: [catalog.yaml]
  image-pull-bandwidth: 500M
workloads:
- name: models
  pods: 100
  rate: 4/m
  runTime: 3m
  images:
    registry.example/ml/model-0:v1: 6
    registry.example/ml/model-1:v1: 3
    registry.example/ml/model-2:v1: 2
    registry.example/ml/model-3:v1: 1
    registry.example/ml/model-4:v1: 1
    registry.example/ml/model-5:v1: 1
variants:
  without-lists: {settings: {sync-node-images: false}}
  with-lists: {}
repeats: 2
