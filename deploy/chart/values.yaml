# Install this chart into Argo CD's namespace. docs/adopting.md goes through the modes in order.

# shadow: one read-only pod that reports where Tiphys disagrees with the stock controller.
# canary: serves only the clusters handed over with `tiphys adopt`.
# sole:   serves every cluster, from the moment that no stock controller pod is left.
mode: shadow

image:
  # Required. No image is published: build one from deploy/Dockerfile.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# StatefulSet or Deployment. A shadow is always one pod of a Deployment.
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
  # Needed only if the pods of Argo CD do not tell it.
  version: ""
  redisSecret:
    name: argocd-redis
    key: auth

serviceAccount:
  # An account to use instead of the chart's own, such as argocd-application-controller if
  # RoleBindings or cloud trust policies name that. A shadow then has its rights to write.
  existing: ""
  # For a cloud identity, such as eks.amazonaws.com/role-arn.
  annotations: {}

rbac:
  # Rights on the whole hub cluster: all of them, or for a shadow the right to read. They are needed
  # for Applications that deploy to the hub, and for Applications outside Argo CD's namespace.
  clusterWide: true
  # The right to patch Secrets, for clusters marked argocd.argoproj.io/auto-label-cluster-info.
  labelClusterSecrets: false
  # Further rules for Argo CD's namespace.
  extraRules: []

networkPolicy:
  # Required. Set it to true if Argo CD has NetworkPolicies, as its manifests do: they admit only
  # known pods to Redis and the repo-server. Set it to false if it has none, because a first policy
  # would shut the other components out. `kubectl get networkpolicy` tells.
  enabled: null
  redis:
    port: 6379
    podSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [argocd-redis, argocd-redis-ha-haproxy]
  repoServer:
    port: 8081
    podSelector:
      matchExpressions:
        - key: app.kubernetes.io/name
          operator: In
          values: [argocd-repo-server]

# Both need the Prometheus operator. The labels are those that your Prometheus selects by.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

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
