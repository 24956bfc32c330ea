# docs/kubernetes.md is the guide. An image and a routes file are required.

image:
  # No image is published: build tools/deploy/Dockerfile, and push it to your registry.
  repository: ""
  # By default, the chart's appVersion. A digest, sha256:..., may stand here too.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The routes file (docs/routes.md), as YAML here or as text from --set-file config=routes.yaml.
# config:
#   connection-string-file: /etc/tripgate/secrets/orders-broker/connection-string
#   source: orders
#   handler: http://127.0.0.1:8080/orders

# Names of existing Secrets. Each key becomes the file /etc/tripgate/secrets/NAME/KEY.
secrets: []

# Your service's container, to run in the same pod. Without it, tripgate runs by itself.
app: {}

# Not used with keda. null leaves the count to an autoscaler of your own.
replicas: 2

# The routes' --max-buffer follows from the memory limit, and the workers from the CPU limit.
resources:
  requests: {cpu: 100m}
  limits: {cpu: "1", memory: 512Mi}

# By default, the longest stop-timeout and 15 s more, and a further 15 s for an app.
# terminationGracePeriodSeconds: 60

serviceAccount:
  create: true
  # By default, the name of the other objects.
  name: ""
  annotations: {}

# Microsoft Entra Workload ID, which is on if there is a clientId.
workloadIdentity:
  clientId: ""
  # By default, the cluster's tenant.
  tenantId: ""

# Where /metrics and the probes are served. On an IPv6 cluster the host is "::".
metrics:
  host: 0.0.0.0
  port: 9464

# Both pass while the circuit is open. null removes a probe.
livenessProbe:
  httpGet: {path: /healthz, port: tripgate}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: tripgate}
  timeoutSeconds: 5

# These two need the Prometheus operator. The labels are those by which your Prometheus selects.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}

# Needs KEDA 2.13 or later, and podMonitor.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 10
  # pollingInterval and cooldownPeriod are passed on to KEDA, if given.
  # KEDA triggers that count waiting messages. Their counts are added up.
  backlog: []
  backlogPerReplica: 1000
  # The KEDA trigger for the Prometheus that scrapes the pods: metadata, and any authenticationRef.
  prometheus:
    metadata:
      serverAddress: ""
  # The HorizontalPodAutoscaler's. A backlog must last for two minutes before pods are added, which
  # gives a circuit time to open even if the calls fail by the default --handler-timeout.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 120

# The default seccomp profile denies io_uring, so tripgate uses epoll.
podSecurityContext:
  seccompProfile: {type: RuntimeDefault}
# Of tripgate's container.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Added to tripgate's container.
env: []
envFrom: []
volumeMounts: []

# Added to the pod.
volumes: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""

# The name of every object. By default, the release's name and "-tripgate", or the chart's alias.
fullnameOverride: ""
