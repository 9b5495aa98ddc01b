# Built-in rules, scripts, and how they fold into the Application's health.

anchors:
  overrides: &overrides
    kinds: [example.com/v1/Broken, example.com/v1/Library, example.com/v1/Closed, wild.example.com/v1/Any]
    settings:
      resource.customizations.health.example.com_Widget: return obj.verdict
      resource.customizations.health.example.com_Broken: |
        local hs = {}
        for _, condition in ipairs(obj.status.conditions) do hs.status = condition.type end
        return hs
      resource.customizations.useOpenLibs.example.com_Library: "true"
      resource.customizations.health.example.com_Library: |
        local seen = {}
        for _, word in ipairs(obj.words) do seen[word] = #word end
        local parts = {}
        for word, length in pairs(seen) do table.insert(parts, string.format("%s=%d", word:upper(), length)) end
        local day = os.date("!%F %X", os.time({year = "2024", month = "02", day = 29}))
        return {status = "Suspended", message = table.concat(parts, ",") .. " " .. obj.ratio * 2 .. " a\.b " .. day}
      resource.customizations.health.example.com_Closed: |
        return {status = "Healthy", message = string.lower(obj.metadata.name)}
      resource.customizations.health.PersistentVolumeClaim: |
        return {status = "Healthy", message = "waits for its first consumer"}
      resource.customizations.health.argoproj.io_Application: |
        if obj.status and obj.status.health then return {status = obj.status.health.status} end
        return {status = "Progressing"}
      resource.customizations: |
        "wild.*/*":
          health.lua: return {status = "Degraded", message = obj.kind}
  container: &container {name: main, image: "example.com/app:1", imageID: "", ready: false, restartCount: 0}

deployment-rollout:
  steps:
    - git: {Deployment/web: {spec: {replicas: 2}}}
      until: {app.status.health.status: Missing}
    - sync: {}
    - status: {Deployment/web: {observedGeneration: 1, replicas: 1, updatedReplicas: 1}}
      refresh: normal
    - status: {Deployment/web: {replicas: 3, updatedReplicas: 2}}
      refresh: normal
    - status: {Deployment/web: {replicas: 2}}
      refresh: normal
    - ready: [Deployment/web]
      until: {app.status.health.status: Healthy}
    - status: {Deployment/web: {conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]}}
      until: {app.status.health.status: Degraded}
    - patch: {Deployment/web: {spec: {paused: true}}}
      until: {app.status.health.status: Suspended}

stateful-sets:
  steps:
    - git:
        StatefulSet/partitioned: {spec: {replicas: 3, updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}}}
        StatefulSet/on-delete: {spec: {updateStrategy: {type: OnDelete}}}
        StatefulSet/rolling: {spec: {updateStrategy: {type: RollingUpdate}}}
      sync: {}
    - status:
        StatefulSet/partitioned: {observedGeneration: 1, replicas: 3, readyReplicas: 3, updatedReplicas: 1}
        StatefulSet/on-delete: {observedGeneration: 1, replicas: 1}
        StatefulSet/rolling: {observedGeneration: 1, replicas: 1, readyReplicas: 1, currentRevision: a, updateRevision: b}
      refresh: normal
    - status: {StatefulSet/rolling: {currentRevision: b, currentReplicas: 1}}
      ready: [StatefulSet/partitioned, StatefulSet/on-delete]
      until: {app.status.health.status: Healthy}

daemon-sets-and-replica-sets:
  steps:
    - git:
        DaemonSet/agent: {}
        DaemonSet/on-delete: {spec: {updateStrategy: {type: OnDelete}}}
        ReplicaSet/web: {}
      sync: {}
    - status:
        DaemonSet/agent: {observedGeneration: 1, desiredNumberScheduled: 2, updatedNumberScheduled: 1}
        DaemonSet/on-delete: {observedGeneration: 1, desiredNumberScheduled: 2, numberAvailable: 2}
        ReplicaSet/web: {observedGeneration: 1}
      refresh: normal
    - status:
        DaemonSet/agent: {updatedNumberScheduled: 2, numberAvailable: 1}
        ReplicaSet/web: {conditions: [{type: ReplicaFailure, status: "True", message: over quota}]}
      until: {app.status.health.status: Degraded}

pods:
  steps:
    - git:
        Pod/pulling: {}
        Pod/crashed: {}
        Pod/serving: {}
        Pod/killed: {spec: {restartPolicy: Never}}
        Pod/exited: {spec: {restartPolicy: Never}}
        Pod/done: {spec: {restartPolicy: Never}}
      sync: {}
    - status:
        Pod/pulling: {containerStatuses: [{<<: *container, state: {waiting: {reason: ImagePullBackOff, message: no such image}}}]}
        Pod/crashed:
          phase: Running
          containerStatuses: [{<<: *container, restartCount: 3, state: {running: {}}, lastState: {terminated: {exitCode: 1}}}]
        Pod/killed: {phase: Failed, containerStatuses: [{<<: *container, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}
        Pod/exited: {phase: Failed, containerStatuses: [{<<: *container, state: {terminated: {exitCode: 2}}}]}
      ready: [Pod/serving, Pod/done]
      until: {"tree.nodes[Pod/exited].health.message": container "main" failed with exit code 2}

jobs:
  kept: {"tree.nodes[Job/paused].health.message": A suspended Job's message}
  steps:
    - git: {Job/passes: {}, Job/fails: {}, Job/paused: {spec: {suspend: true}}}
      sync: {}
    - ready: [Job/passes]
      status: {Job/paused: {conditions: [{type: Suspended, status: "True", message: on hold}]}}
      until: {app.status.health.status: Progressing}
    - fail: [Job/fails]
      until: {app.status.health.status: Degraded}

load-balancers-and-claims:
  steps:
    - git:
        Service/inside: {}
        Service/outside: {spec: {type: LoadBalancer}}
        Ingress/web: {spec: {defaultBackend: {service: {name: inside, port: {number: 80}}}}}
        PersistentVolumeClaim/data: {}
      sync: {}
    - ready: [Service/outside, Ingress/web, PersistentVolumeClaim/data]
      until: {app.status.health.status: Healthy}
    - status: {PersistentVolumeClaim/data: {phase: Lost}}
      until: {app.status.health.status: Degraded}

autoscalers-in-two-versions:
  steps:
    - git:
        HorizontalPodAutoscaler/new: &autoscaler {spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
        HorizontalPodAutoscaler/old: {<<: *autoscaler, apiVersion: autoscaling/v1}
      sync: {}
    - status:
        HorizontalPodAutoscaler/new: {desiredReplicas: 1, conditions: [{type: AbleToScale, status: "True", message: ready}]}
        HorizontalPodAutoscaler/old: {desiredReplicas: 1, conditions: [{type: AbleToScale, status: "False", reason: FailedGetScale, message: no target}]}
      until: {app.status.health.status: Degraded}

workflow:
  kinds: [argoproj.io/v1alpha1/Workflow]
  steps:
    - git: {Workflow/build: {}}
      sync: {}
    - status: {Workflow/build: {phase: Failed, message: step 2 failed}}
      until: {app.status.health.status: Degraded}

bundled-scripts:
  kinds: [cert-manager.io/v1/Certificate, s3.aws.upbound.io/v1beta1/Bucket]
  steps:
    - git:
        CronJob/nightly: {spec: {suspend: true}}
        PodDisruptionBudget/web: {spec: {minAvailable: 1}}
        Certificate/web: {}
        Bucket/logs: {}
      sync: {}
    - status:
        Certificate/web: {conditions: [{type: Ready, status: "True", message: issued}]}
        Bucket/logs: {conditions: [{type: Synced, status: "False", message: denied}]}
      until: {"tree.nodes[Bucket/logs].health.status": Degraded, "tree.nodes[Certificate/web].health.status": Healthy}

pending-deletion:
  steps:
    - git: {ConfigMap/held: {metadata: {finalizers: [example.com/hold]}}}
      sync: {}
    - delete: [ConfigMap/held]
      until: {"tree.nodes[ConfigMap/held].health.message": Pending deletion}
    - patch: {ConfigMap/held: {metadata: {finalizers: null}}}
      until: {app.status.health.status: Missing}

what-does-not-count:
  steps:
    - git:
        ConfigMap/plain: {}
        Deployment/ignored: {argo: {ignore-healthcheck: true}}
        Deployment/skipped: {argo: {hook: Skip}}
      sync: {}
    - git: {Deployment/absent: {}}
      apply: {Pod/child: {owners: [ConfigMap/plain], status: {phase: Failed}}}
      until: {app.status.health.status: Healthy, app.status.sync.status: OutOfSync}

script-results:
  <<: *overrides
  steps:
    - git:
        Widget/nothing: {}
        Widget/empty: {verdict: {}}
        Widget/numeric: {verdict: {status: Degraded, message: 7}}
        Widget/suspended: {verdict: {status: Suspended, message: resting}}
      sync: {}
    - git: {Widget/misspelt: {verdict: {status: healthy}}}
      sync: {}
      until: {app.status.health.status: Unknown, app.operation: null}

script-errors:
  <<: *overrides
  steps:
    - git: {Broken/thing: {}}
      sync: {}
    - status: {Broken/thing: {other: 1}}
      refresh: normal
    - status: {Broken/thing: {conditions: [{type: Healthy}]}}
      until: {app.status.health.status: Healthy, app.status.conditions: null}

script-returns-no-table:
  <<: *overrides
  steps:
    - git: {Widget/text: {verdict: Healthy}}
      sync: {}

script-libraries:
  <<: *overrides
  steps:
    - git: {Library/open: {words: [zebra, ant, mole], ratio: 1.25}, Closed/shut: {}}
      sync: {}

overrides-beat-built-in-rules:
  <<: *overrides
  steps:
    - git: {PersistentVolumeClaim/data: {}, Any/thing: {}}
      sync: {}
      until: {"tree.nodes[PersistentVolumeClaim/data].health.status": Healthy, app.status.health.status: Degraded, app.operation: null}

child-applications:
  <<: *overrides
  steps:
    - git:
        child:Deployment/web: {}
        Application/$ARGOCD/$NAME-child:
          spec:
            project: default
            source: {repoURL: $REPO, path: child}
            destination: {server: $SERVER, namespace: $NAME}
      sync: {}
    - patch: {Application/$NAME-child: {operation: {sync: {}}}}
      until: {app.status.health.status: Progressing, "others[$NAME-child].app.operation": null}
    - ready: [Deployment/web]
      until: {app.status.health.status: Healthy}
