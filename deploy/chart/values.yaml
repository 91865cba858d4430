image:
  repository: localhost/kwokfast
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# kubelet: be the whole kubelet. images-only: run beside kwok. stages: play Stages from the cluster.
mode: kubelet
profile: instant  # or realistic
events: true  # kube-burner needs them. They are most of a pod's writes
# Lets pods wait for ConfigMaps and Secrets. kwokfast asks only for their metadata, but RBAC cannot
# grant less than reading them whole.
watchConfig: false
# Gives every new claim that names no class a volume with no storage behind it, a real pod's too.
defaultStorageClass: false
shards: 1
standbys: 0  # for each shard
nodePort: 0  # such as 10247, to serve usage and logs
# How that port knows its callers.
auth:
  anonymous: false  # with true, whoever can reach the pod may read usage and the built-in logs
  clientCA: ""  # PEM; by default the cluster's own CA, which on most signs the API server's certificate

args: []
catalog: {}  # an ImageCatalog's fields, such as `images` and `nodeGroups`
stages: []  # whole Stage documents
staticPods: []  # whole Pod manifests, which every fake node then runs
extraRules: []  # RBAC rules, for what `args` and `stages` add

flowSchema:
  enabled: true
  priorityLevel: node-high
serviceMonitor:
  enabled: false
  labels: {}

# No CPU limit: throttling would make leases late.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 2Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions:
        - {key: type, operator: NotIn, values: [kwok]}
        - {key: kwokfast.io/scale-group, operator: DoesNotExist}
        - {key: kwok.x-k8s.io/node, operator: DoesNotExist}
