{{- if .Values.flowSchema.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "kwokfast.clusterName" . }}
spec:
  matchingPrecedence: 400
  priorityLevelConfiguration:
    name: {{ .Values.flowSchema.priorityLevel | quote }}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ .Release.Name | quote }}
        namespace: {{ .Release.Namespace | quote }}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
{{- end }}
