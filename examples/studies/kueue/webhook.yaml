apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: jobs-for-kueue}
webhooks:
- name: jobs.kueue.example
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig:
    service: {namespace: kueue-system, name: kueue-webhook-service, path: /mutate-batch-v1-job}
  rules: [{apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}]
