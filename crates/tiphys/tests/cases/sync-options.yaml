# The rarer options and turns of a sync.
anchors:
  - &failed {app.status.operationState.phase: Failed, app.operation: null}
  - &synced {app.status.operationState.phase: Succeeded, app.status.sync.status: Synced}
  - &one {data: {value: one}}
  - &two {data: {value: two}}

local-manifests:
  kept: {"*ConfigMap/local*": Local manifests without tracking marks}
  steps:
    - git: {ConfigMap/a: *one}
      sync:
        manifests: ['{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "local"}}']
      until: {app.status.operationState.phase: Succeeded, "objects[ConfigMap/local]": "*"}

unknown-field:
  steps:
    - {git: {ConfigMap/a: {surprise: 1}}, sync: {}}
    - {git: {ConfigMap/a: *two}, sync: {syncOptions: [Validate=false]}}

from-client-side-to-server-side-and-back:
  steps:
    - {git: {ConfigMap/a: {data: {kept: a, removed: b}}}, sync: {}}
    - {git: {ConfigMap/a: {data: {removed: null}}}, sync: {syncOptions: [ServerSideApply=true]}}
    - git: {ConfigMap/a: {<<: *two, argo: {sync-options: ServerSideApply=false}}}
      sync: {syncOptions: [ServerSideApply=true]}

force-recreates-an-immutable-object:
  steps:
    - {git: {ConfigMap/a: {immutable: true, <<: *one}}, sync: {}}
    - git: {ConfigMap/a: *two}
      sync: {syncStrategy: {apply: {force: true}}}
      until: {<<: *synced, "objects[ConfigMap/a].metadata.uid": <uid 2>}

namespace-in-the-manifests:
  steps:
    - git:
        Namespace/$NAME-own: {argo: {sync-wave: 2}}
        ConfigMap/a: *one
        ClusterRole/$NAME: {argo: {hook: PostSync}, rules: []}
      app: {spec: {destination: {namespace: $NAME-own}}}
      sync: {}
      until: *synced

hook-of-two-phases:
  steps:
    - git: {ConfigMap/a: *one, ConfigMap/hook: {argo: {hook: "PreSync,PostSync"}}}
      sync: {}
      until: {<<: *synced, "objects[ConfigMap/hook].metadata.uid": <uid 2>}

hook-failed-policy:
  steps:
    - git:
        Job/check: {argo: {hook: Sync, hook-delete-policy: HookFailed}}
        ConfigMap/alarm: {argo: {hook: SyncFail}}
      sync: {}
      until: {app.status.operationState.message: waiting for completion*}
    - {fail: [Job/check], until: {<<: *failed, "objects[Job/check]": null}}

awaited-object-is-deleted:
  steps:
    - git: {Deployment/web: {}, ConfigMap/late: {argo: {sync-wave: 1}}}
      sync: {}
      until: {app.status.operationState.message: waiting for healthy state*}
      quiet: 2
    - {delete: [Deployment/web], until: *failed}

sync-without-a-project:
  steps:
    - {git: {ConfigMap/a: *one}, app: {spec: {project: absent}}}
    - sync: {}
      until: {app.status.operationState.phase: Error}
      kept:
        app.status.operationState.syncResult: A sync whose project does not exist
        events[OperationCompleted].message: A sync whose project does not exist

operation-without-a-sync:
  steps:
    - git: {ConfigMap/a: *one}
      operation: {info: [{name: why, value: none}]}
      until: {app.status.operationState.phase: Error}

a-commit-during-an-automated-sync-follows-it:
  racy: ["events[Updated*"]
  steps:
    - git: {Job/migrate: {argo: {hook: PreSync}}, ConfigMap/a: *one}
      app: {spec: {syncPolicy: {automated: {}}}}
      until: {app.status.operationState.message: waiting for completion*}
    - {git: {ConfigMap/a: *two, Job/migrate: null}, racy: ["*"], until: {app.status.sync.revision: $REV2}}
    - {ready: [Job/migrate], racy: ["*"], until: {<<: *synced, "objects[ConfigMap/a].data.value": two}}

a-manual-sync-of-a-new-commit-is-not-rolled-back:
  steps:
    - {git: {ConfigMap/a: *one}, app: {spec: {syncPolicy: {automated: {selfHeal: true}}}}, until: *synced}
    - git: {ConfigMap/a: *two}
      sync: {}
      racy: ["*"]
      until: {<<: *synced, app.status.sync.revision: $REV2}
      untilTiphys: {"app.status.history[1].revision": $REV2, "app.status.history[2]": null}
