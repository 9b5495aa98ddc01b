# What users rely on when a cluster is changed, the most relied on first.
anchors:
  - &succeeded {app.status.operationState.phase: Succeeded, app.operation: null}
  - &failed {app.status.operationState.phase: Failed, app.operation: null}
  - &synced {app.status.operationState.phase: Succeeded, app.status.sync.status: Synced}
  - &automated {spec: {syncPolicy: {automated: {}}}}
  - &self-healing {spec: {syncPolicy: {automated: {selfHeal: true}}}}
  - &cascading {metadata: {finalizers: [resources-finalizer.argocd.argoproj.io]}}
  - &one {data: {value: one}}
  - &two {data: {value: two}}
  - &held {metadata: {finalizers: [example.com/hold]}}
  - &let-go {metadata: {finalizers: null}}
  - &pre-sync {argo: {hook: PreSync}}
  # Which states a refresh catches on the way out depends on timing. So does whether stock deletes
  # an object twice, and reports that it was not found.
  - &last-step
    kept: {"*tree": A deleted Application's entries in Redis, "*managed": A deleted Application's entries in Redis}
    racy: ["*events[Updated*", "*events[StatusRefreshed]"]
  - &sprocket-crd
    apiVersion: apiextensions.k8s.io/v1
    spec:
      group: $NAME.example.com
      scope: Namespaced
      names: {kind: Sprocket, plural: sprockets}
      versions:
        - name: v1
          served: true
          storage: true
          schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}

s01-first-sync:
  steps:
    - git: {ConfigMap/a: *one, Secret/s: {stringData: {key: value}}}
      sync: {}
      until:
        <<: *synced
        app.operation: null
        objects[ConfigMap/a].metadata.annotations.argocd.argoproj.io/tracking-id: "$NAME:*"

s02-automated-sync-of-a-new-commit:
  steps:
    - {git: {ConfigMap/a: *one}, app: *automated, until: *synced}
    - git: {ConfigMap/a: *two}
      until:
        <<: *synced
        app.status.history[1].revision: $REV2
        app.status.history[2]: null

s03-cli-sync-and-wait:
  steps:
    - git: {ConfigMap/a: *one}
    - cli: [app, sync, $NAME, --timeout=120]
      until: *synced
    - cli: [app, wait, $NAME, --timeout=120]

s04-removed-field:
  steps:
    - {git: {ConfigMap/a: {data: {kept: a, removed: b}}}, sync: {}}
    - patch: {ConfigMap/a: {data: {theirs: c}}}
      git: {ConfigMap/a: {data: {removed: null}}}
      sync: {}
      until:
        <<: *synced
        objects[ConfigMap/a].data.removed: null
        objects[ConfigMap/a].data.theirs: c

s05-prune:
  steps:
    - {git: {ConfigMap/a: *one, ConfigMap/b: *one}, sync: {}}
    - git: {ConfigMap/b: null}
      sync: {prune: true}
      until: {<<: *synced, "objects[ConfigMap/b]": null}

s06-no-prune:
  steps:
    - {git: {ConfigMap/a: *one, ConfigMap/b: *one}, sync: {}}
    - git: {ConfigMap/b: null}
    - cli: [app, sync, $NAME, --timeout=120]
      cliFails: true
      until:
        app.status.operationState.syncResult.resources[ConfigMap/b].status: PruneSkipped
        objects[ConfigMap/b]: "*"

s07-self-heal:
  steps:
    - git: {ConfigMap/a: *one, ConfigMap/b: *one}
      app: *self-healing
      until: *synced
    - patch: {ConfigMap/a: *two}
      until:
        <<: *synced
        objects[ConfigMap/a].data.value: one
        app.status.operationState.operation.sync.resources[0].name: a
    - delete: [ConfigMap/b]
      until:
        <<: *synced
        objects[ConfigMap/b].metadata.uid: <uid 2>
        app.status.history[1]: null

s08-no-self-heal:
  steps:
    - {git: {ConfigMap/a: *one}, app: *automated, until: *synced}
    - patch: {ConfigMap/a: *two}
      until: {app.status.sync.status: OutOfSync, app.operation: null}
      quiet: 2

s09-broken-repository:
  steps:
    - git: {ConfigMap/a: *one}
      app: {spec: {syncPolicy: {automated: {prune: true, allowEmpty: true}}}}
      until: *synced
    - files: {broken.yaml: "apiVersion: v1\nkind: ConfigMap\nmetadata: [\n"}
      until: {app.status.sync.status: Unknown}
    - sync: {prune: true}
      until: {app.status.operationState.phase: Error, "objects[ConfigMap/a]": "*"}

s10-cascade:
  steps:
    - {git: {ConfigMap/a: *held}, app: *cascading, sync: {}}
    - event: delete-app
      until: {"objects[ConfigMap/a].metadata.deletionTimestamp": "*", app: "*"}
    - <<: *last-step
      patch: {ConfigMap/a: *let-go}
      until: {app: null, "objects[ConfigMap/a]": null}

s11-no-cascade:
  steps:
    - {git: {ConfigMap/a: *one}, sync: {}}
    - {event: delete-app, until: {app: null, "objects[ConfigMap/a]": "*"}}

s12-create-namespace:
  steps:
    - git: {ConfigMap/a: *one}
      app:
        <<: *cascading
        spec: {destination: {namespace: $NAME-new}, syncPolicy: {syncOptions: [CreateNamespace=true]}}
      sync: {}
      until: *synced
    - <<: *last-step
      event: delete-app
      until: {app: null, "objects[Namespace/$NAME-new].status.phase": Active}

s13-second-wave-waits:
  steps:
    - git: {Deployment/web: {}, ConfigMap/late: {argo: {sync-wave: 1}}}
      sync: {}
      until:
        app.status.operationState.message: waiting for healthy state of apps/Deployment/web
        objects[ConfigMap/late]: null
      quiet: 2
    - {ready: [Deployment/web], until: *synced}

s14-last-wave-does-not-wait:
  steps:
    - git: {Deployment/web: {}}
      sync: {}
      until: {<<: *synced, app.status.health.status: Progressing}

s15-pre-sync-hook-runs-first:
  steps:
    - git: {Job/migrate: *pre-sync, ConfigMap/a: *one}
      sync: {}
      until:
        app.status.operationState.message: waiting for completion of hook batch/Job/migrate
        objects[ConfigMap/a]: null
      quiet: 2
    - {ready: [Job/migrate], until: *synced}

s16-pre-sync-hook-fails:
  steps:
    - git: {Job/migrate: *pre-sync, ConfigMap/a: *one}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - {fail: [Job/migrate], until: {<<: *failed, "objects[ConfigMap/a]": null}}

s17-post-sync-hook-waits-for-health:
  steps:
    - git: {Deployment/web: {}, ConfigMap/after: {argo: {hook: PostSync}}}
      sync: {}
      until:
        app.status.operationState.message: waiting for healthy state*
        objects[ConfigMap/after]: null
      quiet: 2
    - {ready: [Deployment/web], until: {<<: *synced, "objects[ConfigMap/after]": "*"}}

s18-helm-hooks:
  steps:
    - git:
        ConfigMap/a: *one
        ConfigMap/upgrade: {annotations: {helm.sh/hook: pre-upgrade}}
        ConfigMap/test: {annotations: {helm.sh/hook: test}}
      sync: {}
    - sync: {}
      until:
        <<: *synced
        objects[ConfigMap/upgrade].metadata.uid: <uid 2>
        objects[ConfigMap/test]: null

s19-named-hook-is-recreated:
  steps:
    - {git: {ConfigMap/hook: {argo: {hook: Sync}}, ConfigMap/a: *one}, sync: {}}
    - sync: {}
      until: {<<: *synced, "objects[ConfigMap/hook].metadata.uid": <uid 2>}

s20-hook-succeeded-policy:
  steps:
    - git:
        ConfigMap/hook: {argo: {hook: PreSync, hook-delete-policy: HookSucceeded}}
        Job/last: {argo: {hook: PostSync}}
      sync: {}
      until:
        app.status.operationState.message: waiting for completion of hook batch/Job/last
        objects[ConfigMap/hook]: "*"
    - {ready: [Job/last], until: {<<: *succeeded, "objects[ConfigMap/hook]": null}}

# Stock's first attempt fails in some runs, so both get more. Tiphys is held to one elsewhere.
s21-definition-and-resource-together:
  racy: [app.status.operationState, "events[OperationCompleted]"]
  steps:
    - git:
        CustomResourceDefinition/sprockets.$NAME.example.com: *sprocket-crd
        Sprocket/first: {apiVersion: $NAME.example.com/v1, spec: {teeth: 12}}
      operation: {sync: {}, retry: {limit: 3, backoff: {duration: "1", factor: 1}}}
      until: *synced

s22-server-side-apply-of-a-large-object:
  steps:
    - files:
        Chart.yaml: "{apiVersion: v2, name: large, version: 1.0.0}"
        templates/large.yaml: |
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: large}
          data: {text: '{{ repeat 300000 "x" }}'}
      app: {spec: {syncPolicy: {syncOptions: [ServerSideApply=true]}}}
      sync: {}
      until:
        <<: *synced
        app.status.operationState.syncResult.resources[ConfigMap/large].message: "*serverside-applied"

s23-app-of-apps-cascades:
  steps:
    - git:
        child:ConfigMap/a: *one
        Application/$ARGOCD/$NAME-child:
          <<: *cascading
          spec:
            project: default
            source: {repoURL: $REPO, path: child, targetRevision: main}
            destination: {server: $SERVER, namespace: $NAME}
            syncPolicy: {automated: {}}
      app: *cascading
      sync: {}
      until: {<<: *synced, "others[$NAME-child].app.status.sync.status": Synced}
    - <<: *last-step
      event: delete-app
      until: {app: null, "others[$NAME-child].app": null, "objects[ConfigMap/a]": null}

s24-immutable-field:
  steps:
    - {git: {ConfigMap/a: {immutable: true, <<: *one}}, sync: {}}
    - git: {ConfigMap/a: *two}
      sync: {}
      until: {<<: *failed, app.status.operationState.message: "*field is immutable*"}

s25-retry:
  steps:
    - git: {ConfigMap/a: {data: {"bad key": x}}}
      operation: {sync: {}, retry: {limit: 2, backoff: {duration: "1", factor: 2}}}
      until: {<<: *failed, app.status.operationState.message: "*(retried 2 times)."}

s26-failed-automated-sync:
  steps:
    - git: {ConfigMap/a: {data: {"bad key": x}}}
      app: {spec: {syncPolicy: {automated: {}, retry: {}}}}
      until: {<<: *failed, "app.status.conditions[0].type": SyncError}
      quiet: 2
    - git: {ConfigMap/a: {data: {"bad key": null, good: x}}}
      until: {<<: *synced, app.status.conditions: null}

s27-selective-sync:
  steps:
    - git: {ConfigMap/a: *one, ConfigMap/b: *one, ConfigMap/hook: *pre-sync}
      sync: {resources: [{kind: ConfigMap, name: a}]}
      until:
        <<: *succeeded
        objects[ConfigMap/a]: "*"
        objects[ConfigMap/b]: null
        objects[ConfigMap/hook]: null
        app.status.history: null

s28-terminate:
  steps:
    - git: {Job/migrate: *pre-sync, ConfigMap/a: *one}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - {event: terminate, until: {<<: *failed, "objects[Job/migrate]": null}}

s29-restart-during-a-hook:
  steps:
    - git: {Job/migrate: *pre-sync, ConfigMap/a: *one}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - {event: restart-controller, until: {app.status.operationState.phase: Running}}
    - {ready: [Job/migrate], until: {<<: *synced, "objects[Job/migrate].metadata.uid": <uid 1>}}

s30-commit-during-a-sync:
  steps:
    - git: {Job/migrate: *pre-sync, ConfigMap/a: *one}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - {git: {ConfigMap/a: *two}, until: {app.status.sync.revision: $REV2}}
    - ready: [Job/migrate]
      until: {<<: *succeeded, "objects[ConfigMap/a].data.value": one}

s31-rollback:
  steps:
    - {git: {ConfigMap/a: *one}, sync: {}}
    - {git: {ConfigMap/a: *two}, sync: {}}
    - rollback: 0
      until:
        app.status.sync.status: OutOfSync
        app.status.history[2].revision: $REV1
        objects[ConfigMap/a].data.value: one

s32-multiple-sources:
  steps:
    - git: {"first:ConfigMap/a": *one, "second:ConfigMap/b": *one}
      app:
        spec:
          source: null
          sources:
            - {repoURL: $REPO, path: first, targetRevision: $REV1}
            - {repoURL: $REPO, path: second, targetRevision: main}
      sync: {}
    - git: {"second:ConfigMap/b": *two}
      app: *automated
      until:
        <<: *synced
        app.status.history[1].revisions[0]: $REV1
        app.status.history[1].revisions[1]: $REV2

s33-adoption:
  steps:
    - apply: {ConfigMap/a: *one}
      git: {ConfigMap/a: *two}
      sync: {}
      until: {<<: *synced, "objects[ConfigMap/a].metadata.uid": <uid 1>}

s34-emptied-repository:
  steps:
    - git: {ConfigMap/a: *one}
      files: {README: nothing to apply}
      app: {spec: {syncPolicy: {automated: {prune: true}}}}
      until: *synced
    - git: {ConfigMap/a: null}
      until: {"app.status.conditions[0].message": "*will wipe out all resources"}
    - app: {spec: {syncPolicy: {automated: {allowEmpty: true}}}}
      refresh: normal
      until: {<<: *synced, "objects[ConfigMap/a]": null}

s35-prune-false-and-definitions-survive:
  steps:
    - git:
        ConfigMap/a: {argo: {sync-options: Prune=false}}
        ConfigMap/b: *one
        CustomResourceDefinition/sprockets.$NAME.example.com: *sprocket-crd
      sync: {}
    - git: {ConfigMap/a: null, CustomResourceDefinition/sprockets.$NAME.example.com: null}
      sync: {prune: true}
      until:
        <<: *succeeded
        objects[ConfigMap/a]: "*"
        objects[CustomResourceDefinition/sprockets.$NAME.example.com]: "*"

s36-refused-source-or-destination:
  steps:
    - git: {ConfigMap/a: *one}
      project: {sourceRepos: [https://git.example.com/other]}
      app: *automated
      until: {"app.status.conditions[0].type": InvalidSpecError}
    - project: {sourceRepos: ["*"], destinations: [{server: "*", namespace: other}]}
      until: {"app.status.conditions[0].message": application destination*}
    - sync: {}
      until: {app.status.operationState.phase: Error, "objects[ConfigMap/a]": null}
      kept:
        app.status.operationState.syncResult.revision: A sync of a spec that the project refuses
        events[OperationCompleted].message: A sync of a spec that the project refuses

s37-refused-kind:
  steps:
    - git: {ConfigMap/a: *one, Secret/s: {}}
      project: {namespaceResourceBlacklist: [{group: "", kind: Secret}]}
      sync: {}
      until: {<<: *failed, "objects[ConfigMap/a]": null}

s38-respect-ignore-differences:
  kept: {"*last-applied-configuration.status": "`RespectIgnoreDifferences` and the live `status`"}
  steps:
    - git: {Deployment/web: {spec: {replicas: 1}}}
      app:
        spec:
          ignoreDifferences: [{group: apps, kind: Deployment, jsonPointers: [/spec/replicas]}]
          syncPolicy: {syncOptions: [RespectIgnoreDifferences=true]}
      sync: {}
    - patch: {Deployment/web: {spec: {replicas: 5}}}
    - git: {Deployment/web: {labels: {version: two}}}
      sync: {}
      until:
        <<: *synced
        objects[Deployment/web].metadata.labels.version: two
        objects[Deployment/web].spec.replicas: 5

s39-apply-out-of-sync-only:
  steps:
    - {git: {ConfigMap/a: *one, ConfigMap/b: *one}, sync: {}}
    - git: {ConfigMap/b: *two}
      sync: {syncOptions: [ApplyOutOfSyncOnly=true]}
      until:
        <<: *synced
        app.status.operationState.syncResult.resources[ConfigMap/a]: null

s40-unknown-kind:
  steps:
    - git: {ConfigMap/a: *one, Cog/c: {apiVersion: nowhere.example.com/v1}}
      sync: {}
      until: {<<: *failed, "objects[ConfigMap/a]": null}
    - sync: {syncOptions: [SkipDryRunOnMissingResource=true]}
      until: {<<: *failed, "objects[ConfigMap/a]": "*"}

s41-replace-and-force:
  steps:
    - {git: {ConfigMap/a: *one}, sync: {}}
    - git: {ConfigMap/a: *two}
      sync: {syncOptions: [Replace=true]}
      until: {<<: *synced, "objects[ConfigMap/a].metadata.uid": <uid 1>}
    - sync: {syncOptions: [Replace=true], syncStrategy: {hook: {force: true}}}
      until: {<<: *synced, "objects[ConfigMap/a].metadata.uid": <uid 2>}

s42-prune-last:
  steps:
    - {git: {ConfigMap/old: *one}, sync: {}}
    - git: {ConfigMap/old: null, Deployment/web: {}}
    - sync: {prune: true, syncOptions: [PruneLast=true]}
      until:
        app.status.operationState.message: waiting for healthy state*
        objects[ConfigMap/old]: "*"
      quiet: 2
    - {ready: [Deployment/web], until: {<<: *synced, "objects[ConfigMap/old]": null}}

s43-highest-wave-is-deleted-first:
  steps:
    - git:
        ConfigMap/a: *one
        ConfigMap/b: {<<: *held, argo: {sync-wave: 1}}
        ConfigMap/c: *one
        ConfigMap/d: {<<: *held, argo: {sync-wave: 1}}
      app: *cascading
      sync: {}
    - git: {ConfigMap/c: null, ConfigMap/d: null}
    - sync: {prune: true}
      until:
        app.status.operationState.message: waiting for deletion of /ConfigMap/d
        objects[ConfigMap/c]: "*"
    - {patch: {ConfigMap/d: *let-go}, until: {<<: *synced, "objects[ConfigMap/c]": null}}
    - event: delete-app
      until:
        objects[ConfigMap/b].metadata.deletionTimestamp: "*"
        objects[ConfigMap/a].metadata.deletionTimestamp: null
        objects[ConfigMap/a]: "*"
    - <<: *last-step
      patch: {ConfigMap/b: *let-go}
      until: {app: null, "objects[ConfigMap/a]": null}

s44-generated-hook-name:
  steps:
    - git:
        ConfigMap/a: *one
        ConfigMap/seed: {<<: *pre-sync, metadata: {name: null, generateName: seed-}}
      sync: {}
      until: {<<: *synced, "objects[ConfigMap/seed-*-presync-<seconds>]": "*"}

s45-sync-fail-hook:
  steps:
    - git: {ConfigMap/a: {data: {"bad key": x}}, Job/alarm: {argo: {hook: SyncFail}}}
      sync: {}
      until: {app.status.operationState.message: waiting for completion of hook batch/Job/alarm}
    - {ready: [Job/alarm], until: *failed}

s46-dry-run:
  steps:
    - {git: {ConfigMap/a: *one, ConfigMap/old: *one}, sync: {}}
    - git: {ConfigMap/a: *two, ConfigMap/new: *one, ConfigMap/old: null, ConfigMap/hook: *pre-sync}
    - sync: {dryRun: true, prune: true}
      until:
        <<: *succeeded
        app.status.operationState.syncResult.resources[ConfigMap/old].message: pruned (dry run)
        objects[ConfigMap/a].data.value: one
        objects[ConfigMap/new]: null
        objects[ConfigMap/old]: "*"

s47-changed-role-reference:
  steps:
    - git:
        RoleBinding/readers:
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
          subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: ada}]
      sync: {}
    - git: {RoleBinding/readers: {roleRef: {name: edit}}}
      sync: {}
      until: {<<: *synced, "objects[RoleBinding/readers].metadata.uid": <uid 2>}

s48-deny-window:
  steps:
    - git: {ConfigMap/a: *one}
      project:
        syncWindows: [&deny {kind: deny, schedule: "* * * * *", duration: 1h, applications: ["*"]}]
      app: *automated
      until: {app.status.sync.status: OutOfSync, app.status.operationState: null}
      quiet: 2
    - sync: {}
      until: {app.status.operationState.message: Sync operation blocked by sync window}
    - project: {syncWindows: [{<<: *deny, manualSync: true}]}
      until: *synced

s49-automation-switched-off:
  steps:
    - git: {ConfigMap/a: *one}
      app: {spec: {syncPolicy: {automated: {enabled: false}}}}
      until: {app.status.sync.status: OutOfSync, app.status.operationState: null}
      quiet: 2
    - {app: {spec: {syncPolicy: {automated: {enabled: true}}}}, until: *synced}

s50-what-a-cascade-spares:
  steps:
    - git:
        ConfigMap/goes: *one
        ConfigMap/opted-out: {argo: {sync-options: Delete=false}}
        ConfigMap/kept: {annotations: {helm.sh/resource-policy: keep}}
        CustomResourceDefinition/sprockets.$NAME.example.com:
          <<: *sprocket-crd
          argo:
            tracking-id: $NAME:apiextensions.k8s.io/CustomResourceDefinition:$NAME/sprockets.$NAME.example.com
      app: *cascading
      sync: {}
    - <<: *last-step
      event: delete-app
      until:
        app: null
        objects[ConfigMap/goes]: null
        objects[ConfigMap/opted-out]: "*"
        objects[ConfigMap/kept]: "*"
        objects[CustomResourceDefinition/sprockets.$NAME.example.com]: "*"

s51-owned-or-copied-is-not-pruned:
  steps:
    - {git: {ConfigMap/a: *one}, sync: {}}
    - apply:
        ConfigMap/owned: {owners: [ConfigMap/a], argo: {tracking-id: "$NAME:/ConfigMap:$NAME/owned"}}
        ConfigMap/copied: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/a"}}
        Endpoints/inferred: {argo: {tracking-id: "$NAME:/Endpoints:$NAME/inferred"}}
    - sync: {prune: true}
      until:
        <<: *synced
        objects[ConfigMap/owned]: "*"
        objects[ConfigMap/copied]: "*"
        objects[Endpoints/inferred]: "*"

s52-managed-namespace-metadata:
  steps:
    - apply: {Namespace/$NAME-own: {labels: {theirs: kept}}}
      git: {ConfigMap/a: *one}
      app:
        spec:
          destination: {namespace: $NAME-own}
          syncPolicy:
            syncOptions: [CreateNamespace=true]
            managedNamespaceMetadata: {labels: {team: shop}, annotations: {note: ours}}
      sync: {}
      until:
        <<: *synced
        objects[Namespace/$NAME-own].metadata.labels.theirs: kept
        objects[Namespace/$NAME-own].metadata.labels.team: shop

s53-history-limit:
  steps:
    - {git: {ConfigMap/a: *one}, app: {spec: {revisionHistoryLimit: 2}}, sync: {}}
    - sync: {}
    - sync: {}
      until:
        <<: *synced
        app.status.history[0].id: 1
        app.status.history[1].id: 2
        app.status.history[2]: null

s54-hook-that-expires-at-once:
  steps:
    - git: {Job/brief: {<<: *pre-sync, spec: {ttlSecondsAfterFinished: 0}}, ConfigMap/a: *one}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - ready: [Job/brief]
      until:
        <<: *synced
        app.status.operationState.syncResult.resources[Job/brief PreSync].hookPhase: Succeeded
        objects[Job/brief]: null

s55-confirmations:
  steps:
    - git:
        ConfigMap/a: {argo: {sync-options: Prune=confirm}}
        ConfigMap/b: {argo: {sync-options: Delete=confirm}}
      app: {<<: *cascading, argo: {deletion-approved: "2020-01-01T00:00:00Z"}}
      sync: {}
    - git: {ConfigMap/a: null}
    - sync: {prune: true}
      until: {app.status.operationState.message: waiting for pruning confirmation of /ConfigMap/a}
    - app: {argo: {deletion-approved: $NOW}}
      until: {<<: *synced, "objects[ConfigMap/a]": null}
      quiet: 2
    - event: delete-app
      until: {app.metadata.deletionTimestamp: "*", "objects[ConfigMap/b]": "*"}
      quiet: 2
    - <<: *last-step
      app: {argo: {deletion-approved: $NOW}}
      until: {app: null, "objects[ConfigMap/b]": null}

# Right after a cascade, stock mostly fails to wait for its PostDelete hook. So each hook has its own
# case, and Tiphys is held to the whole order elsewhere.
s56-pre-delete-hook:
  steps:
    - git: {ConfigMap/a: *one, Job/before: {argo: {hook: PreDelete}}}
      app: *cascading
      sync: {}
    - event: delete-app
      until: {"objects[Job/before]": "*", "objects[ConfigMap/a]": "*"}
    - {<<: *last-step, ready: [Job/before], until: {app: null, "objects[ConfigMap/a]": null}}

s56-post-delete-hook:
  steps:
    - git:
        ConfigMap/a: *one
        Job/after: {argo: {hook: PostDelete, hook-delete-policy: HookSucceeded}}
      sync: {}
    - event: delete-app
      until: {"objects[Job/after]": "*", app.metadata.deletionTimestamp: "*"}
    - {<<: *last-step, ready: [Job/after], until: {app: null, "objects[Job/after]": null}}

s57-deletion-without-a-cluster:
  cluster: {namespaces: $NAME}
  steps:
    - {git: {ConfigMap/a: *one}, app: *cascading, sync: {}}
    - delete: [Secret/$ARGOCD/*$NAME*]
      refresh: normal
      until: {"app.status.conditions[0].type": InvalidSpecError}
    - {<<: *last-step, event: delete-app, until: {app: null, "objects[ConfigMap/a]": "*"}}

s58-fail-on-shared-resource:
  steps:
    - apply: {ConfigMap/a: {argo: {tracking-id: "another:/ConfigMap:$NAME/a"}}}
      git: {ConfigMap/a: *one}
      sync: {syncOptions: [FailOnSharedResource=true]}
      until: {<<: *failed, app.status.operationState.message: Shared resource found*}

s59-repeated-drift:
  steps:
    - {git: {ConfigMap/a: *one}, app: *self-healing, until: *synced}
    - patch: {ConfigMap/a: *two}
      until: {<<: *synced, app.status.operationState.operation.sync.autoHealAttemptsCount: 1}
    - patch: {ConfigMap/a: *two}
      until: {<<: *synced, app.status.operationState.operation.sync.autoHealAttemptsCount: 2}
    - patch: {ConfigMap/a: *two}
      until: {<<: *synced, app.status.operationState.operation.sync.autoHealAttemptsCount: 3}

s60-sync-timeout:
  flags: [--sync-timeout=12]
  steps:
    - git: {Job/stuck: *pre-sync}
      sync: {}
      until: {<<: *failed, app.status.operationState.message: "*triggered by controller sync timeout"}

s61-impersonation:
  settings: {application.sync.impersonation.enabled: "true"}
  steps:
    - git: {ConfigMap/a: *one}
      project:
        destinationServiceAccounts: [{server: "*", namespace: "*", defaultServiceAccount: deployer}]
      sync: {}
      until:
        <<: *failed
        app.status.operationState.syncResult.resources[ConfigMap/a].message: "*is forbidden*deployer*"
    - apply:
        RoleBinding/deployer:
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
          subjects: [{kind: ServiceAccount, name: deployer, namespace: $NAME}]
    - {sync: {}, until: *synced}

a-global-project-adds-its-rules:
  settings:
    globalProjects: "[{projectName: global, labelSelector: {matchLabels: {inherits: 'yes'}}}]"
  steps:
    - apply:
        AppProject/$ARGOCD/global:
          spec: {namespaceResourceBlacklist: [{group: "", kind: Secret}]}
      git: {ConfigMap/a: *one}
      project: {}
      sync: {}
      until: *succeeded
    - patch: {AppProject/$ARGOCD/$NAME: {labels: {inherits: "yes"}}}
      quiet: 1
    - git: {Secret/s: {}}
      sync: {}
      until: {<<: *failed, "objects[Secret/s]": null}

a-cascade-spares-what-is-not-watched-any-more:
  cluster: {namespaces: "$NAME,$NAME-other"}
  steps:
    - apply: {Namespace/$NAME-other: {}}
      git: {ConfigMap/a: *one, ConfigMap/$NAME-other/b: *one}
      app: *cascading
      sync: {}
      until: *synced
    - git: {ConfigMap/$NAME-other/b: null}
    - patch: {Secret/$ARGOCD/$NAME: {stringData: {namespaces: $NAME}}}
      refresh: normal
      until: {app.status.sync.status: Synced}
    - <<: *last-step
      event: delete-app
      until: {app: null, "objects[ConfigMap/a]": null, "objects[ConfigMap/$NAME-other/b].data.value": one}

# The sandbox's repo-server gives the file signature.txt for what GnuPG says of a commit.
signature-keys:
  env: {ARGOCD_GPG_ENABLED: "true"}
  steps:
    - git: {ConfigMap/a: *one}
      project: {signatureKeys: [{keyID: 0123456789ABCDEF}]}
      sync: {}
      until: {app.status.operationState.phase: Error, "app.status.conditions[0].message": "*is not signed*"}
    - files:
        signature.txt: |
          gpg: Signature made Fri Jan  2 03:04:05 2026 UTC
          gpg:                using RSA key FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF
          gpg: Good signature from "Other <other@example.com>" [ultimate]
      until: {"app.status.conditions[0].message": "*this key is not allowed*"}
    - files:
        signature.txt: |
          gpg: Signature made Fri Jan  2 03:04:05 2026 UTC
          gpg:                using RSA key FFFFFFFFFFFFFFFFFFFFFFFF0123456789ABCDEF
          gpg: BAD signature from "Ours <ours@example.com>" [ultimate]
      sync: {}
      until: {app.status.operationState.phase: Error, app.operation: null, "objects[ConfigMap/a]": null}
    - files:
        signature.txt: |
          gpg: Signature made Fri Jan  2 03:04:05 2026 UTC
          gpg:                using RSA key FFFFFFFFFFFFFFFFFFFFFFFF0123456789ABCDEF
          gpg: Good signature from "Ours <ours@example.com>" [ultimate]
      sync: {}
      until: *synced

s62-project-in-use-is-held:
  steps:
    - {git: {ConfigMap/a: *one}, project: {}}
    - patch:
        AppProject/$ARGOCD/$NAME:
          metadata: {finalizers: [resources-finalizer.argocd.argoproj.io, example.com/hold]}
      delete: [AppProject/$ARGOCD/$NAME]
      until: {"objects[AppProject/$ARGOCD/$NAME].metadata.finalizers[1]": example.com/hold}
      quiet: 2
    # Stock looks at the project again only when that changes, or at its next resync.
    - {event: delete-app, until: {app: null}, racy: ["objects[AppProject*"]}
    - patch: {AppProject/$ARGOCD/$NAME: {labels: {touched: "yes"}}}
      until: {"objects[AppProject/$ARGOCD/$NAME].metadata.finalizers[0]": example.com/hold}
