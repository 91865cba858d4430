{{- $kubelet := ne .Values.mode "images-only" }}
{{- $liftsTaints := false }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kwokfast.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kwokfast.clusterName" . }}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- if $kubelet }}
- {apiGroups: [""], resources: [pods/status], verbs: [patch, update]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- range .Values.catalog.nodeGroups }}
{{- range .setup }}
{{- $liftsTaints = or $liftsTaints .taints }}
{{- end }}
{{- end }}
{{- if $liftsTaints }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- if .Values.staticPods }}
- {apiGroups: [""], resources: [pods], verbs: [create]}
{{- end }}
{{- if eq .Values.mode "kubelet" }}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
{{- end }}
{{- if eq .Values.profile "realistic" }}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch]}
{{- end }}
{{- if .Values.nodePort }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
{{- end }}
{{- if .Values.defaultStorageClass }}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, delete]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
{{- end }}
{{- if .Values.watchConfig }}
- {apiGroups: [""], resources: [configmaps, secrets], verbs: [list, watch]}
{{- end }}
{{- if or .Values.stages (eq .Values.mode "stages") }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, patch, delete]}
{{- end }}
{{- end }}
{{- if eq .Values.mode "stages" }}
- {apiGroups: [kwok.x-k8s.io], resources: [stages], verbs: [list, watch]}
{{- end }}
{{- with .Values.extraRules }}
{{ toYaml . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "kwokfast.clusterName" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "kwokfast.clusterName" . }}}
{{ include "kwokfast.subjects" . }}
{{- /* Node leases are only read beside kwok, to tell real nodes from fake ones. */}}
{{- $leases := dict "kube-node-lease" (ternary "[get, list, create, update]" "[get, list]" $kubelet) }}
{{- if or (gt (int .Values.shards) 1) .Values.standbys }}
{{- $_ := set $leases .Release.Namespace "[get, list, create, update]" }}
{{- end }}
{{- range $namespace, $verbs := $leases }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "kwokfast.clusterName" $ }}
  namespace: {{ $namespace | quote }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: {{ $verbs }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "kwokfast.clusterName" $ }}
  namespace: {{ $namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "kwokfast.clusterName" $ }}}
{{ include "kwokfast.subjects" $ }}
{{- end }}
