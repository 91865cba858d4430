# Each case is one pod. Its fields are laid over those in cases.py, and `app` over its one container.
# It is deleted `until` seconds after its creation. `steps` happen at their seconds, `objects` are there
# from the start, and `after` is the gap to the case before, which keeps slow pulls apart.
# `slack` widens the tolerance by the seconds that a kubelet's own draws can move the case.
# `but` matches the differences that docs/internals/accuracy.md lists for it. `needs` names a case that it builds on.

# Starting
plain: {}
two-containers: {containers: [{name: b}, {name: a}]}
host-network: {hostNetwork: true}
guaranteed: {app: {resources: {limits: {cpu: 10m, memory: 32Mi}}}}
burstable: {app: {resources: {requests: {cpu: 10m}}}}
run-as-user: {securityContext: {runAsUser: 1000, runAsGroup: 2000, supplementalGroups: [3000]}}
readiness-gate:
  readinessGates: [{conditionType: example.com/open}]
  until: 16
  steps: [{at: 8, status: {conditions: [{type: example.com/open, status: "True"}]}}]
debug-container:
  until: 16
  steps: [{at: 7, ephemeralcontainers: {ephemeralContainers: [{name: debug, image: "r.example/app:1", imagePullPolicy: IfNotPresent}]}}]

# Init containers and sidecars
one-init: {initContainers: [{name: first, command: [sleep, "5"]}], until: 16}
two-inits: {initContainers: [{name: first, command: [sleep, "5"]}, {name: second, command: [sleep, "5"]}], until: 22}
quick-inits: {initContainers: [{name: a, command: ["true"]}, {name: b, command: ["true"]}, {name: c, command: ["true"]}], until: 14}
init-fails-for-good: {restartPolicy: Never, initContainers: [{name: first, command: [sh, -c, sleep 4; exit 3]}, {name: second, command: ["true"]}], until: 14}
init-crashes: {initContainers: [{name: first, command: [sh, -c, sleep 5; exit 1]}], until: 19}
sidecar: {initContainers: [{name: side, restartPolicy: Always}]}
sidecar-of-a-job: {restartPolicy: Never, initContainers: [{name: side, restartPolicy: Always}], app: {command: [sleep, "5"]}, until: 18}
sidecar-starts-slowly:
  initContainers: [{name: side, restartPolicy: Always, startupProbe: {exec: {command: ["true"]}, initialDelaySeconds: 5, periodSeconds: 1}}]
  until: 16

# Exits and restarts
succeeds: {restartPolicy: Never, app: {command: [sleep, "5"]}, until: 15}
fails: {restartPolicy: Never, app: {command: [sh, -c, sleep 5; exit 7]}, until: 15}
succeeds-at-once: {restartPolicy: Never, app: {command: ["true"]}}
on-failure-succeeds: {restartPolicy: OnFailure, app: {command: [sleep, "5"]}, until: 15}
on-failure-restarts: {restartPolicy: OnFailure, app: {command: [sh, -c, sleep 5; exit 1]}, until: 19}
always-restarts: {app: {command: [sleep, "5"]}, until: 19}
crash-loop: {app: {command: ["false"]}, until: 26, slack: 3}
crash-loop-of-a-slow-one: {app: {command: [sh, -c, sleep 6; exit 2]}, until: 44, slack: 3}
one-of-two-exits: {restartPolicy: Never, containers: [{name: a, command: [sleep, "5"]}, {name: b}], until: 14}
restart-rule:
  restartPolicy: Never
  app: {command: [sh, -c, sleep 5; exit 42], restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]}
  until: 19
own-restart-policy: {app: {command: [sh, -c, sleep 5; exit 1], restartPolicy: Never}, until: 15}
termination-message: {restartPolicy: Never, app: {command: [sh, -c, echo bye > /dev/termination-log; exit 1]}}
message-from-the-log: {restartPolicy: Never, app: {command: [sh, -c, echo oops; exit 1], terminationMessagePolicy: FallbackToLogsOnError}}
variables: {restartPolicy: Never, app: {command: [sh, -c, sleep $(WAIT); exit $CODE], env: [{name: WAIT, value: "5"}, {name: CODE, value: "9"}]}, until: 15}
deadline: {activeDeadlineSeconds: 6, until: 20}
new-image:
  until: 18
  steps: [{at: 8, patch: {spec: {containers: [{name: app, image: "r.example/other:1"}]}}}]

# Probes
readiness-delay: {app: {readinessProbe: {exec: {command: ["true"]}, initialDelaySeconds: 6, periodSeconds: 1}}, until: 15}
readiness-at-once: {app: {readinessProbe: {exec: {command: ["true"]}}}}
readiness-threshold: {app: {readinessProbe: {exec: {command: ["true"]}, successThreshold: 5, periodSeconds: 2}}, until: 16}
readiness-fails: {app: {readinessProbe: {exec: {command: ["false"]}, periodSeconds: 3}}}
readiness-times-out: {app: {readinessProbe: {exec: {command: [sleep, "3"]}, periodSeconds: 4}}}
readiness-by-tcp: {app: {command: [sh, -c, "trap 'exit 0' TERM; httpd -p 80; sleep 1000 & wait"], readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 5, periodSeconds: 2}}, until: 14}
liveness-passes: {app: {livenessProbe: {exec: {command: ["true"]}, periodSeconds: 2}}}
liveness-fails: {app: {livenessProbe: {exec: {command: ["false"]}, periodSeconds: 2}}, until: 24}
liveness-fails-for-good: {restartPolicy: Never, app: {livenessProbe: {exec: {command: ["false"]}, periodSeconds: 2}}, until: 16}
liveness-grace: {restartPolicy: Never, app: {command: [sleep, "1000"], livenessProbe: {exec: {command: ["false"]}, periodSeconds: 2, terminationGracePeriodSeconds: 3}}, until: 20}
startup-passes: {app: {startupProbe: {exec: {command: ["true"]}, initialDelaySeconds: 5, periodSeconds: 2}, readinessProbe: {exec: {command: ["true"]}}}, until: 15}
startup-fails: {app: {startupProbe: {exec: {command: ["false"]}, periodSeconds: 2}}, until: 24}

# Hooks
post-start-sleeps: {app: {lifecycle: {postStart: {sleep: {seconds: 5}}}}, until: 14}
post-start-holds-the-next: {containers: [{name: a, lifecycle: {postStart: {exec: {command: [sleep, "5"]}}}}, {name: b}], until: 14}
post-start-fails: {restartPolicy: Never, app: {lifecycle: {postStart: {exec: {command: ["false"]}}}}}
pre-stop-sleeps: {terminationGracePeriodSeconds: 20, app: {lifecycle: {preStop: {sleep: {seconds: 6}}}}}
pre-stop-outlasts-the-grace: {app: {lifecycle: {preStop: {exec: {command: [sleep, "30"]}}}}}
pre-stop-fails: {app: {lifecycle: {preStop: {exec: {command: ["false"]}}}}}

# Deletion
ignores-sigterm: {terminationGracePeriodSeconds: 8, app: {command: [sleep, "1000"]}}
shared-processes: {terminationGracePeriodSeconds: 20, shareProcessNamespace: true, app: {command: [sleep, "1000"]}}
grace-cut-short: {terminationGracePeriodSeconds: 12, app: {command: [sleep, "1000"]}, grace: 5}
deleted-by-force: {grace: 0, but: Killing}
finalizer: {metadata: {finalizers: [example.com/hold]}, steps: [{at: 20, patch: {metadata: {finalizers: null}}}]}
deleted-during-its-init: {initContainers: [{name: first, command: [sleep, "1000"]}, {name: second, command: ["true"]}], until: 8}
sidecar-stops-last:
  terminationGracePeriodSeconds: 20
  initContainers: [{name: side, restartPolicy: Always}]
  app: {lifecycle: {preStop: {sleep: {seconds: 5}}}}

# Volumes and the environment
empty-dir: {volumes: [{name: v, emptyDir: {}}], app: {volumeMounts: [{name: v, mountPath: /data}, {name: v, mountPath: /read, readOnly: true}]}}
config-is-there:
  objects: [{kind: ConfigMap, metadata: {name: there}, data: {key: value}}]
  volumes: [{name: v, configMap: {name: there}}]
  app: {volumeMounts: [{name: v, mountPath: /etc/app}], env: [{name: A, valueFrom: {configMapKeyRef: {name: there, key: key}}}]}
volume-of-a-missing-config-map: {volumes: [{name: v, configMap: {name: absent}}], app: {volumeMounts: [{name: v, mountPath: /etc/app}]}}
volume-of-a-missing-secret: {volumes: [{name: v, secret: {secretName: absent}}], app: {volumeMounts: [{name: v, mountPath: /etc/app}]}}
volume-that-nothing-mounts: {volumes: [{name: v, configMap: {name: absent}}]}
config-map-comes-late:
  volumes: [{name: v, configMap: {name: late}}]
  app: {volumeMounts: [{name: v, mountPath: /etc/app}]}
  steps: [{at: 6, create: {kind: ConfigMap, metadata: {name: late}}}]
  until: 16
optional-config: {volumes: [{name: v, configMap: {name: absent, optional: true}}], app: {volumeMounts: [{name: v, mountPath: /etc/app}], envFrom: [{secretRef: {name: absent, optional: true}}]}}
variable-of-a-missing-secret: {app: {envFrom: [{secretRef: {name: absent}}]}}
variable-of-a-missing-key: {app: {env: [{name: A, valueFrom: {configMapKeyRef: {name: there, key: other}}}]}, needs: config-is-there}
volume-of-a-missing-key: {volumes: [{name: v, configMap: {name: there, items: [{key: other, path: file}]}}], app: {volumeMounts: [{name: v, mountPath: /etc/app}]}, needs: config-is-there}
sub-path: {volumes: [{name: v, emptyDir: {}}], app: {env: [{name: A, value: part}], volumeMounts: [{name: v, mountPath: /data, subPathExpr: $(A)}]}}
sub-path-leaves-the-volume: {volumes: [{name: v, emptyDir: {}}], app: {env: [{name: A, value: ..}], volumeMounts: [{name: v, mountPath: /data, subPathExpr: $(A)}]}}
sub-path-is-absolute: {volumes: [{name: v, emptyDir: {}}], app: {env: [{name: A, value: /tmp}], volumeMounts: [{name: v, mountPath: /data, subPathExpr: $(A)}]}}
sub-path-of-no-variable: {volumes: [{name: v, emptyDir: {}}], app: {volumeMounts: [{name: v, mountPath: /data, subPathExpr: $(A)}]}}

# Admission
too-much-cpu: {app: {resources: {requests: {cpu: "1000"}}}, until: 6, after: 8}
too-much-memory: {app: {resources: {requests: {memory: 100Ti}}}, until: 6}
no-such-device: {app: {resources: {limits: {example.com/device: 1}}}, until: 6}
other-labels: {nodeSelector: {pool: other}, until: 6}
other-system: {os: {name: windows}, until: 6}
takes-a-host-port: {app: {ports: [{containerPort: 80, hostPort: 8080}]}}
host-port-is-taken: {app: {ports: [{containerPort: 80, hostPort: 8080}]}, until: 6, needs: takes-a-host-port}

# Static pods
static: {static: true, until: 16, but: "Killing|'(deleting|gone)': True|ContainersNotReady"}

# Images
invalid-image-name: {app: {image: "Not Valid"}}
never-pulls: {app: {image: "r.example/unseen:1", imagePullPolicy: Never}}
always-pulls: {app: {imagePullPolicy: Always}}
image-is-not-found: {app: {image: "r.example/absent:1"}, until: 22, slack: 3}
short-name: {app: {image: short}, after: 18}
slow-pull: {app: {image: "r.example/large:1"}, until: 14, after: 3}
waits-for-the-same-pull: {needs: slow-pull, app: {image: "r.example/large:1"}, until: 14}
pull-of-a-later-container: {initContainers: [{name: first, command: ["true"]}], app: {image: "r.example/second:1"}, until: 16, after: 8}
image-changes-to-a-slow-one:
  until: 26
  after: 8
  steps: [{at: 6, patch: {spec: {containers: [{name: app, image: "r.example/third:1"}]}}}]
image-changes-to-an-absent-one:
  until: 30
  after: 12
  slack: 3
  steps: [{at: 6, patch: {spec: {containers: [{name: app, image: "r.example/absent:1"}]}}}]
deleted-during-its-pull: {app: {image: "r.example/huge:1"}, until: 5, after: 26}
