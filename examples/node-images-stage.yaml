# Makes nodes Ready, and refreshes status.images with each heartbeat, as a kubelet does.
#
#   kwokfast --config examples/node-images-stage.yaml --sync-node-images=false
#
# With --sync-node-images left on, lists also follow pods between heartbeats.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-report
spec:
  resourceRef:
    apiGroup: v1
    kind: Node
  selector: {}
  delay:
    # At once for a new node; then every 20 s, or as the node's annotation says.
    durationFrom:
      jq:
        expression: >-
          if .status.conditions then .metadata.annotations["example.com/heartbeat"] // "20s"
          else "0s" end
  next:
    statusTemplate: |
      {{ $now := Now }}
      conditions:
      {{ range NodeConditions }}
      - type: {{ .type | Quote }}
        status: {{ .status | Quote }}
        reason: {{ .reason | Quote }}
        lastHeartbeatTime: {{ $now | Quote }}
      {{ end }}
      images:
      {{ with NodeImages .status.images }}
      {{ YAML . 1 }}
      {{ end }}
