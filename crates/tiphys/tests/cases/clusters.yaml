# Destination clusters: namespaced mode, filters, limited rights, and kinds that come and go.

anchors:
  filtered: &filtered
    settings:
      resource.respectRBAC: strict
      resource.inclusions: [{apiGroups: ["", "example.*"], kinds: ["*"], clusters: ["https://127.*"]}]
      resource.exclusions: [{apiGroups: [""], kinds: [Secret]}, {kinds: [Widget], clusters: ["https://other.invalid"]}]
  rights: &rights
    Role/deployer: {rules: [{apiGroups: [""], resources: [configmaps], verbs: ["*"]}]}
    RoleBinding/deployer:
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deployer}
      subjects: [{kind: ServiceAccount, name: deployer}]
  crd: &crd
    spec:
      group: $NAME.example.com
      scope: Namespaced
      names: {kind: Thing, plural: things}
      versions:
        - {name: v1, served: true, storage: true, schema: &schema {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}

a-cluster-by-name:
  kept: {cluster.cacheInfo.apisCount: The API count of a cluster in namespaced mode}
  cluster: {namespaces: $NAME}
  steps:
    - git: {ConfigMap/a: {}}
      app: {spec: {destination: {server: null, name: $NAME}}}
      sync: {}
      until: {app.status.sync.status: Synced, cluster.connectionState.status: Successful, cluster.cacheInfo.resourcesCount: 1}

namespaced-mode-refuses-what-lies-outside:
  cluster: {namespaces: $NAME}
  steps:
    - git: {ConfigMap/a: {}, ConfigMap/$NAME-other/b: {}}
      until: {"app.status.conditions[0].message": "*is not managed"}
    - git: {ConfigMap/$NAME-other/b: null, Gadget/$NAME: {}}
      until: {"app.status.conditions[0].message": "*in namespaced mode"}

namespaces-and-cluster-resources-are-added:
  cluster: {namespaces: $NAME}
  steps:
    - apply: {Namespace/$NAME-other: {}}
      git: {ConfigMap/a: {}}
    - patch: {Secret/$NAME: {stringData: {namespaces: "$NAME, $NAME-other", clusterResources: "true"}}}
    - git: {ConfigMap/$NAME-other/b: {}, Gadget/$NAME: {}}
      sync: {}
      until: {app.status.sync.status: Synced, app.operation: null}

a-project-scoped-cluster:
  cluster: {namespaces: $NAME, project: $NAME}
  steps:
    - project: {destinations: [], permitOnlyProjectScopedClusters: true}
      git: {ConfigMap/a: {}}
      until: {app.status.sync.status: OutOfSync}
    - app: {spec: {destination: {namespace: other}}}
      until: {"app.status.conditions[0].type": InvalidSpecError}

a-cluster-is-removed:
  cluster: {namespaces: $NAME}
  steps:
    - git: {ConfigMap/a: {}}
      sync: {}
    - delete: [Secret/$NAME]
    - refresh: normal
      until: {"app.status.conditions[0].type": InvalidSpecError, "objects[ConfigMap/a]": "*"}

inclusions-and-exclusions:
  <<: *filtered
  cluster: {namespaces: $NAME}
  steps:
    - git: {ConfigMap/a: {}, Widget/included: {}, Secret/excluded: {}, Deployment/not-included: {}}
      sync: {}
    - apply: {Secret/unseen: {owners: [ConfigMap/a]}, Widget/seen: {owners: [ConfigMap/a]}}
      until: {"tree.nodes[Widget/seen]": "*", "tree.nodes[Secret/unseen]": null}

respect-rbac-strict:
  <<: *filtered
  cluster: {namespaces: $NAME, account: deployer}
  steps:
    - apply: *rights
      git: {ConfigMap/a: {}}
      sync: {}
      until: {app.status.sync.status: Synced, app.operation: null}
    - git: {Widget/forbidden: {}}

respect-rbac-normal:
  settings: {resource.respectRBAC: normal, cluster.inClusterEnabled: "false"}
  cluster: {namespaces: $NAME, account: deployer}
  steps:
    - apply: *rights
      git: {ConfigMap/a: {}}
      sync: {}
      until: {app.status.sync.status: Synced, app.operation: null}
    - app: {spec: {destination: {server: "https://kubernetes.default.svc"}}}
      until: {"app.status.conditions[0].type": InvalidSpecError}

an-unreachable-cluster:
  cluster: {namespaces: $NAME}
  kept:
    app.status.conditions: The text of a connection error
    app.status.health: &unreadable The cluster, or a kind that the Application uses, cannot be read
    events[Updated health status]: *unreadable
  steps:
    - event: cut-cluster
      git: {ConfigMap/a: {}}
      until: {app.status.sync.status: Unknown}

an-unknown-kind:
  steps:
    - git: {ConfigMap/a: {}, Unknown/thing: {apiVersion: absent.example.com/v1}}

a-crd-comes-and-goes:
  steps:
    - git: {Thing/t: {apiVersion: $NAME.example.com/v1, size: 1}}
    - apply: {CustomResourceDefinition/things.$NAME.example.com: *crd}
      quiet: 5
    - sync: {}
      until: {app.status.sync.status: Synced, app.operation: null}
    - patch: {Thing/t: {size: 2}}
      until: {app.status.sync.status: OutOfSync}
    - delete: [CustomResourceDefinition/things.$NAME.example.com]
      until: {app.status.health.status: Missing}

a-target-in-another-version:
  crds:
    - apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: twins.example.com}
      spec:
        group: example.com
        scope: Namespaced
        names: {kind: Twin, plural: twins}
        versions:
          - {name: v1, served: true, storage: true, schema: *schema}
          - {name: v1beta1, served: true, storage: false, schema: *schema}
  steps:
    - git: {Twin/t: {apiVersion: example.com/v1beta1}}
      sync: {}
    - git: {Twin/t: null}

a-managed-crd:
  steps:
    - git: {CustomResourceDefinition/things.$NAME.example.com: {spec: {group: $NAME.example.com, scope: Cluster, names: {kind: Other, plural: things}, versions: [{name: v1, served: true, storage: true, schema: *schema}]}}}
      sync: {}
    - refresh: normal
      until: {app.status.health.status: Healthy}
    - git: {CustomResourceDefinition/things.$NAME.example.com: null}
