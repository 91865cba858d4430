{{- define "kwokfast.labels" -}}
app.kubernetes.io/name: kwokfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* For objects outside any namespace, so that releases in two namespaces do not collide. */}}
{{- define "kwokfast.clusterName" -}}
{{ printf "%s-%s" .Release.Namespace .Release.Name | quote }}
{{- end }}

{{- define "kwokfast.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kwokfast.labels" . | nindent 2 }}
{{- end }}

{{- define "kwokfast.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "kwokfast.config" -}}
{{ merge (dict "apiVersion" "kwokfast.io/v1alpha1" "kind" "ImageCatalog") .Values.catalog | toYaml }}
{{- range .Values.stages }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
