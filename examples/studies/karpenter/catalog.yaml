apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
nodeGroups:
- {nodeSelector: karpenter.sh/nodepool=batch, boot: 2m, price: 0.2}
