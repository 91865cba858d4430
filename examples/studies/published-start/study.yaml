# One vLLM start of 966 s on AKS, from github.com/kaito-project/kaito/issues/2325.
# docs/internals/accuracy.md says which of these values that report states, and which are guesses.
apiVersion: kwokfast.io/v1alpha1
kind: Study
title: One vLLM pod on an A100 node that has yet to be provisioned
nodes:
- name: a100
  max: 1
  gpus: 1
  boot: 284s
  setup: [{podSelector: app=device-plugin, resources: [nvidia.com/gpu]}]
stores:
- {name: hub, connectionBandwidth: 112M}
settings:
  profile: realistic
  image-catalog: [catalog.yaml]
workloads:
- {name: plugin, manifest: plugin.yaml}
- {name: vllm, pods: 1, gpus: 1, image: "registry.example/kaito-base:0.5.0"}
repeats: 1
expect:
- 0.97 * 966s < baseline.vllm.lastReady < 1.03 * 966s
