{{- if .Values.defaultStorageClass }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ include "kwokfast.clusterName" . }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
provisioner: volumes.kwokfast.io
{{- end }}
