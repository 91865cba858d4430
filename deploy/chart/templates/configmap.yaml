apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kwokfast.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "kwokfast.config" . | nindent 4 }}
