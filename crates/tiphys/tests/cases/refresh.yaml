# What triggers a refresh, sources, conditions and Events.

anchors:
  broken: &broken {broken.yaml: "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: [\n"}
  chart: &chart
    chart/Chart.yaml: "{apiVersion: v2, name: chart, version: 1.0.0}"
    chart/values.yaml: "colour: blue"
    chart/templates/map.yaml: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: chart
      data:
        colour: {{ .Values.colour }}
        release: {{ .Release.Name }}
        namespace: {{ .Release.Namespace }}
        kubernetes: {{ .Capabilities.KubeVersion.Version }}
        widgets: "{{ .Capabilities.APIVersions.Has "example.com/v1/Widget" }}"
  unusual: &unusual
    flags: [--enable-k8s-event=OperationCompleted]
    env: {ARGOCD_APPLICATION_TREE_SHARD_SIZE: "2"}
    settings: {resource.ignoreResourceUpdatesEnabled: "false"}
  tuned: &tuned
    flags: [--application-namespaces=*-apps, --repo-error-grace-period-seconds=0]
    settings:
      resource.includeEventLabelKeys: team*,tier
      resource.excludeEventLabelKeys: team-secret
      resource.customizations.ignoreResourceUpdates.example.com_Widget: "jsonPointers: [/noise]"

a-commit-waits-for-a-refresh:
  nudge: false
  steps:
    - git: {ConfigMap/a: {data: {v: "1"}}}
      sync: {}
    - git: {ConfigMap/a: {data: {v: "2"}}}
      refresh: none
    - patch: {ConfigMap/a: {data: {v: edited}}}
      until: {app.status.sync.status: OutOfSync, app.status.sync.revision: $REV1}
    - refresh: normal
      until: {app.status.sync.revision: $REV2}

a-hard-resync-finds-a-commit-unasked:
  env: {ARGOCD_HARD_RECONCILIATION_TIMEOUT: 6s}
  nudge: false
  steps:
    - git: {ConfigMap/a: {data: {v: "1"}}}
      sync: {}
    - git: {ConfigMap/a: {data: {v: "2"}}}
      refresh: none
      until: {app.status.sync.status: OutOfSync, app.status.sync.revision: $REV2}

hard-refresh-and-stray-annotations:
  steps:
    - git: {ConfigMap/a: {}}
    - git: {ConfigMap/b: {}}
      refresh: hard
    - app: {argo: {refresh: anything, hydrate: normal}}
      until: {app.metadata.annotations.*: null}

editing-the-spec-refreshes:
  steps:
    - git: {"one:ConfigMap/a": {data: {v: "1"}}, "two:ConfigMap/b": {}}
      app: {spec: {source: {path: one}}}
      sync: {}
    - patch: {ConfigMap/a: {data: {v: "2"}}}
      until: {app.status.sync.status: OutOfSync}
    - app: {spec: {ignoreDifferences: [{kind: ConfigMap, jsonPointers: [/data]}]}}
      until: {app.status.sync.status: Synced}
    - app: {spec: {source: {path: two}}}
      until: {"app.status.resources[ConfigMap/a].requiresPruning": true}
    - app: {spec: {destination: {server: null, name: in-cluster}}}
      until: {app.status.sync.comparedTo.destination.name: in-cluster}

live-deletion-and-return:
  steps:
    - git: {ConfigMap/a: {}, ConfigMap/b: {}}
      sync: {}
    - delete: [ConfigMap/a]
      until: {app.status.sync.status: OutOfSync}
    - apply: {ConfigMap/a: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/a"}}}
      until: {app.status.sync.status: Synced}

ignored-updates:
  <<: *tuned
  nudge: false
  steps:
    - git: {Widget/w: {}}
      sync: {}
    - refresh: normal
    - patch: {Widget/w: {noise: 1, status: {seen: 1}}}
      until: {"managed[Widget/w].liveState.noise": null}
    - patch: {Widget/w: {signal: 1}}
      until: {"managed[Widget/w].liveState.noise": 1}

updates-are-not-ignored-when-switched-off:
  <<: *unusual
  steps:
    - git: {Widget/w: {}}
      sync: {}
    - patch: {Widget/w: {status: {seen: 1}}}
      until: {"managed[Widget/w].liveState.status.seen": 1, "events[Updated*]": null}

a-split-tree:
  <<: *unusual
  steps:
    - git: {ConfigMap/a: {}, ConfigMap/b: {}, ConfigMap/c: {}}
      until: {tree.shardsCount: 2}

manifest-generate-paths:
  steps:
    - apply:
        Secret/$ARGOCD/$NAME: {labels: {argocd.argoproj.io/secret-type: repository}, stringData: {type: git, url: $REPO}}
      git: {"app:ConfigMap/a": {data: {v: "1"}}}
      app: &by-paths {argo: {manifest-generate-paths: ".;/shared"}, spec: {source: {path: app}, syncPolicy: {automated: {}}}}
      until: &synced {app.status.sync.status: Synced, app.operation: null}
    - patch: {ConfigMap/a: {data: {v: edited}}}
      until: {app.status.sync.status: OutOfSync}
    - files: {unrelated.txt: text}
      until: {app.status.sync.revision: $REV2, "objects[ConfigMap/a].data.v": edited}
      quiet: 2
    - git: {"app:ConfigMap/a": {data: {v: "2"}}}
      until: *synced

a-broken-commit-is-reported-when-asked:
  steps:
    - git: {ConfigMap/a: {}}
      sync: {}
    - files: *broken
      until: {app.status.sync.status: Unknown, "app.status.conditions[0].type": ComparisonError}
    - files: {broken.yaml: null}
      until: {app.status.sync.status: Synced, app.status.conditions: null}

missing-path-and-revision:
  steps:
    - app: {spec: {source: {path: absent}}}
    - app: {spec: {source: {path: ., targetRevision: no-such-branch}}}
      until: {app.status.sync.revision: no-such-branch}

repo-error-grace:
  nudge: false
  steps:
    - git: {ConfigMap/a: {data: {v: "1"}}}
      sync: {}
    - event: stop-repo-server
      app: {spec: {ignoreDifferences: [{kind: Secret, jsonPointers: [/data]}]}}
      until: {app.status.sync.status: Synced, app.status.conditions: null}
      quiet: 5
      kept: {"app.status.sync.comparedTo.ignoreDifferences*": "The repo-server does not answer"}
    - refresh: normal
      until: {app.status.sync.status: Unknown}
      kept: {"app.status.conditions[0].message": The text of a connection error}
    - event: start-repo-server
      refresh: normal
      until: {app.status.sync.status: Synced}

no-repo-error-grace:
  <<: *tuned
  steps:
    - git: {ConfigMap/a: {}}
      sync: {}
    - files: *broken
      until: {app.status.sync.status: Unknown}
    - delete: [ConfigMap/a]

helm-chart:
  steps:
    - files: *chart
      app: {spec: {source: {path: chart, helm: {releaseName: release, parameters: [{name: colour, value: red}]}}}}
      sync: {}

kustomize-overlay:
  steps:
    - git: {Deployment/web: {}}
      files: {kustomization.yaml: "resources: [Deployment-web.yaml]"}
      app: {spec: {source: {kustomize: {namePrefix: my-, images: ["example.com/app:2"]}}}}

multi-source-with-a-reference:
  steps:
    - files: {<<: *chart, values/red.yaml: "colour: red"}
      git: {"plain:ConfigMap/plain": {}}
      app:
        spec:
          source: null
          sources:
            - {repoURL: $REPO, path: chart, helm: {valueFiles: [$values/values/red.yaml]}}
            - {repoURL: $REPO, ref: values, targetRevision: main}
            - {repoURL: $REPO, path: plain, directory: {}}
      sync: {}
    - files: {values/red.yaml: "colour: crimson"}
      until: {"managed[ConfigMap/chart].targetState.data.colour": crimson}
    - files: {values/red.yaml: null}
      until: {app.status.sync.status: Unknown}

an-empty-source:
  steps:
    - files: {README.md: nothing to deploy}
      until: {app.status.sync.status: Synced, app.status.health.status: Healthy}

the-spec-is-normalised:
  steps:
    - git: {ConfigMap/a: {}}
      app: {spec: {project: "", syncPolicy: {}, source: {directory: {recurse: false}}}}
      until: {app.spec.project: default, app.status.sync.comparedTo.source.directory: null}

skip-reconcile:
  nudge: false
  steps:
    - git: {ConfigMap/a: {}}
      app: {argo: {skip-reconcile: "true"}}
      until: {app.status: null}
    - app: {argo: {skip-reconcile: "false"}}

applications-in-any-namespace:
  <<: *tuned
  steps:
    - project: {sourceNamespaces: [$NAME-apps]}
      apply: {Namespace/$NAME-apps: {}}
      git: {ConfigMap/a: {}}
      app: {metadata: {namespace: $NAME-apps}}
      sync: {}
    - project: {sourceNamespaces: null}
      until: {"app.status.conditions[0].type": UnknownError}

an-application-in-an-unlisted-namespace:
  <<: *tuned
  steps:
    - app: {metadata: {namespace: $NAME}}
      until: {app.status: null}

event-labels:
  <<: *tuned
  steps:
    - git: {ConfigMap/a: {}}
      project: {}
      patch: {AppProject/$NAME: {labels: {tier: project, team-of-project: x}}}
      app: {labels: {team: blue, team-secret: x, tier: app, other: x}}
      sync: {}
      until: {"events[OperationCompleted].metadata.labels.team": blue}

a-missing-project:
  steps:
    - git: {ConfigMap/a: {}}
      sync: {}
    - app: {spec: {project: absent}}
      refresh: normal
      until: {"app.status.conditions[0].type": InvalidSpecError, managed: null}
    - app: {spec: {project: default}}
      refresh: normal

unresolvable-destinations:
  steps:
    - app: {spec: {destination: {server: "https://unknown.invalid"}}}
    - app: {spec: {destination: {name: in-cluster}}}
      refresh: normal
    - app: {spec: {destination: {server: null, name: unknown}}}
      refresh: normal
    - app: {spec: {destination: {name: null}}}
      refresh: normal

incomplete-sources:
  steps:
    - app: {spec: {source: {path: null}}}
    - app: {spec: {source: {chart: web, targetRevision: null}}}
      refresh: normal
    - app: {spec: {source: null}}
      refresh: normal

a-namespace-is-missing:
  steps:
    - git: {ConfigMap/$NAME: {}, ClusterRole/$NAME: {metadata: {namespace: ignored}}}
      app: {spec: {destination: {namespace: null}}}

what-the-project-forbids:
  steps:
    - git: {ConfigMap/a: {}, Secret/b: {}, Gadget/$NAME: {}}
      project: {}
      sync: {}
    - project: {namespaceResourceBlacklist: [{group: "", kind: Secret}], clusterResourceWhitelist: null}
      until: {"app.status.resources[Secret/b].status": Unknown}
    - project: {sourceRepos: ["https://example.com/*"], destinations: [{server: "*", namespace: other}]}
      until: {"app.status.conditions[1].type": InvalidSpecError}

repeated-and-excluded-resources:
  steps:
    - files:
        twice.yaml: |
          {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {v: first}}
          ---
          {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: $NAME}, data: {v: last}}
          ---
          {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: never}}
      until: {"app.status.conditions[0].type": ExcludedResourceWarning, "app.status.conditions[1].type": RepeatedResourceWarning}

hooks-and-waves-in-the-status:
  steps:
    - git:
        ConfigMap/late: {argo: {sync-wave: 2, sync-options: Prune=confirm}}
        ConfigMap/hook: {argo: {hook: PreSync}}
        ConfigMap/farewell: {argo: {hook: PostDelete}}
      sync: {}
    - git: {ConfigMap/farewell: null}

a-flushed-redis-is-filled-again:
  steps:
    - git: {ConfigMap/a: {}}
      sync: {}
    - event: flush-redis
      patch: {ConfigMap/a: {data: {v: edited}}}
      until: {"tree.nodes[ConfigMap/a]": "*", "managed[ConfigMap/a].liveState.data.v": edited}
    - event: restart-controller
      refresh: normal

timed-resync-with-jitter:
  env: {ARGOCD_RECONCILIATION_TIMEOUT: 5s, ARGOCD_RECONCILIATION_JITTER: 3s}
  nudge: false
  steps:
    - git: {ConfigMap/a: {}}
      project: {}
    - project: {namespaceResourceBlacklist: [{group: "", kind: ConfigMap}]}
      refresh: none
      until: {"app.status.resources[ConfigMap/a].status": Unknown}
