# Install this chart into Argo CD's namespace. docs/adopting.md goes through the modes in order.

# shadow: one read-only pod that reports where Tiphys disagrees with the stock controller.
# canary: serves only the clusters handed over with `tiphys adopt`.
# sole:   serves every cluster, from the moment that no stock controller pod is left.
# addon:  no pods. The rights, alerts and dashboard for Argo CD's own controller once it runs Tiphys' image.
mode: shadow

image:
  # Required, except for an addon. No image is published: build one from deploy/Dockerfile.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:2c26b46b..., which then decides what is pulled.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# StatefulSet or Deployment. A shadow is always one pod of a Deployment. For an addon, Deployment
# grants the rights of dynamic cluster distribution.
workload: StatefulSet
replicas: 2
# balanced, legacy, round-robin or consistent-hashing.
shardingMethod: balanced

# The keys of argocd-cm and argocd-cmd-params-cm in files/parameters.yaml are read as stock reads
# them. Repeat here whatever you give the stock controller directly.
extraArgs: []
extraEnv: []
extraEnvFrom: []
initContainers: []
extraVolumes: []
extraVolumeMounts: []

argocd:
  # Overrides the version that the repo-server reports.
  version: ""
  # Each key may be absent. The official chart's externalRedis keeps the password in redis-password.
  redisSecret:
    name: argocd-redis
    key: auth
    usernameKey: redis-username
    sentinelUsernameKey: redis-sentinel-username
    sentinelPasswordKey: redis-sentinel-password
  # Sentinels to ask for Redis, each as HOST:PORT, in place of redis.server.
  sentinel:
    addresses: []
    master: master

serviceAccount:
  # An account to use instead of the chart's own, such as argocd-application-controller if
  # RoleBindings or cloud trust policies name that. A shadow then has its rights to write.
  # For an addon it is the controller's account, and empty means argocd-application-controller.
  existing: ""
  # For a cloud identity, such as eks.amazonaws.com/role-arn.
  annotations: {}

rbac:
  # False leaves every Role and binding to you. docs/chart.md lists the rights.
  create: true
  # Rights on the whole hub cluster: all of them, or for a shadow the right to read. They are needed
  # for Applications that deploy to the hub, and for Applications outside Argo CD's namespace.
  clusterWide: true
  # The right to patch Secrets, for clusters marked argocd.argoproj.io/auto-label-cluster-info.
  labelClusterSecrets: false
  # Further rules for Argo CD's namespace.
  extraRules: []

flowSchema:
  # A priority level on the hub for Lease renewals, so that other traffic cannot hold them up. Its
  # objects are cluster-scoped, so it also takes rbac.create and rbac.clusterWide.
  enabled: true

# Lets Tiphys through the NetworkPolicies that guard Redis and the repo-server. Each policy of this
# chart selects only pods that one of yours isolates already, so it takes access from nothing.
networkPolicy:
  enabled: true
  # The podSelector of each Ingress policy in the namespace. Helm looks them up if this is null. Set
  # it where Helm cannot, as in `helm template` and under Argo CD. `tiphys preflight` prints it.
  isolated: null
  redis:
    port: 6379
    sentinelPort: 26379
    podSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [argocd-redis, argocd-redis-ha, argocd-redis-ha-haproxy]
  repoServer:
    port: 8081
    podSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [argocd-repo-server]
  commitServer:
    port: 8086
    podSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [argocd-commit-server]

# These three need the Prometheus operator. The labels are those that your Prometheus selects by.
# Enable one monitor. An addon has none, because whatever scraped stock now scrapes Tiphys.
podMonitor:
  enabled: false
  labels: {}
  # Empty means the release's.
  namespace: ""
  # The `job` of the series. Give it stock's, so that your alerts cover what a canary adopts.
  job: ""
  interval: ""
serviceMonitor:
  enabled: false
  labels: {}
  namespace: ""
  job: ""
  interval: ""
alerts:
  enabled: false
  labels: {}
  namespace: ""

# A ConfigMap for Grafana's sidecar. No labels means grafana_dashboard: "1".
dashboard:
  enabled: false
  labels: {}
  namespace: ""

resources:
  requests:
    cpu: 100m
    memory: 256Mi
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Empty prefers a different node for each replica.
affinity: {}
# One without a labelSelector selects the replicas.
topologySpreadConstraints: []
podSecurityContext: {}
# Merged over a context that meets the restricted Pod Security Standard, with a read-only root.
containerSecurityContext: {}
