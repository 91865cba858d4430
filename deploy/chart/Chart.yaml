apiVersion: v2
name: kwokfast
description: A fast fake kubelet that keeps each node's status.images true to its pods
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
