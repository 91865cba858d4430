apiVersion: v1
kind: ConfigMap
metadata: {name: kwok-provider-config}
data:
  config: |
    apiVersion: v1alpha1
    readNodesFrom: configmap
    nodegroups: {fromNodeLabelKey: pool}
    nodes: {skipTaint: true}
    configmap: {name: kwok-provider-templates}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kwok-provider-templates}
data:
  templates: |
    apiVersion: v1
    kind: List
    items:
    - apiVersion: v1
      kind: Node
      metadata:
        name: template
        labels: {pool: grown}
        annotations: {cluster-autoscaler.kwok.nodegroup/max-count: "10"}
      status:
        capacity: {cpu: "32", memory: 256Gi, pods: "110"}
        allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
        # Without this, pods could be bound to a new node before its boot has begun.
        conditions: [{type: Ready, status: "False"}]
