# Owners, node info, networking, hosts, orphans and the summary.

anchors:
  labelled: &labelled
    flags: [--persist-resource-health]
    settings:
      resource.customLabels: team, tier
      application.allowedNodeLabels: example.com/zone,absent
  status: &status {name: main, image: "example.com/app:1", imageID: "", ready: false, restartCount: 0}
  backend: &backend {service: {name: web, port: {number: 80}}}

descendants:
  steps:
    - git: {Deployment/web: {}}
      sync: {}
    - apply:
        ReplicaSet/web-1: {owners: [Deployment/web], annotations: {deployment.kubernetes.io/revision: "3"}}
        Pod/web-1-a: {owners: [ReplicaSet/web-1], labels: {app: web}}
        Pod/web-1-b: {owners: [ReplicaSet/web-1], spec: {initContainers: [{name: setup, image: "example.com/setup:2"}]}}
        ControllerRevision/web-7: {owners: [Deployment/web], revision: 7, data: {}}
      until: {"app.status.summary.images[1]": "example.com/setup:2"}
    - ready: [Pod/web-1-a]
      until: {"tree.nodes[Pod/web-1-a].health.status": Healthy}
    - delete: [ReplicaSet/web-1]
      until: {app.status.summary.images: null}

owners-across-scopes:
  steps:
    - git: {Gadget/$NAME: {}}
      sync: {}
    - apply:
        Namespace/$NAME-far: {}
        Gadget/$NAME-part: {owners: [Gadget/$NAME]}
        ConfigMap/near: {owners: [Gadget/$NAME]}
        ConfigMap/$NAME-far/far: {owners: [Gadget/$NAME-part]}
        Secret/grandchild: {owners: [ConfigMap/near]}
      refresh: normal
      until: {"tree.nodes[Secret/grandchild]": "*", "tree.nodes[ConfigMap/$NAME-far/far]": "*"}

owner-cycle:
  steps:
    - git: {ConfigMap/root: {}}
      sync: {}
    - apply:
        Widget/a: {owners: [ConfigMap/root]}
        Widget/b: {owners: [Widget/a]}
      patch: {Widget/a: {owners: [ConfigMap/root, Widget/b]}}
      refresh: normal

inferred-owners:
  kinds: [operators.coreos.com/v1/OperatorGroup, operators.coreos.com/v1/ClusterServiceVersion]
  steps:
    - git:
        Service/web: {}
        OperatorGroup/all: {}
        StatefulSet/db:
          spec:
            volumeClaimTemplates:
              - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
      sync: {}
    - apply:
        Endpoints/web: {}
        ClusterServiceVersion/operator: {annotations: {olm.operatorGroup: all}}
        PersistentVolumeClaim/data-db-0: {}
        PersistentVolumeClaim/logs-db-0: {}
      refresh: normal
      until: {"tree.nodes[PersistentVolumeClaim/data-db-0]": "*", "tree.nodes[Endpoints/web]": "*"}

a-tracked-claim-of-a-stateful-set-is-not-pruned:
  steps:
    - git:
        StatefulSet/db:
          spec:
            volumeClaimTemplates:
              - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
      sync: {}
    - apply:
        PersistentVolumeClaim/data-db-0: {argo: {tracking-id: "$NAME:/PersistentVolumeClaim:$NAME/data-db-0"}}
        Secret/token:
          type: kubernetes.io/service-account-token
          argo: {tracking-id: "$NAME:/Secret:$NAME/token"}
          annotations: {kubernetes.io/service-account.name: bot, kubernetes.io/service-account.uid: unknown}
      refresh: normal
    - sync: {prune: true}
      until: {app.operation: null, "objects[PersistentVolumeClaim/data-db-0].status.phase": Pending, "objects[Secret/token]": "*"}

forbidden-children:
  steps:
    - project: {namespaceResourceBlacklist: [{group: "", kind: Secret}]}
      git: {ConfigMap/root: {}}
      sync: {}
    - apply:
        Secret/hidden: {owners: [ConfigMap/root]}
        Widget/under-hidden: {owners: [Secret/hidden]}
        Widget/shown: {owners: [ConfigMap/root]}
      until: {"tree.nodes[Widget/shown]": "*", "tree.nodes[Widget/under-hidden]": null}

pod-reasons:
  steps:
    - git:
        Pod/gated: {spec: {schedulingGates: [{name: example.com/gate}]}}
        Pod/initialising: &with-init
          spec:
            initContainers:
              - {name: proxy, image: "example.com/proxy:1", restartPolicy: Always}
              - {name: setup, image: "example.com/setup:1"}
        Pod/init-failed: *with-init
        Pod/half-done:
          spec: {restartPolicy: Never, containers: [{name: main, image: "example.com/app:1"}, {name: second, image: "example.com/app:1"}]}
        Pod/evicted: {}
        Pod/leaving: {metadata: {finalizers: [example.com/hold]}}
      sync: {}
    - status:
        Pod/initialising:
          initContainerStatuses:
            - {<<: *status, name: proxy, started: true, ready: true, restartCount: 1, state: {running: {}}}
            - {<<: *status, name: setup, state: {running: {}}}
        Pod/init-failed:
          initContainerStatuses: [{<<: *status, name: proxy, state: {terminated: {exitCode: 137, signal: 9}}}]
        Pod/half-done:
          phase: Running
          containerStatuses:
            - {<<: *status, state: {terminated: {exitCode: 0, reason: Completed}}}
            - {<<: *status, name: second, ready: true, state: {running: {}}}
        Pod/evicted: {phase: Failed, reason: Evicted, message: out of disk}
      delete: [Pod/leaving]
      refresh: normal

hosts:
  <<: *labelled
  steps:
    - apply:
        Node/$NAME:
          labels: {example.com/zone: a, example.com/rack: "7"}
          status: {capacity: {cpu: "4", memory: 8Gi, pods: "110"}, nodeInfo: {osImage: Linux, kubeletVersion: v1.34.0}}
        Pod/neighbour: &neighbour
          spec: {nodeName: $NAME, containers: [{name: main, image: "example.com/app:1", resources: {requests: {cpu: "1"}}}]}
        Pod/finished: {<<: *neighbour, status: {phase: Succeeded}}
      git:
        Pod/ours:
          spec:
            nodeName: $NAME
            initContainers:
              - {name: proxy, image: "example.com/proxy:1", restartPolicy: Always, resources: {requests: {cpu: 50m, memory: 1Mi}}}
              - {name: setup, image: "example.com/setup:1", resources: {requests: {cpu: 500m}}}
            containers: [{name: main, image: "example.com/app:1", resources: {requests: {cpu: 100m, memory: 64Mi}}}]
        Pod/whole:
          spec: {nodeName: $NAME, resources: {requests: {cpu: 300m, memory: 32Mi}}}
        Pod/elsewhere: {spec: {nodeName: unknown}}
      sync: {}
      until: {"tree.hosts[0].resourcesInfo[0].requestedByNeighbors": 1000, app.operation: null}
    - status: {Pod/ours: {containerStatuses: [{<<: *status, resources: {requests: {cpu: "2"}}, allocatedResources: {memory: 128Mi}}]}}
      refresh: normal

custom-labels-and-revisions:
  <<: *labelled
  steps:
    - git:
        ConfigMap/both: {labels: {tier: "", team: blue, other: x}}
        Widget/rollout: {annotations: {rollout.argoproj.io/revision: "12"}}
        Widget/unreadable: {annotations: {deployment.kubernetes.io/revision: abc}}
        Widget/numbered: {revision: 4}
      sync: {}
      kept: {"tree.nodes[Widget/numbered].info": A top-level `revision` field}

persisted-resource-health:
  <<: *labelled
  steps:
    - git: {Deployment/web: {}, ConfigMap/plain: {}, Service/ignored: {argo: {ignore-healthcheck: true}}}
    - sync: {}
    - ready: [Deployment/web]
      until: {"app.status.resources[Deployment/web].health.status": Healthy, app.status.resourceHealthSource: null}

ingress-links:
  steps:
    - git:
        Service/web: {spec: {type: LoadBalancer}}
        Service/headless: {spec: {clusterIP: None, selector: null}}
        Ingress/plain:
          spec:
            rules:
              - {host: a.example.com, http: {paths: [{path: /api/*, pathType: ImplementationSpecific, backend: *backend}]}}
              - {http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: other, port: {number: 80}}}}]}}
              - {host: empty.example.com}
        Ingress/secure:
          spec: &secure
            tls: [{hosts: [unrelated.example.com], secretName: tls}]
            rules: [{host: b.example.com, http: {paths: [{path: /, pathType: Prefix, backend: *backend}]}}]
        Ingress/quiet: {argo: {ignore-default-links: true}, spec: *secure}
      sync: {}
    - status:
        Ingress/plain: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: lb.example.com}]}}
        Service/web: {loadBalancer: {ingress: [{ip: 192.0.2.2, hostname: both.example.com}]}}
      until: {"app.status.summary.externalURLs[*]": "http://192.0.2.1/"}

link-annotations:
  steps:
    - app: {annotations: {link.argocd.argoproj.io/own: "https://app.example.com"}}
      git:
        ConfigMap/links:
          annotations:
            link.argocd.argoproj.io/bare: https://example.com/a b
            link.argocd.argoproj.io/titled: Docs|HTTP://example.com/docs
            link.argocd.argoproj.io/other-scheme: Files|ftp://example.com
            link.argocd.argoproj.io/relative: /path
            link.argocd.argoproj.io/template: https://{{host}}/
            link.argocd.argoproj.io/bad-port: https://example.com:port/
            link.argocd.argoproj.io/bad-escape: https://example.com/100%
            link.argocd.argoproj.io/query: https://example.com/?q=100%
        Service/web: {annotations: {link.argocd.argoproj.io/site: "https://web.example.com"}}
      sync: {}

istio:
  kinds: [networking.istio.io/v1/VirtualService, networking.istio.io/v1/ServiceEntry]
  steps:
    - git:
        VirtualService/routes:
          spec: {http: [{route: [{destination: {host: web}}, {destination: {host: db.data.svc.cluster.local}}]}, {redirect: {uri: /}}]}
        ServiceEntry/selecting: {spec: {workloadSelector: {labels: {app: web}}}}
        ServiceEntry/external: {spec: {hosts: [example.com]}}
      sync: {}

orphans:
  steps:
    - project: {orphanedResources: {warn: true, ignore: [{kind: ConfigMap, name: "ignored-*"}, {group: example.com}]}}
      git: {ConfigMap/managed: {}}
      sync: {}
    - apply:
        ConfigMap/stray: {}
        Secret/stray-child: {owners: [ConfigMap/stray]}
        ConfigMap/of-a-deleted-app: {argo: {tracking-id: "gone:/ConfigMap:$NAME/of-a-deleted-app"}}
        ConfigMap/ignored-one: {}
        ConfigMap/kube-root-ca.crt: {}
        ServiceAccount/default: {}
        Widget/ignored: {}
      refresh: normal
      until: {"app.status.conditions[0].message": Application has 3 orphaned resources}
    - apply: {Service/unasked: {}}
      until: {"app.status.conditions[0].message": Application has 4 orphaned resources}
    - project: {orphanedResources: {warn: false}}
      until: {app.status.conditions: null, "tree.orphanedNodes[ConfigMap/stray]": "*"}

orphans-exclude-other-applications:
  steps:
    - project: {orphanedResources: {warn: true}}
      git: {ConfigMap/ours: {}, "other:ConfigMap/theirs": {}}
      apply:
        Application/$ARGOCD/$NAME-other:
          argo: {managed-by-url: "https://argocd.example.com"}
          spec:
            project: default
            source: {repoURL: $REPO, path: other}
            destination: {server: $SERVER, namespace: $NAME}
            syncPolicy: {automated: {}}
      sync: {}
    - delete: [Application/$NAME-other]
    - refresh: normal
      until: {"tree.orphanedNodes[ConfigMap/theirs]": "*"}
