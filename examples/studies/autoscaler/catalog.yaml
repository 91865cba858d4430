apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
nodeGroups:
- {nodeSelector: pool=grown, boot: 4m, price: 1.5}
