# What the generator chooses from.
#
#   key?:            may be left out, and now and then is null
#   {$one: [...]}    one of these
#   {$some: [...]}   a list of any of these, in any order
#   {$many: [...]}   the same, never empty
#   $NAME            the object's name
parts:
  - &flag {$one: [true, false]}
  - &count {$one: [0, 1, 3]}
  - &labels {tier?: {$one: [web, db, ""]}, team?: blue}
  - &selector {matchLabels?: *labels, matchExpressions?: {$some: [{key: zone, operator: Exists, values?: []}, {key: os, operator: In, values: {$many: [a, b]}}]}}
  - &resources
    limits?: {cpu?: {$one: [2, "2", 2000m, 2.5, "3e0"]}, memory?: {$one: [1Gi, 1024Mi, 1.5Gi, 2G, 2000000000, 1.1Gi]}}
    requests?: {cpu?: {$one: [0.1, 100m, "0.25", "1.500", 100u, 0]}, memory?: {$one: [64Mi, 65536Ki, 0.5Gi, "1e6"]}}
  - &probe
    $one:
      - {httpGet: {port: {$one: [80, http]}, path?: {$one: [/ready, /, ""]}, scheme?: {$one: [HTTP, HTTPS]}, httpHeaders?: {$some: [{name: a, value?: b}]}}, initialDelaySeconds?: *count, periodSeconds?: {$one: [0, 5, 10]}}
      - {grpc: {port: 81, service?: {$one: ["", health]}}, failureThreshold?: *count}
      - {exec: {command: [check]}, timeoutSeconds?: *count}
  - &container
    image: {$one: [app, "app:1", "app:latest", "example.com:5000/app", "app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"]}
    imagePullPolicy?: {$one: [Always, IfNotPresent, ""]}
    args?: {$some: [--a, "--b=<&>", ""]}
    workingDir?: {$one: ["", /work]}
    tty?: *flag
    env?:
      $some:
        - {name: PLAIN, value?: {$one: ["", one, two]}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name, apiVersion?: v1}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor?: {$one: [1, 1m, 1000m]}}}}
        - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: k, optional?: *flag}}}
    envFrom?: {$some: [{configMapRef: {name: common}, prefix?: {$one: ["", X_]}}]}
    resources?: *resources
    securityContext?: {runAsUser?: *count, privileged?: false, capabilities?: {drop?: {$some: [ALL]}}}
  - &pod
    containers:
      $many:
        - <<: *container
          name: main
          ports?:
            $some:
              - {containerPort: 80, name?: http, protocol?: TCP, hostPort?: 0}
              - {containerPort: 53, protocol?: TCP}
              - {containerPort: 53, protocol: UDP}
          readinessProbe?: *probe
          lifecycle?: {preStop?: {httpGet: {port: 80}}}
          volumeMounts?: {$some: [{name: data, mountPath: /a, readOnly?: *flag}, {name: data, mountPath: /b, subPath?: {$one: ["", b]}}]}
        - {<<: *container, name: helper}
    initContainers?: {$some: [{<<: *container, name: init}]}
    volumes:
      $one:
        - [&data {$one: [{name: data}, {name: data, emptyDir: {sizeLimit?: {$one: [1Gi, 1024Mi]}, medium?: ""}}, {name: data, secret: {secretName: s, defaultMode?: {$one: [420, 0]}}}]}]
        - - {name: host, hostPath: {path: /tmp, type?: {$one: ["", Directory]}}}
          - *data
          - name: more
            projected:
              sources:
                $many:
                  - {serviceAccountToken: {path: token, expirationSeconds?: {$one: [3600, 7200]}}}
                  - {downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}, {path: cpu, resourceFieldRef: {containerName: main, resource: limits.cpu}}]}}
                  - {configMap: {name: c, items?: []}}
        - - *data
          - {name: more, ephemeral: {volumeClaimTemplate: {metadata?: {}, spec: &claim {accessModes: [ReadWriteOnce], volumeMode?: Filesystem, storageClassName?: "", resources: {requests: {storage: {$one: [1Gi, 1024Mi]}}}}}}}
    serviceAccountName?: {$one: ["", runner]}
    automountServiceAccountToken?: *flag
    hostNetwork?: *flag
    dnsPolicy?: {$one: [ClusterFirst, Default, ""]}
    terminationGracePeriodSeconds?: {$one: [0, 30, 60]}
    nodeSelector?: *labels
    securityContext?: {fsGroup?: *count, supplementalGroups?: {$some: [1, 2]}}
    imagePullSecrets?: {$some: [{name: first}, {name: second}]}
    tolerations?: {$some: [{key: a, operator: Exists, effect?: ""}, {key: b, value?: {$one: ["", x]}, effect: NoExecute, tolerationSeconds?: *count}]}
    affinity?: {podAntiAffinity?: {preferredDuringSchedulingIgnoredDuringExecution?: [{weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector?: *selector}}]}}
    topologySpreadConstraints?: {$some: [{topologyKey: zone, maxSkew: {$one: [1, 2]}, whenUnsatisfiable: DoNotSchedule}, {topologyKey: host, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]}
  - &workload
    selector: {matchLabels: {app: $NAME}}
    template: {metadata: {labels: {<<: *labels, app: $NAME}, annotations?: *labels, creationTimestamp?: null}, spec: *pod}
    minReadySeconds?: *count
    revisionHistoryLimit?: {$one: [0, 10]}
  - &job
    template: {metadata?: {labels?: *labels}, spec: {<<: *pod, restartPolicy: Never}}
    backoffLimit?: {$one: [0, 6]}
    parallelism?: *count
    suspend?: *flag
    podFailurePolicy?: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status?: "True"}]}]}
  - &servicePorts
    $many:
      - {name: http, port: 80, targetPort?: {$one: [0, 80, 8080, http]}, protocol?: TCP, appProtocol?: http}
      - {name: dns-tcp, port: 53, protocol?: TCP}
      - {name: dns, port: 53, protocol: UDP}
  - &rules {$some: [{apiGroups: [""], resources: {$many: [pods, secrets]}, verbs: [get], resourceNames?: []}, {apiGroups: [apps], resources: ["*"], verbs: {$many: [get, list]}}]}
  - &binding
    roleRef: {kind: ClusterRole, name: nothing, apiGroup?: rbac.authorization.k8s.io}
    subjects?: {$some: [{kind: User, name: ada, apiGroup?: rbac.authorization.k8s.io}, {kind: Group, name: ops}, {kind: ServiceAccount, name: s, namespace: apps, apiGroup?: ""}]}
  - &webhookRules [{apiGroups: [nothing.example.com], apiVersions: [v1], operations: {$many: [CREATE, UPDATE]}, resources: [things], scope?: {$one: ["*", Namespaced]}}]
  - &webhook
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {name: hook, namespace: apps, port?: {$one: [443, 8443]}}, caBundle?: {$one: ["", Cg==]}}
    rules?: *webhookRules
    failurePolicy?: {$one: [Fail, Ignore]}
    timeoutSeconds?: {$one: [5, 10]}
    namespaceSelector?: *selector
  - &webhooks {$some: [{<<: *webhook, name: a.example.com}, {<<: *webhook, name: b.example.com}]}
  - &peers {$some: [{podSelector: *selector}, {ipBlock: {cidr: 10.0.0.0/8, except?: []}}]}
  - &policyPorts {$some: [{port: 80, protocol?: TCP}, {port: dns, protocol: UDP}]}
  - &scaling {stabilizationWindowSeconds?: {$one: [0, 300]}, selectPolicy?: {$one: [Max, Min]}, policies?: [{type: Pods, value: 1, periodSeconds: 60}]}
  - &backend {service: {name: web, port: {$one: [{number: 80}, {name: http, number?: 0}]}}}

# Part of every object.
metadata:
  name: $NAME
  labels?: *labels
  annotations?: {$one: [{}, {note: ""}, {note: "a <b> & c"}, {note: "é\u2028"}]}
  finalizers?: {$some: [example.com/a, example.com/b, example.com/c]}
  creationTimestamp?: null

objects:
  - apiVersion: apps/v1
    kind: Deployment
    spec:
      <<: *workload
      replicas?: *count
      paused?: *flag
      strategy?: {$one: [{type: Recreate}, {type?: RollingUpdate, rollingUpdate?: {maxSurge?: {$one: [1, 25%]}, maxUnavailable?: {$one: [0, 25%]}}}]}
    status?: {}
  - apiVersion: apps/v1
    kind: StatefulSet
    spec:
      <<: *workload
      serviceName?: web
      updateStrategy?: {$one: [{type: OnDelete}, {type?: RollingUpdate, rollingUpdate?: {partition?: *count}}]}
      persistentVolumeClaimRetentionPolicy?: {whenDeleted?: {$one: [Retain, Delete]}}
      volumeClaimTemplates?: [{apiVersion?: v1, kind?: PersistentVolumeClaim, metadata: {name: store, labels?: {}}, spec: *claim}]
  - {apiVersion: apps/v1, kind: DaemonSet, spec: {<<: *workload, updateStrategy?: {type?: RollingUpdate, rollingUpdate?: {maxUnavailable?: {$one: [1, 10%]}}}}}
  - {apiVersion: apps/v1, kind: ReplicaSet, spec: {selector: {matchLabels: {app: $NAME}}, template: {metadata: {labels: {app: $NAME}}, spec: *pod}, replicas?: *count}}
  - {apiVersion: batch/v1, kind: Job, spec: *job}
  - {apiVersion: batch/v1, kind: CronJob, spec: {schedule: {$one: ["@daily", "0 1 * * *"]}, suspend?: *flag, concurrencyPolicy?: {$one: [Allow, Forbid]}, failedJobsHistoryLimit?: *count, jobTemplate: {metadata?: {}, spec: *job}}}
  - {apiVersion: v1, kind: Pod, spec: {<<: *pod, serviceAccountName?: runner, serviceAccount: runner}}
  - {apiVersion: v1, kind: ReplicationController, spec: {replicas?: *count, selector?: {app: $NAME}, template: {metadata: {labels: {app: $NAME}}, spec: {containers: [{name: main, image: app}]}}}}
  - apiVersion: v1
    kind: Service
    spec:
      $one:
        - {ports: *servicePorts, selector?: *labels, type?: {$one: [ClusterIP, NodePort, LoadBalancer]}, sessionAffinity?: {$one: [None, ClientIP]}, clusterIP?: "", publishNotReadyAddresses?: *flag}
        - {ports: *servicePorts, selector?: *labels, externalIPs?: {$some: [192.0.2.1]}, internalTrafficPolicy?: {$one: [Cluster, Local]}}
        - {ports?: *servicePorts, clusterIP: None}
        - {type: ExternalName, externalName: example.com}
  - {apiVersion: v1, kind: Endpoints, subsets?: {$some: [{addresses: {$many: [{ip: 192.0.2.9}, {ip: 192.0.2.10}]}, ports: {$many: [{name: a, port: 1, protocol?: TCP}, {name: b, port: 2}]}}]}}
  - {apiVersion: v1, kind: ConfigMap, data?: {a?: {$one: ["", "1", "two\nlines"]}, b?: x}, binaryData?: {c?: {$one: ["", AAEC, "AA\nEC"]}}, immutable?: false}
  - {apiVersion: v1, kind: Secret, type?: Opaque, data?: {a?: {$one: ["", b25l, dHdv]}, b?: b25l}, stringData?: {a?: {$one: [one, two]}, c?: three}}
  - {apiVersion: v1, kind: ServiceAccount, automountServiceAccountToken?: *flag, secrets?: {$some: [{name: a}, {name: b}]}, imagePullSecrets?: {$some: [{name: a}, {name: b}]}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, spec: *claim}
  - apiVersion: v1
    kind: PersistentVolume
    spec:
      $one:
        - &volume {capacity: {storage: {$one: [1Gi, 1024Mi, 2G]}}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy?: Retain, mountOptions?: [], csi?: null, hostPath: {path: /data}}
        - {<<: *volume, hostPath: null, rbd: {image: i, monitors: [m], pool?: rbd, readOnly?: false}}
        - {<<: *volume, hostPath: null, iscsi: {targetPortal: p, iqn: "iqn.2001-04.com.example:a", lun: 0}}
        - {<<: *volume, hostPath: null, azureDisk: {diskName: d, diskURI: "https://example.com/d.vhd", readOnly?: false}}
  - {apiVersion: v1, kind: Namespace, spec?: {}}
  # These two would act on the Pods and claims beside them.
  - {apiVersion: v1, kind: LimitRange, metadata: {namespace: limits}, spec: {limits: {$some: [{type: Container, max?: {cpu?: {$one: [4, 4000m]}, memory?: 4096Mi}, min?: {cpu?: 0.01}, default?: {cpu?: "1.0"}}, {type: Pod, max: {cpu: 8}}]}}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {namespace: limits}, spec: {hard?: {pods?: {$one: [10, "10", 1000]}, requests.memory?: {$one: [1024Gi, 1Ti]}}, scopes?: []}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules?: *rules}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, rules?: *rules, aggregationRule?: {clusterRoleSelectors: [{matchLabels: {gather: $NAME}}]}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, <<: *binding}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, <<: *binding}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector?: *selector, policyTypes?: {$some: [Ingress, Egress]}, ingress?: {$some: [{from?: *peers, ports?: *policyPorts}]}, egress?: {$some: [{to?: *peers, ports?: *policyPorts}]}}}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    spec:
      ingressClassName?: public
      tls?: {$some: [{hosts?: {$some: [a.example.com]}, secretName?: {$one: ["", tls]}}]}
      rules: {$many: [{host?: {$one: ["", a.example.com]}, http: {paths: [{path: /, pathType: Prefix, backend: *backend}]}}, {host: b.example.com}]}
  - {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/ingress, parameters?: {kind: Config, name: c, scope?: Cluster}}}
  - {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints?: {$some: [{addresses: [192.0.2.1], conditions?: {ready?: *flag}}]}, ports?: {$some: [{port: 80, name?: {$one: ["", http]}, protocol?: TCP}]}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable?: {$one: [0, 1, 50%]}, selector?: *selector}}
  - apiVersion: autoscaling/v2
    kind: HorizontalPodAutoscaler
    spec:
      scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
      minReplicas?: {$one: [1, 2]}
      maxReplicas: 5
      metrics?: {$some: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: {$one: [50, 80]}}}}, {type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: {$one: [1Gi, 1024Mi]}}}}]}
      behavior?: {scaleUp?: *scaling, scaleDown?: *scaling}
  - {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, minReplicas?: 1, maxReplicas: {$one: [2, 3]}, targetCPUUtilizationPercentage?: 80}}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, webhooks?: *webhooks}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks?: *webhooks}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, spec: {failurePolicy?: Fail, matchConstraints: {resourceRules: *webhookRules, matchPolicy?: Exact}, validations: [{expression: "true", message?: ""}], variables?: {$some: [{name: a, expression: "1"}, {name: b, expression: "2"}]}}}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disk, parameters?: {}, reclaimPolicy?: Delete, allowVolumeExpansion?: *flag, volumeBindingMode?: Immediate}
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {attachRequired?: true, podInfoOnMount?: *flag, volumeLifecycleModes?: {$some: [Persistent]}, fsGroupPolicy?: File}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 0, globalDefault?: false, description?: {$one: ["", low]}, preemptionPolicy?: PreemptLowerPriority}
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: runc, overhead?: {podFixed?: {cpu?: {$one: [0.25, 250m]}}}}
  - {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, spec: {priorityLevelConfiguration: {name: catch-all}, matchingPrecedence?: {$one: [0, 1000, 2000]}}}
  - apiVersion: argoproj.io/v1alpha1
    kind: Rollout
    spec: {replicas?: *count, template: {spec: *pod}}
  - apiVersion: example.com/v1
    kind: Widget
    spec?:
      size?: {$one: [0, 1, 2.5]}
      mode?: {$one: [auto, manual]}
      tags?: {$some: [a, b, c]}
      steps?: {$some: [{run: a, retries?: *count}, {run: b, when?: {always?: *flag}}]}
      ports?: {$some: [{port: 1, weight?: *count}, {port: 2, weight?: *count}, {port: 3}]}
      selector?: *labels
      limits?: {cpu?: {$one: ["0.5", 500m, 1]}}
      free?: {deep?: {list?: {$some: [1, {a?: b}]}, map?: *labels}, text?: ""}
