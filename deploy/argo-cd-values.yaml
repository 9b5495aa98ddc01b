# Makes the official argo-cd chart run Tiphys as its application controller:
#
#   helm upgrade argocd argo/argo-cd -n argocd -f your-values.yaml -f deploy/argo-cd-values.yaml \
#     --set controller.image.repository=REGISTRY/tiphys --set controller.image.tag=0.1.0
#
# Leaving this file and the two settings out again is the rollback. Helm replaces lists, so if your
# values have `extraObjects`, move these two entries there.
extraObjects:
  - |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: {{ include "argo-cd.controller.fullname" . }}-tiphys
      namespace: {{ include "argo-cd.namespace" . }}
    rules:
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        verbs: [get, list, watch, create, update, delete]
      - apiGroups: [""]
        resources: [pods]
        verbs: [list, watch]
      {{- if .Values.controller.dynamicClusterDistribution }}
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [argocd-app-controller-shard-cm]
        verbs: [get, update]
      # A rule that names one object cannot allow its creation.
      - apiGroups: [""]
        resources: [configmaps]
        verbs: [create]
      {{- end }}
  - |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: {{ include "argo-cd.controller.fullname" . }}-tiphys
      namespace: {{ include "argo-cd.namespace" . }}
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: Role
      name: {{ include "argo-cd.controller.fullname" . }}-tiphys
    subjects:
      - kind: ServiceAccount
        name: {{ include "argo-cd.controller.serviceAccountName" . }}
        namespace: {{ include "argo-cd.namespace" . }}
