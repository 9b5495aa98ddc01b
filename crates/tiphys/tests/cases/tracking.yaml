# Which live objects belong to an Application.

anchors:
  by-label: &by-label
    settings: {application.resourceTrackingMethod: label, application.instanceLabelKey: example.com/app}
  by-both: &by-both
    settings: {application.resourceTrackingMethod: annotation+label, installationID: first}

by-annotation:
  steps:
    - git: {ConfigMap/a: {}, ClusterRole/$NAME: {}}
      sync: {}
    - apply:
        ConfigMap/copied: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/a"}}
        ConfigMap/malformed: {argo: {tracking-id: $NAME}}
        ConfigMap/labelled: {labels: {app.kubernetes.io/instance: $NAME}}
        ConfigMap/foreign: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/foreign", installation-id: other}}
        ConfigMap/extraneous: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/extraneous", compare-options: IgnoreExtraneous}}
      refresh: normal
      until: {app.status.sync.status: Synced, "app.status.resources[ConfigMap/extraneous].status": OutOfSync}
    - apply: {ConfigMap/extra: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/extra"}}}
      until: {app.status.sync.status: OutOfSync}
    - patch: {ConfigMap/extra: {argo: {tracking-id: null}}}
      until: {app.status.sync.status: Synced}

by-label:
  <<: *by-label
  steps:
    - git: {ConfigMap/a: {}, Gadget/$NAME: {}}
      sync: {}
    - apply:
        ConfigMap/extra: {labels: {example.com/app: $NAME}}
        ConfigMap/owned: {labels: {example.com/app: $NAME}, owners: [ConfigMap/a]}
        ConfigMap/annotated: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/annotated"}}
      refresh: normal
      until: {"app.status.resources[ConfigMap/extra].requiresPruning": true}

by-annotation-and-label:
  <<: *by-both
  steps:
    - git: {ConfigMap/a: {}, Gadget/$NAME: {metadata: {namespace: elsewhere}}}
      sync: {}
    - apply:
        ConfigMap/ours: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/ours", installation-id: first}}
        ConfigMap/unmarked: {argo: {tracking-id: "$NAME:/ConfigMap:$NAME/unmarked"}}
      until: {"app.status.resources[ConfigMap/ours]": "*", "app.status.resources[ConfigMap/unmarked]": null}

a-shared-resource:
  steps:
    - apply:
        ConfigMap/a: {argo: {tracking-id: "team_other:/ConfigMap:$NAME/a"}}
        ConfigMap/untracked: {}
      git: {ConfigMap/a: {}, ConfigMap/untracked: {}}
      until: {"app.status.conditions[0].type": SharedResourceWarning}
    - sync: {}
      until: {app.status.conditions: null, app.operation: null}

a-target-that-has-an-owner:
  steps:
    - apply: {Widget/owner: {}, ConfigMap/a: {owners: [Widget/owner]}}
      git: {ConfigMap/a: {data: {v: "1"}}}
      sync: {}
    - git: {ConfigMap/a: null}

settings-are-followed-live:
  steps:
    - git: {Widget/w: {}, Secret/s: {}}
      sync: {}
    - settings: {resource.customizations.health.example.com_Widget: "return {status = 'Degraded'}"}
      until: {app.status.health.status: Degraded, "tree.nodes[Widget/w].health.status": Degraded}
    - settings: {application.resourceTrackingMethod: label}
      until: {app.status.sync.status: OutOfSync}
    - settings: {application.resourceTrackingMethod: null, resource.exclusions: [{apiGroups: [""], kinds: [Secret]}]}
      refresh: hard
      until: {"app.status.conditions[0].type": ExcludedResourceWarning}
