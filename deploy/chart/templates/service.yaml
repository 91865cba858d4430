apiVersion: v1
kind: Service
metadata:
  {{- include "kwokfast.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "kwokfast.labels" . | nindent 4 }}
  ports:
  - {name: http, port: 8080, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kwokfast.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "kwokfast.labels" . | nindent 6 }}
  endpoints:
  - port: http
{{- end }}
