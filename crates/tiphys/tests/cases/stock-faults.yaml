# Faults of stock that Tiphys does not have. Each case shows what both do. Numbers are argoproj/argo-cd's.
anchors:
  - &succeeded {app.status.operationState.phase: Succeeded, app.operation: null}
  - &failed {app.status.operationState.phase: Failed, app.operation: null}
  - &synced {app.status.operationState.phase: Succeeded, app.status.sync.status: Synced}
  - &server-side {spec: {syncPolicy: {syncOptions: [ServerSideApply=true]}}}

27875-commit-while-a-wave-waits:
  steps:
    - apply: &registered
        Secret/$ARGOCD/$NAME: {labels: {argocd.argoproj.io/secret-type: repository}, stringData: {type: git, url: $REPO}}
      git: {"app:Deployment/web": {}, "app:ConfigMap/a": {argo: {sync-wave: 1}, data: {v: "1"}}}
      app: &by-paths {argo: {manifest-generate-paths: .}, spec: {source: {path: app}, syncPolicy: {automated: {}}}}
      until: &waiting {app.status.operationState.message: waiting for healthy state*}
    - git: {"app:ConfigMap/a": {data: {v: "2"}}}
      racy: ["*"]
      until: {app.status.sync.revision: $REV2, app.metadata.annotations.argocd.argoproj.io/refresh: null}
    - ready: [Deployment/web]
      kept: &lost {"*": "Under `manifest-generate-paths`, a commit is compared"}
      until: *succeeded
      untilStock: {app.status.sync.status: OutOfSync, "objects[ConfigMap/a].data.v": "1"}
      untilTiphys: {app.status.sync.status: Synced, "objects[ConfigMap/a].data.v": "2"}

22795-commit-while-a-window-is-closed:
  steps:
    - apply: *registered
      git: {"app:ConfigMap/a": {data: {v: "1"}}, "app:ConfigMap/hook": {argo: {hook: PreSync}}}
      project: {}
      app: *by-paths
      until: *synced
    - project: {syncWindows: [{kind: deny, schedule: "* * * * *", duration: 1h, applications: ["*"]}]}
      git: {"app:ConfigMap/a": {data: {v: "2"}}}
      until: {app.status.sync.revision: $REV2, app.operation: null}
    - project: {syncWindows: null}
      kept: *lost
      untilStock: {app.status.sync.status: OutOfSync, app.operation: null}
      untilTiphys: {<<: *synced, "objects[ConfigMap/a].data.v": "2", "objects[ConfigMap/hook].metadata.uid": <uid 2>}

paths-without-a-secret:
  steps:
    - {git: {"app:ConfigMap/a": {data: {v: "1"}}}, app: *by-paths, until: *synced}
    - git: {"app:ConfigMap/a": {data: {v: "2"}}}
      kept: *lost
      until: {app.status.sync.revision: $REV2, app.operation: null}
      untilStock: {app.status.sync.status: OutOfSync}
      untilTiphys: {app.status.sync.status: Synced}

commit-elsewhere-then-drift:
  steps:
    - {apply: *registered, git: {"app:ConfigMap/a": {data: {v: "1"}}}, app: *by-paths, until: *synced}
    - {files: {elsewhere.txt: text}, until: {app.status.sync.revision: $REV2}}
    - patch: {ConfigMap/a: {data: {v: edited}}}
      kept: {"*": "Under `manifest-generate-paths`, a drifted"}
      quiet: 2
      untilStock: {"app.status.history[1].revision": $REV2}
      untilTiphys: {app.status.sync.status: OutOfSync, "objects[ConfigMap/a].data.v": edited}

fix-behind-a-stuck-sync:
  steps:
    - git: {Deployment/web: {}, ConfigMap/before: {argo: {hook: PreSync}}, ConfigMap/late: {argo: {sync-wave: 1}}}
      app: {spec: {syncPolicy: {automated: {}}}}
      until: *waiting
    - git: {ConfigMap/late: {data: {v: unrelated}}}
      racy: ["*"]
      quiet: 2
      until: {<<: *waiting, app.status.sync.revision: $REV2, app.status.operationState.syncResult.revision: $REV1}
    - git: {Deployment/web: {spec: {replicas: 0}}}
      kept: {"*": A newer commit fixes}
      until: {<<: *waiting, app.status.sync.revision: $REV3}
      untilStock: {app.status.operationState.syncResult.revision: $REV1}
      untilTiphys:
        app.status.operationState.syncResult.revision: $REV3
        events[OperationCompleted].message: "*Superseded by $REV3*"
        objects[ConfigMap/before].metadata.uid: <uid 2>
        objects[Deployment/web].spec.replicas: 0

24882-key-leaves-a-replaced-object:
  steps:
    - git: {ConfigMap/a: {data: {kept: a, gone: b}}}
      app: {spec: {syncPolicy: {automated: {}, syncOptions: [Replace=true]}}}
      until: *synced
    - git: {ConfigMap/a: {data: {gone: null}}}
      kept: {"*": A key or a named list item leaves}
      until: {<<: *synced, app.status.sync.revision: $REV2}
      untilStock: {"objects[ConfigMap/a].data.gone": b}
      untilTiphys: {"objects[ConfigMap/a].data.gone": null}

5859-retry-past-a-failed-wave:
  steps:
    - git: {Job/migrate: {argo: {sync-wave: -1}}, ConfigMap/a: {}}
      operation:
        sync: {syncOptions: [ApplyOutOfSyncOnly=true]}
        retry: {limit: 1, backoff: {duration: 1s, factor: 1}}
      until: {app.status.operationState.message: waiting for healthy state*}
    - fail: [Job/migrate]
      kept: {"*": With `ApplyOutOfSyncOnly`}
      untilStock: {<<: *succeeded, "objects[ConfigMap/a]": "*"}
      untilTiphys: {<<: *failed, "objects[ConfigMap/a]": null}

29109-key-leaves-string-data:
  steps:
    - {git: {Secret/s: {stringData: {kept: a, revoked: b}}}, sync: {}}
    - &key-leaves
      git: {Secret/s: {stringData: {revoked: null}}}
      sync: {}
      kept: {"*": A key leaves a Secret's `stringData`}
      until: {<<: *synced, app.status.sync.revision: $REV2, "objects[Secret/s].data.kept": YQ==}
      untilStock: {"objects[Secret/s].data.revoked": "*"}
      untilTiphys: {"objects[Secret/s].data.revoked": null}

29109-key-leaves-string-data-server-side:
  steps:
    - {git: {Secret/s: {stringData: {kept: a, revoked: b}}}, app: *server-side, sync: {}}
    - *key-leaves

23283-ignored-image-in-a-custom-resource:
  kept: {"*": "`RespectIgnoreDifferences` ignores something inside a list"}
  steps:
    - git: {Widget/w: {spec: {containers: [{name: main, image: git, args: [old]}]}}}
      app:
        spec:
          ignoreDifferences: [{group: example.com, kind: Widget, jqPathExpressions: [".spec.containers[].image"]}]
          syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}
      sync: {}
    - patch: {Widget/w: {spec: {containers: [{name: main, image: live, args: [old]}]}}}
      refresh: normal
      until: {"managed[Widget/w].liveState.spec.containers[0].image": live}
    - git: {Widget/w: {spec: {containers: [{name: main, image: git, args: [new]}]}}}
      sync: {}
      until: {<<: *succeeded, "objects[Widget/w].spec.containers[0].image": live}
      untilStock: {"objects[Widget/w].spec.containers[0].args[0]": old}
      untilTiphys: {"objects[Widget/w].spec.containers[0].args[0]": new, app.status.sync.status: Synced}

26175-one-label-on-an-aggregated-role:
  kept: {"*": An RBAC object is applied server-side}
  steps:
    - apply: {ClusterRole/$NAME: {aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $NAME}}]}}}
      git: {ClusterRole/$NAME: {labels: {team: shop}}}
      app: *server-side
      sync: {}
      until: {<<: *succeeded, "objects[ClusterRole/$NAME].metadata.labels.team": shop}
      untilStock: {"objects[ClusterRole/$NAME].aggregationRule": null}
      untilTiphys: {"objects[ClusterRole/$NAME].aggregationRule": "*"}
    - git: {ClusterRole/$NAME: {metadata: {labels: null}}}
      sync: {}
      until: {<<: *succeeded, app.status.operationState.syncResult.revision: $REV2}
      untilStock: {"objects[ClusterRole/$NAME].metadata.labels.team": shop}
      untilTiphys: {"objects[ClusterRole/$NAME].metadata.labels.team": null}

17965-labelled-object-moves:
  kept: {"*": An object with the instance label}
  steps:
    - apply:
        ConfigMap/a: {labels: {app.kubernetes.io/instance: release}, argo: {tracking-id: "before:/ConfigMap:$NAME/a"}}
      git: {ConfigMap/a: {labels: {app.kubernetes.io/instance: release}}}
      app: {spec: {syncPolicy: {automated: {}}}}
      until: {app.status.sync.status: Synced}
      untilStock: {"objects[ConfigMap/a].metadata.annotations.argocd.argoproj.io/tracking-id": "before:*"}
      untilTiphys: {"objects[ConfigMap/a].metadata.annotations.argocd.argoproj.io/tracking-id": "$NAME:*"}

23645-empty-source-and-a-copied-id:
  steps:
    - {git: {ConfigMap/a: {}}, app: {spec: {syncPolicy: {automated: {prune: true}}}}, until: *synced}
    - apply: {ConfigMap/copy: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/a"}}}
      until: {"app.status.resources[ConfigMap/copy]": "*"}
    - git: {ConfigMap/a: null}
      kept: {"*": The render is empty}
      untilStock: {"objects[ConfigMap/a]": null}
      untilTiphys: {"objects[ConfigMap/a]": "*", "app.status.conditions[0].message": "*wipe out all resources"}

25361-terminate-in-a-deny-window:
  steps:
    - git: {Job/migrate: {argo: {hook: PreSync}}, ConfigMap/a: {}}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - project: {syncWindows: [{kind: deny, schedule: "* * * * *", duration: 1h, applications: ["*"]}]}
      racy: ["*"]
      until: {app.status.operationState.phase: Running}
    - event: terminate
      kept: {"*": "A sync is terminated, or times out, inside a deny window"}
      quiet: 3
      untilStock: {app.status.operationState.phase: Terminating}
      untilTiphys: {<<: *failed, "objects[Job/migrate]": null}

24924-post-delete-hook-in-own-namespace:
  runWorkloads: true
  steps:
    - git:
        Namespace/$NAME-own: {}
        Job/bye: {argo: {hook: PostDelete}}
        # It outlives the Namespace, and so shows that the hooks ran.
        ClusterRole/$NAME-bye: {argo: {hook: PostDelete}}
      app:
        metadata: {finalizers: [resources-finalizer.argocd.argoproj.io]}
        spec: {destination: {namespace: $NAME-own}}
      sync: {}
      until: *synced
    - event: delete-app
      kept: {"*": A PostDelete hook needs}
      untilStock: {"app.status.conditions[0].type": DeletionError, "objects[Namespace/$NAME-own]": null}
      untilTiphys: {app: null, "objects[Namespace/$NAME-own]": null, "objects[ClusterRole/$NAME-bye]": "*"}

3846-claim-as-a-hook:
  steps:
    - git: {PersistentVolumeClaim/data: {argo: {hook: PreSync}}, ConfigMap/a: {}}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - status: {PersistentVolumeClaim/data: {phase: Bound}}
      until: *synced
    - sync: {}
      kept: {"*": A hook is a Namespace}
      untilStock: {"objects[PersistentVolumeClaim/data].metadata.uid": <uid 2>}
      untilTiphys:
        <<: *succeeded
        app.status.history[1].revision: $REV1
        objects[PersistentVolumeClaim/data].metadata.uid: <uid 1>

3175-project-and-child-pruned-together:
  steps:
    - git:
        ConfigMap/stays: {}
        child:ConfigMap/a: {metadata: {finalizers: [example.com/hold]}}
        AppProject/$ARGOCD/$NAME-team:
          argo: {sync-wave: -1}
          spec: {sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}]}
        Application/$ARGOCD/$NAME-child:
          argo: {sync-wave: -1}
          metadata: {finalizers: [resources-finalizer.argocd.argoproj.io]}
          spec:
            project: $NAME-team
            source: {repoURL: $REPO, path: child, targetRevision: main}
            destination: {server: $SERVER, namespace: $NAME}
      sync: {}
      racy: ["*"]
      until: *succeeded
    - patch: {Application/$NAME-child: {operation: {sync: {}}}}
      racy: ["*"]
      until: {"objects[ConfigMap/a]": "*", "others[$NAME-child].app.operation": null}
    - git: {AppProject/$ARGOCD/$NAME-team: null, Application/$ARGOCD/$NAME-child: null}
      sync: {prune: true}
      kept: &project-last {"*": A prune or cascade takes an AppProject}
      untilStock: {"objects[AppProject/$ARGOCD/$NAME-team]": null}
      untilTiphys: {"objects[AppProject/$ARGOCD/$NAME-team]": "*", "objects[ConfigMap/a].metadata.deletionTimestamp": "*"}
    - patch: {ConfigMap/a: {metadata: {finalizers: null}}}
      kept: *project-last
      untilStock: {"others[$NAME-child].app.metadata.deletionTimestamp": "*"}
      untilTiphys: {<<: *synced, "others[$NAME-child].app": null, "objects[AppProject/$ARGOCD/$NAME-team]": null}

8782-autoscaler-without-metrics:
  steps:
    - git: {HorizontalPodAutoscaler/web: {spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}}
      sync: {}
    - status:
        HorizontalPodAutoscaler/web:
          desiredReplicas: 1
          conditions:
            - {type: AbleToScale, status: "True", reason: SucceededGetScale}
            - {type: ScalingActive, status: "False", reason: FailedGetResourceMetric}
      kept: {"*": An HPA can scale}
      untilStock: {app.status.health.status: Healthy}
      untilTiphys: {app.status.health.status: Degraded}

resumed-job:
  steps:
    - {git: {Job/work: {}}, sync: {}}
    - status: {Job/work: {conditions: [{type: Suspended, status: "False", reason: JobResumed}]}}
      kept: {"*": A Job that was suspended}
      untilStock: {app.status.health.status: Healthy}
      untilTiphys: {app.status.health.status: Progressing}

misspelt-string-data:
  kept: {"*": A Secret has an unknown field}
  steps:
    - git: {Secret/s: {stringdata: {password: hunter2}}}
      untilStock: {"managed[Secret/s].targetState.stringdata.password": hunter2}
      untilTiphys: {"managed[Secret/s].targetState.stringdata.password": "++++++++"}
