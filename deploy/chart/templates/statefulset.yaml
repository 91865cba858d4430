{{- /* One StatefulSet for each copy of the shards, so that a pod's ordinal is its shard. */}}
{{- range $copy := until (add1 .Values.standbys | int) }}
{{- with $ }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ ternary .Release.Name (printf "%s-standby-%d" .Release.Name $copy) (eq $copy 0) | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kwokfast.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name | quote }}
  replicas: {{ int .Values.shards }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "kwokfast.labels" . | nindent 6 }}
      kwokfast.io/copy: {{ $copy | quote }}
  template:
    metadata:
      labels:
        {{- include "kwokfast.labels" . | nindent 8 }}
        kwokfast.io/copy: {{ $copy | quote }}
      annotations:
        kwokfast.io/config-checksum: {{ print (include "kwokfast.config" .) .Values.auth.clientCA | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # A Service named kwokfast would otherwise set variables that look like our flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := dict "affinity" .Values.affinity "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations "priorityClassName" .Values.priorityClassName "imagePullSecrets" .Values.image.pullSecrets }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
      - name: kwokfast
        image: {{ printf "%s:%v" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
        args:
        - --config=/etc/kwokfast/config.yaml
        - --server-address=:8080
        - --log-format=json
        - --shard-count={{ int .Values.shards }}
        - --leader-elect={{ gt (int .Values.standbys) 0 }}
        - --leader-elect-resource-namespace={{ .Release.Namespace }}
        {{- if eq .Values.mode "images-only" }}
        - --images-only
        {{- else if eq .Values.mode "stages" }}
        - --enable-crds=Stage
        {{- else }}
        - --enable-events={{ .Values.events }}
        {{- end }}
        {{- if eq .Values.profile "realistic" }}
        - --profile=realistic
        {{- if not .Values.watchConfig }}
        - --wait-for-config=false
        {{- end }}
        {{- end }}
        {{- if .Values.nodePort }}
        - --node-ip=$(POD_IP)
        - --node-port={{ int .Values.nodePort }}
        {{- if .Values.auth.clientCA }}
        - --client-ca-file=/etc/kwokfast/client-ca.crt
        {{- else }}
        - --client-ca-file=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
        {{- end }}
        - --authentication-token-webhook
        - --authorization-mode=Webhook
        - --anonymous-auth={{ .Values.auth.anonymous }}
        {{- end }}
        {{- if .Values.staticPods }}
        - --pod-manifest-path=/etc/kwokfast-static-pods
        {{- end }}
        {{- if .Values.defaultStorageClass }}
        - --provision-volumes
        {{- end }}
        {{- range .Values.args }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: KWOKFAST_SHARD_INDEX
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
        {{- if .Values.nodePort }}
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- end }}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          timeoutSeconds: 10
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/kwokfast, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.staticPods }}
        - {name: static-pods, mountPath: /etc/kwokfast-static-pods, readOnly: true}
        {{- end }}
      volumes:
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
      - name: config
        configMap: {name: {{ .Release.Name | quote }}}
      {{- if .Values.staticPods }}
      - name: static-pods
        configMap: {name: {{ printf "%s-static-pods" .Release.Name | quote }}}
      {{- end }}
{{- end }}
{{- end }}
