apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kwokfast.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "kwokfast.config" . | nindent 4 }}
  {{- with .Values.auth.clientCA }}
  client-ca.crt: {{ quote . }}
  {{- end }}
{{- if .Values.staticPods }}
{{- if eq .Values.mode "images-only" }}
{{- fail "staticPods needs a kubelet; set mode to kubelet or stages" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-static-pods" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kwokfast.labels" . | nindent 4 }}
data:
  {{- range .Values.staticPods }}
  {{ printf "%s.%s.json" (default "default" .metadata.namespace) .metadata.name | quote }}: {{ toJson . | quote }}
  {{- end }}
{{- end }}
