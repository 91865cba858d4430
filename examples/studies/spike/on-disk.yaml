# The weights are on a disk that each node is created with.
apiVersion: kwokfast.io/v1alpha1
kind: ImageCatalog
preload:
- downloads: [llama]
