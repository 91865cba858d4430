---
# Source: kwokfast/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "kwokfast"
  namespace: "kwokfast"
  labels:
    app.kubernetes.io/name: kwokfast
    app.kubernetes.io/instance: "kwokfast"
---
# Source: kwokfast/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "kwokfast"
  namespace: "kwokfast"
  labels:
    app.kubernetes.io/name: kwokfast
    app.kubernetes.io/instance: "kwokfast"
data:
  config.yaml: |
    apiVersion: kwokfast.io/v1alpha1
    kind: ImageCatalog

---
# Source: kwokfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kwokfast-kwokfast"
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch, update]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
---
# Source: kwokfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "kwokfast-kwokfast"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kwokfast-kwokfast"}
subjects:
- kind: ServiceAccount
  name: "kwokfast"
  namespace: "kwokfast"
---
# Source: kwokfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "kwokfast-kwokfast"
  namespace: "kube-node-lease"
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}
---
# Source: kwokfast/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "kwokfast-kwokfast"
  namespace: "kube-node-lease"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kwokfast-kwokfast"}
subjects:
- kind: ServiceAccount
  name: "kwokfast"
  namespace: "kwokfast"

---
# Source: kwokfast/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: "kwokfast"
  namespace: "kwokfast"
  labels:
    app.kubernetes.io/name: kwokfast
    app.kubernetes.io/instance: "kwokfast"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kwokfast
    app.kubernetes.io/instance: "kwokfast"
  ports:
  - {name: http, port: 8080, targetPort: http}

---
# Source: kwokfast/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: "kwokfast"
  namespace: "kwokfast"
  labels:
    app.kubernetes.io/name: kwokfast
    app.kubernetes.io/instance: "kwokfast"
spec:
  serviceName: "kwokfast"
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: kwokfast
      app.kubernetes.io/instance: "kwokfast"
      kwokfast.io/copy: "0"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kwokfast
        app.kubernetes.io/instance: "kwokfast"
        kwokfast.io/copy: "0"
      annotations:
        kwokfast.io/config-checksum: "619843f5b3bcf488fd42c80894ff2d285666af3564355a52d271cfffa0c0086e"
    spec:
      serviceAccountName: "kwokfast"
      # A Service named kwokfast would otherwise set variables that look like our flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: type
                operator: NotIn
                values:
                - kwok
              - key: kwokfast.io/scale-group
                operator: DoesNotExist
              - key: kwok.x-k8s.io/node
                operator: DoesNotExist
      containers:
      - name: kwokfast
        image: "localhost/kwokfast:0.1.0"
        imagePullPolicy: "IfNotPresent"
        args:
        - --config=/etc/kwokfast/config.yaml
        - --server-address=:8080
        - --log-format=json
        - --shard-count=1
        - --leader-elect=false
        - --leader-elect-resource-namespace=kwokfast
        - --enable-events=true
        env:
        - name: KWOKFAST_SHARD_INDEX
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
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
          limits:
            memory: 2Gi
          requests:
            cpu: 500m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/kwokfast, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
      - name: config
        configMap: {name: "kwokfast"}

---
# Source: kwokfast/templates/flowschema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: "kwokfast-kwokfast"
spec:
  matchingPrecedence: 400
  priorityLevelConfiguration:
    name: "node-high"
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: "kwokfast"
        namespace: "kwokfast"
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
