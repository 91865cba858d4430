# Stands in for the kwok.yaml of a kwok release: it has objects of the same kinds and names. As there,
# Stages run the nodes and pods that they select. Unlike there, the built-in kubelet runs all others.
# The CRDs have no schema, because kwokfast checks each object itself and logs what it refuses.
apiVersion: v1
kind: ConfigMap
metadata: {name: kwok, namespace: kube-system, labels: {app: kwok-controller}}
data:
  kwok.yaml: |
    apiVersion: config.kwok.x-k8s.io/v1alpha1
    kind: KwokConfiguration
    options:
      manageNodesWithAnnotationSelector: kwok.x-k8s.io/node=fake
      nodePort: 10247
      nodeLeaseDurationSeconds: 40
      enableCRDs: [Stage, Metric, ResourceUsage, ClusterResourceUsage]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
spec:
  # Two processes would share the nodes out between them for a moment.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: kwok-controller}
  template:
    metadata:
      labels: {app: kwok-controller}
    spec:
      serviceAccountName: kwok-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: type, operator: NotIn, values: [kwok]}
      containers:
      - name: kwok-controller
        image: localhost/kwokfast:0.1.0
        args: [--config=/root/.kwok/kwok.yaml, --node-ip=$(POD_IP), --stage-scope=selected]
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        # The port serves only callers that it knows. As variables, these outlast a patch of `args`.
        - {name: KWOKFAST_ANONYMOUS_AUTH, value: "false"}
        - {name: KWOKFAST_AUTHENTICATION_TOKEN_WEBHOOK, value: "true"}
        - {name: KWOKFAST_CLIENT_CA_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
        readinessProbe:
          httpGet: {path: /readyz, port: 10247}
          periodSeconds: 2
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /healthz, port: 10247}
          timeoutSeconds: 10
          failureThreshold: 6
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: kwok-config, mountPath: /root/.kwok/kwok.yaml, subPath: kwok.yaml, readOnly: true}
      volumes:
      - {name: kwok-config, configMap: {name: kwok}}
---
apiVersion: v1
kind: Service
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
spec:
  selector: {app: kwok-controller}
  ports: [{name: http, port: 10247}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kwok-controller, namespace: kube-system, labels: {app: kwok-controller}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch, update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}
- {apiGroups: [kwok.x-k8s.io], resources: ["*"], verbs: [list, watch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kwok-controller}
subjects: [{kind: ServiceAccount, name: kwok-controller, namespace: kube-system}]
---
# One client stands for many kubelets, so the server must not hold it to one client's share.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: kwok-controller, labels: {app: kwok-controller}}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: exempt}
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {name: kwok-controller, namespace: kube-system}}]
    resourceRules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: attaches.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Namespaced
  names: {kind: Attach, plural: attaches}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterattaches.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: ClusterAttach, plural: clusterattaches}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: execs.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Namespaced
  names: {kind: Exec, plural: execs}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterexecs.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: ClusterExec, plural: clusterexecs}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: logs.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Namespaced
  names: {kind: Logs, plural: logs}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterlogs.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: ClusterLogs, plural: clusterlogs}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: portforwards.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Namespaced
  names: {kind: PortForward, plural: portforwards}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterportforwards.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: ClusterPortForward, plural: clusterportforwards}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: resourceusages.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Namespaced
  names: {kind: ResourceUsage, plural: resourceusages}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusterresourceusages.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: ClusterResourceUsage, plural: clusterresourceusages}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: metrics.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: Metric, plural: metrics}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stages.kwok.x-k8s.io, labels: {app: kwok-controller}}
spec:
  group: kwok.x-k8s.io
  scope: Cluster
  names: {kind: Stage, plural: stages}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
