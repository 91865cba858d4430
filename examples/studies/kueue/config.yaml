apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
namespace: kueue-system
health: {healthProbeBindAddress: "127.0.0.1:$(PORT_health)"}
metrics: {bindAddress: "0"}
webhook: {host: 127.0.0.1, port: $(PORT_webhook), certDir: "$(CERT_DIR)"}
internalCertManagement: {enable: false}
leaderElection: {leaderElect: false}
integrations: {frameworks: [batch/job]}
featureGates: {VisibilityOnDemand: false}
