apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- kwokfast.yaml  # rendered from the chart by `make manifests`
images:
- name: localhost/kwokfast
  newName: localhost/kwokfast  # where you pushed the image
