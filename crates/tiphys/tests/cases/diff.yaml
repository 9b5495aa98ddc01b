# Whether an object is in sync: normal forms, merging, ignore rules, the three modes, and Secrets.

anchors:
  synced: &synced {app.status.sync.status: Synced, app.operation: null}
  drifted: &drifted {app.status.sync.status: OutOfSync, app.operation: null}
  failed: &failed {app.status.sync.status: Unknown, "app.status.conditions[0].type": ComparisonError}
  main: &main {name: main, image: "example.com/app:1"}
  server-side-apply: &server-side-apply {spec: {syncPolicy: {syncOptions: [ServerSideApply=true]}}}
  server-side-diff: &server-side-diff
    argo: {compare-options: ServerSideDiff=true}
    spec: {syncPolicy: {syncOptions: [ServerSideApply=true]}}
  customized: &customized
    settings:
      resource.compareoptions: "{ignoreAggregatedRoles: true, ignoreResourceStatusField: crd}"
      resource.sensitive.mask.annotations: example.com/token
      resource.customizations: |
        ConfigMap:
          ignoreDifferences: "jsonPointers: [/data/old-style]"
      resource.customizations.ignoreDifferences.all: "jqPathExpressions: ['.metadata.labels.noisy']"
      resource.customizations.ignoreDifferences.apps_Deployment: "managedFieldsManagers: [sandbox]"
      resource.customizations.ignoreDifferences.Service: "managedFieldsManagers: [sandbox]"
      resource.customizations.knownTypeFields.example.com_Widget: |
        - {field: spec.parts.size, type: core/Quantity}
        - {field: spec.every, type: meta/v1/Duration}
        - {field: spec.container, type: core/v1/Container}
  with-schema: &with-schema
    crds:
      - apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: routers.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {kind: Router, plural: routers}
          versions:
            - name: v1
              served: true
              storage: true
              schema:
                openAPIV3Schema:
                  type: object
                  properties:
                    spec:
                      type: object
                      properties:
                        mode: {type: string, default: auto}
                        steps:
                          type: array
                          items: {type: object, properties: {run: {type: string}, retries: {type: integer, default: 3}}}
                        routes:
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys: [path]
                          items: {type: object, required: [path], properties: {path: {type: string}, weight: {type: integer, default: 1}}}

# Normal forms

quantities-in-any-spelling:
  steps:
    - git: {ResourceQuota/q: {spec: {hard: {cpu: 0.5, memory: 1024Mi, pods: 1000, requests.storage: 1.1Gi}}}}
      sync: {}
      until: *synced
    - git: {ResourceQuota/q: {spec: {hard: {cpu: 0.6}}}}
      until: *drifted

zero-values-vanish-and-pointer-zeros-stay:
  steps:
    - git:
        Deployment/web:
          spec:
            replicas: 0
            paused: false
            template: {spec: {hostNetwork: false, tolerations: [], containers: [{<<: *main, env: [{name: A, value: ""}]}]}}
      sync: {}
      until: *synced
    - patch: {Deployment/web: {spec: {replicas: 1}}}
      until: *drifted

nulls-from-a-template:
  steps:
    - files:
        all.yaml: |
          apiVersion: v1
          kind: Service
          metadata: {name: web, creationTimestamp: null, labels: null}
          spec: {selector: null, ports: [{port: 80, nodePort: null, targetPort: null}]}
          status: {loadBalancer: {}}
      sync: {}
      until: *synced

an-unknown-field-never-syncs:
  steps:
    - git: {ResourceQuota/q: {spec: {hard: {cpu: 0.5}, typo: 1}}}
      sync: {}
      until: *drifted

a-miscased-field-is-no-drift:
  steps:
    - git: {Service/web: {spec: {sessionaffinity: ClientIP}}}
      sync: {}
      until: *synced

a-value-of-the-wrong-type:
  steps:
    - apply: {ConfigMap/a: {data: {port: "80"}}}
      git: {ConfigMap/a: {data: {port: 80}}}
      until: *drifted

roles-without-rules:
  steps:
    - git: {Role/empty: {rules: []}}
      sync: {}
      until: *synced

endpoints-in-another-order:
  steps:
    - git: {Endpoints/e: {subsets: [{addresses: [{ip: 192.0.2.9}, {ip: 192.0.2.10}], ports: [{port: 80}]}]}}
      sync: {}
      until: *synced

# Merging and defaults

only-what-left-git-is-removed:
  steps:
    - git: {ConfigMap/a: {data: {kept: a, removed: b}}}
      sync: {}
    - patch: {ConfigMap/a: {data: {added: c}}}
      refresh: normal
      until: *synced
    - git: {ConfigMap/a: {data: {removed: null}}}
      until: *drifted
    - sync: {}
      until: {"objects[ConfigMap/a].data.removed": null, "objects[ConfigMap/a].data.added": c, <<: *synced}

an-adopted-object-has-no-last-applied:
  steps:
    - apply: {Service/web: {labels: {extra: a}, argo: {tracking-id: "$NAME:/Service:$NAME/web"}}}
      git: {Service/web: {}}
      until: *synced

an-unreadable-last-applied:
  steps:
    - apply:
        ConfigMap/a:
          annotations: {kubectl.kubernetes.io/last-applied-configuration: "{"}
          argo: {tracking-id: "$NAME:/ConfigMap:$NAME/a"}
          data: {a: b, extra: c}
      git: {ConfigMap/a: {data: {a: b}}}
      until: *synced

an-injected-container-is-no-drift:
  steps:
    - git: {Deployment/web: {}}
      sync: {}
    - patch: {Deployment/web: {spec: {template: {spec: {containers: [{name: proxy, image: proxy}, *main]}}}}}
      refresh: normal
      until: *synced

the-order-of-a-keyed-list-counts:
  steps:
    - git: {Pod/p: {spec: {containers: [{<<: *main, env: [{name: A}, {name: B}]}]}}}
      sync: {}
    - git: {Pod/p: {spec: {containers: [{<<: *main, env: [{name: B}, {name: A}]}]}}}
      until: *drifted

a-variable-that-is-set-twice:
  steps:
    - git: {Deployment/web: {spec: {template: {spec: {containers: [{<<: *main, env: [{name: A, value: a}, {name: A, value: b}]}]}}}}}
      sync: {}
      until: *synced
    - git: {Deployment/web: {spec: {template: {spec: {containers: [{<<: *main, env: [{name: A, value: a}, {name: A, value: c}]}]}}}}}
    - sync: {}

one-port-over-two-protocols:
  steps:
    - git: {Service/dns: {spec: {ports: [{name: tcp, port: 53, protocol: TCP}]}}}
      sync: {}
    - git: {Service/dns: {spec: {ports: [{name: tcp, port: 53, protocol: TCP}, {name: udp, port: 53, protocol: UDP}]}}}
    - sync: {}

another-member-of-a-union:
  steps:
    - git: {Deployment/web: {spec: {template: {spec: {volumes: [{name: v}]}}}}}
      sync: {}
    - git: {Deployment/web: {spec: {strategy: {type: Recreate}, template: {spec: {volumes: [{name: v, secret: {secretName: s}}]}}}}}
      until: *drifted
    - sync: {}
      until: {"objects[Deployment/web].spec.strategy.rollingUpdate": null, <<: *synced}

foreign-finalizers-stay:
  steps:
    - git: {ConfigMap/a: {metadata: {finalizers: [example.com/a, example.com/b]}}}
      sync: {}
    - patch: {ConfigMap/a: {metadata: {finalizers: [example.com/other, example.com/a, example.com/b]}}}
      git: {ConfigMap/a: {metadata: {finalizers: [example.com/b]}}}
      until: *drifted
    - sync: {}
      until: {"objects[ConfigMap/a].metadata.finalizers[1]": example.com/b, <<: *synced}

defaults-inside-replaced-lists:
  steps:
    - git:
        NetworkPolicy/p: {spec: {ingress: [{ports: [{port: 80}]}]}}
        RoleBinding/b: {roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: ada}]}
      sync: {}
      until: *synced

a-field-that-left-git-returns-to-its-default:
  steps:
    - git: {Deployment/web: {spec: {replicas: 3, revisionHistoryLimit: 10}}}
      sync: {}
    - git: {Deployment/web: {spec: {revisionHistoryLimit: null}}}
      until: *synced
    - git: {Deployment/web: {spec: {replicas: null}}}
      until: {"managed[Deployment/web].predictedLiveState.spec.replicas": 1, <<: *drifted}

claim-templates:
  steps:
    - git:
        StatefulSet/db:
          spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
      sync: {}
      until: *synced
    - git:
        StatefulSet/db:
          spec: {volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}]}
      until: *drifted

a-selector-is-replaced-whole:
  steps:
    - git: {PodDisruptionBudget/b: {spec: {minAvailable: 1, selector: {matchLabels: {a: b}}}}}
      sync: {}
    - patch: {PodDisruptionBudget/b: {spec: {selector: {matchLabels: {extra: c}}}}}
      until: *drifted

an-older-version-of-a-kind:
  steps:
    - git:
        HorizontalPodAutoscaler/web:
          apiVersion: autoscaling/v1
          spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 3, targetCPUUtilizationPercentage: 50}
      sync: {}
      until: *synced

custom-resources-merge-as-json:
  steps:
    - git: {Widget/w: {spec: {gone: 1, steps: [{run: a}]}}}
      sync: {}
    - patch: {Widget/w: {spec: {added: 1, steps: [{run: a, added: 1}]}}}
      refresh: normal
      until: *synced
    - git: {Widget/w: {spec: {gone: null, steps: [{run: a}, {run: b}]}}}
      until: *drifted

defaults-of-a-custom-resource:
  <<: *with-schema
  steps:
    - git: {Router/r: {spec: {steps: [{run: a}], routes: [{path: /}]}}}
      sync: {}
      until: *synced
    - git: {Router/r: {spec: {pruned: 1}}}
      sync: {}
      until: *drifted

a-rollout-holds-a-pod-spec:
  kinds: [argoproj.io/v1alpha1/Rollout]
  steps:
    - git: {Rollout/r: {spec: {template: {spec: {containers: [{<<: *main, resources: {limits: {cpu: 0.5}}}]}}}}}
      sync: {}
    - patch: {Rollout/r: {spec: {template: {spec: {containers: [{<<: *main, resources: {limits: {cpu: 500m}}}]}}}}}
      refresh: normal
      until: *synced

an-object-still-tracked-by-label:
  steps:
    - apply: {ConfigMap/a: {labels: {app.kubernetes.io/instance: $NAME}}}
      git: {ConfigMap/a: {}}
      until: *synced

an-item-without-its-merge-key:
  kept: {"*conditions[0].message": The text of a diff error}
  steps:
    - apply: {Service/web: {}}
      git: {Service/web: {spec: {ports: [{name: web}]}}}
      until: *failed

# An Application's ignore rules

ignored-by-pointer:
  steps:
    - git: {ConfigMap/a: {labels: {example.com/a: one}, data: {c: one}}}
      app: {spec: {ignoreDifferences: [{kind: ConfigMap, jsonPointers: [/data/missing, /metadata/labels/example.com~1a]}]}}
      sync: {}
    - patch: {ConfigMap/a: {labels: {example.com/a: two}}}
      refresh: normal
      until: *synced
    - patch: {ConfigMap/a: {data: {c: two}}}
      until: *drifted

rules-select-by-glob-and-name:
  steps:
    - apply: {Widget/chosen: {spec: {a: live}}, Widget/other: {spec: {a: live}}}
      git: {Widget/chosen: {spec: {a: git}}, Widget/other: {spec: {a: git}}}
      app:
        spec:
          ignoreDifferences:
            - {group: "*.com", kind: "W*", name: chosen, namespace: $NAME, jsonPointers: [/spec/a]}
            - {kind: Widget, jsonPointers: [/spec/a]}
            - {group: "*", kind: "*", jsonPointers: [/metadata/annotations]}
      until: {"app.status.resources[Widget/chosen].status": Synced, "app.status.resources[Widget/other].status": OutOfSync}

ignored-by-jq:
  steps:
    - apply: {Widget/w: {spec: {parts: [{name: a}, {name: auto-1}, {name: auto-2}], notes: {x.io/a: 1, kept: 1}, last: [1, 2, 3]}}}
      git: {Widget/w: {spec: {parts: [{name: a}], notes: {x.io/a: 2, kept: 1}, last: [1]}}}
      app:
        spec:
          ignoreDifferences:
            - group: example.com
              kind: Widget
              jqPathExpressions:
                - .metadata.annotations
                - .spec.parts[] | select(.name | test("^auto-[0-9]+$"))
                - .spec.notes | .[keys[] | select(startswith("x.io/"))]
                - .spec.last[1:]
      until: *synced

a-jq-rule-that-fails-is-skipped:
  steps:
    - apply: {Widget/w: {spec: {a: live, b: live}}}
      git: {Widget/w: {spec: {a: git, b: git}}}
      app: {spec: {ignoreDifferences: [{group: "*", kind: "*", jqPathExpressions: [".spec.a, .spec.missing[]", .spec.b]}]}}
      until: {"managed[Widget/w].predictedLiveState.spec.a": git, "managed[Widget/w].predictedLiveState.spec.b": null}

a-jq-rule-that-does-not-compile:
  kept: {"*conditions[0].message": The text of a diff error}
  steps:
    - git: {ConfigMap/a: {}}
      app: {spec: {ignoreDifferences: [{kind: Other, jqPathExpressions: [".spec["]}]}}
      until: *failed
    - app: {spec: {ignoreDifferences: null}}
      until: *drifted

ignored-by-manager:
  steps:
    - git: {Deployment/web: {spec: {replicas: 1, minReadySeconds: 1}}}
      app: {spec: {ignoreDifferences: [{group: apps, kind: Deployment, managedFieldsManagers: [sandbox]}]}}
      sync: {}
    - patch: {Deployment/web: {spec: {replicas: 4}}}
      refresh: normal
      until: *synced
    - git: {Deployment/web: {spec: {minReadySeconds: 2}}}
      until: *drifted

ignored-by-manager-in-a-custom-list:
  <<: *with-schema
  steps:
    - git: {Router/r: {spec: {routes: [{path: /a, weight: 1}, {path: /b, weight: 1}]}}}
      app: {spec: {ignoreDifferences: [{group: "*", kind: "*", managedFieldsManagers: [sandbox]}]}}
      sync: {}
    - apply: {Router/r: {spec: {routes: [{path: /b, weight: 9}]}}}
      refresh: normal

a-sync-respects-ignored-fields:
  kept: {"*last-applied-configuration.status": "`RespectIgnoreDifferences` and the live `status`"}
  steps:
    - git: {Deployment/web: {spec: {replicas: 1}}, Widget/w: {spec: {replicas: 1, size: 1}}}
      app:
        spec:
          syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}
          ignoreDifferences: [{group: "*", kind: "*", jsonPointers: [/spec/replicas], jqPathExpressions: [".spec.template.spec.containers[].image"]}]
      sync: {}
    - patch:
        Deployment/web: {spec: {replicas: 4, template: {spec: {containers: [{name: main, image: "example.com/app:2"}]}}}}
        Widget/w: {spec: {replicas: 4}}
      git: {Deployment/web: {spec: {minReadySeconds: 5}}, Widget/w: {spec: {size: 2}}}
      until: *drifted
    - sync: {}
      until: {"objects[Deployment/web].spec.replicas": 4, "objects[Widget/w].spec.replicas": 4, <<: *synced}

# The rules of argocd-cm

system-rules-in-both-spellings:
  <<: *customized
  steps:
    - git: {ConfigMap/a: {labels: {noisy: a}, data: {old-style: a}}}
      sync: {}
    - patch: {ConfigMap/a: {labels: {noisy: b}, data: {old-style: b}}}
      refresh: normal
      until: *synced

system-managers-miss-the-core-group:
  <<: *customized
  steps:
    - git: {Deployment/web: {spec: {replicas: 1}}, Service/web: {spec: {sessionAffinity: None}}}
      sync: {}
    - patch: {Deployment/web: {spec: {replicas: 2}}, Service/web: {spec: {sessionAffinity: ClientIP}}}
      until: {"app.status.resources[Deployment/web].status": Synced, "app.status.resources[Service/web].status": OutOfSync}

known-types:
  <<: *customized
  steps:
    - git: {Widget/w: {spec: {every: 90m, parts: [{size: 1024Mi}], container: {name: a, tty: false}}}}
      sync: {}
    - patch: {Widget/w: {spec: {every: 1h30m0s, parts: [{size: 1Gi}], container: {tty: null, resources: {}}}}}
      refresh: normal
      until: *synced

status-counts-when-it-is-not-ignored:
  <<: *customized
  steps:
    - git: {Widget/w: {status: {phase: a}}}
      sync: {}
    - patch: {Widget/w: {status: {phase: b}}}
      until: *drifted

aggregated-roles:
  <<: *customized
  steps:
    - apply: {ClusterRole/$NAME-part: {labels: {part-of: $NAME}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}}
      git: {ClusterRole/$NAME: {rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $NAME}}]}}}
      sync: {}
      until: {"objects[ClusterRole/$NAME].rules[0].verbs[0]": get, <<: *synced}
      racy: ["*managedFields*", "*syncResult.resources*.message", "managed*liveState.rules*"]

# Secrets

secret-values-are-masked:
  steps:
    - git: {Secret/s: {stringData: {same: one, changed: one}, data: {empty: "", encoded: b25l}}}
      sync: {}
      until: {"managed[Secret/s].liveState.data.same": "++++++++", <<: *synced}
    - patch: {Secret/s: {stringData: {changed: two}}}
      git: {Secret/s: {stringData: {changed: three}}}
      until: {"managed[Secret/s].liveState.data.changed": "++++++++++++", <<: *drifted}
    - git: {Secret/s: null}
      until: {"managed[Secret/s].liveState.data.changed": "++++++++"}

sensitive-annotations-are-masked:
  <<: *customized
  steps:
    - apply: {Secret/s: {annotations: {example.com/token: one}}}
      git: {Secret/s: {annotations: {example.com/token: two}}}
      until: {"managed[Secret/s].liveState.metadata.annotations.example.com/token": "++++++++++++"}

an-unreadable-copy-of-a-secret:
  kept: {"managed*last-applied-configuration*": A Secret's last-applied annotation}
  steps:
    - apply: {Secret/s: {annotations: {kubectl.kubernetes.io/last-applied-configuration: "password: one"}}}
      git: {Secret/s: {}}

# Structured merge

structured-merge-removes-what-was-ours-alone:
  steps:
    - git: {ConfigMap/a: {data: {ours: a, shared: b}}}
      app: *server-side-apply
      sync: {}
    - apply: {ConfigMap/a: {data: {shared: b, theirs: c}}}
      git: {ConfigMap/a: {data: {shared: null}}}
      until: *synced
    - git: {ConfigMap/a: {data: {ours: null}}}
      until: *drifted

structured-merge-of-a-part-of-an-object:
  steps:
    - apply: {Deployment/web: {}}
      files:
        web.yaml: |
          apiVersion: apps/v1
          kind: Deployment
          metadata: {name: web, annotations: {argocd.argoproj.io/sync-options: ServerSideApply=true}}
          spec: {replicas: 2}
      until: *drifted
    - sync: {syncOptions: [Validate=false]}
      until: *synced

structured-merge-by-a-custom-schema:
  <<: *with-schema
  steps:
    - git: {Router/r: {spec: {routes: [{path: /a}]}}}
      app: *server-side-apply
      sync: {}
    - apply: {Router/r: {spec: {routes: [{path: /b}]}}}
      refresh: normal
      until: *synced
    - git: {Router/r: {spec: {steps: [{run: a}]}}}
      sync: {}
      until: *drifted

structured-merge-refuses-an-undeclared-field:
  steps:
    - apply: {Service/web: {}}
      git: {Service/web: {spec: {typo: 1}}}
      app: *server-side-apply
      until: *failed

structured-merge-refuses-a-repeated-key:
  steps:
    - apply: {Pod/p: {}}
      git: {Pod/p: {spec: {containers: [{<<: *main, env: [{name: A}, {name: A}]}]}}}
      app: *server-side-apply
      until: *failed

structured-merge-of-a-definition:
  steps:
    - git:
        CustomResourceDefinition/levers.diff.example.com:
          spec:
            group: diff.example.com
            scope: Namespaced
            names: {kind: Lever, plural: levers}
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}}]
      app: *server-side-apply
      sync: {}
      until: *synced

# Server-side diff

server-side-diff-knows-the-servers-defaults:
  <<: *with-schema
  steps:
    - git: {Router/r: {spec: {steps: [{run: a}]}}}
      app: *server-side-diff
      sync: {}
      until: *synced
    - git: {Router/r: {spec: {steps: [{run: b}]}}}
      until: *drifted

server-side-diff-with-ignore-rules:
  steps:
    - git: {Service/web: {labels: {ignored: a, removed: a}}}
      app:
        argo: {compare-options: ServerSideDiff=true}
        spec:
          syncPolicy: {syncOptions: [ServerSideApply=true]}
          ignoreDifferences: [{kind: Service, jsonPointers: [/metadata/labels/ignored]}]
      sync: {}
    - git: {Service/web: {labels: {ignored: b}}}
      until: *synced
    - git: {Service/web: {labels: {removed: null}}, ConfigMap/new: {}}
      until: {"app.status.resources[Service/web].status": OutOfSync}

server-side-diff-with-and-without-mutations:
  steps:
    - apply: {DaemonSet/agent: {}}
      git: {DaemonSet/agent: {spec: {template: {spec: {hostPID: true}}}}}
      app: {argo: {compare-options: "ServerSideDiff=true,IncludeMutationWebhook=true"}}
      until: {"managed[DaemonSet/agent].predictedLiveState.metadata.generation": 2}
    - app: {argo: {compare-options: ServerSideDiff=true}}
      refresh: normal
      until: {"managed[DaemonSet/agent].predictedLiveState.metadata.generation": 1}

server-side-diff-by-the-controllers-flag:
  flags: [--server-side-diff-enabled]
  steps:
    - apply: {DaemonSet/agent: {}}
      git: {DaemonSet/agent: {spec: {template: {spec: {hostPID: true}}}}}
      app: {argo: {compare-options: IncludeMutationWebhook=true}}
      until: {"managed[DaemonSet/agent].predictedLiveState.metadata.generation": 2}
    - app: {argo: {compare-options: "ServerSideDiff=false,IncludeMutationWebhook=true"}}
      refresh: normal
      until: {"managed[DaemonSet/agent].predictedLiveState.metadata.generation": 1}

server-side-diff-of-a-secret:
  steps:
    - git: {Secret/s: {stringData: {a: one}}}
      app: *server-side-diff
      sync: {}
      until: *synced
    - git: {Secret/s: {stringData: {a: two}}}
      until: *drifted

server-side-diff-of-a-refused-change:
  kept: {"*conditions[0].message": The text of a diff error}
  steps:
    - apply: {ConfigMap/a: {immutable: true, data: {a: one}}}
      git: {ConfigMap/a: {data: {a: two}}}
      app: *server-side-diff
      until: *failed
