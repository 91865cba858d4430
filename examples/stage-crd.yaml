# Lets a cluster that has never had kwok store Stages, for --enable-crds Stage.
# It has no schema: kwokfast checks each Stage itself, and logs what it refuses.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stages.kwok.x-k8s.io
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: Stage, plural: stages, singular: stage}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
