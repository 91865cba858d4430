# Volcano's controller-manager would open these. Here their status does, so that need not run.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec: {weight: 1}
status: {state: Open}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: product}
spec: {weight: 1}
status: {state: Open}
