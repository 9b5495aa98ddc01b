{{- $shadow := eq .Values.mode "shadow" }}
{{- $name := include "tiphys.name" . }}
{{- $addon := eq .Values.mode "addon" }}
{{- if not (or $addon .Values.serviceAccount.existing) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if ne (toString .Values.rbac.create) "false" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
rules:
  {{- if $addon }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- else }}
  - apiGroups: [""]
    resources: [configmaps, pods, secrets]
    verbs: [list, watch]
  - apiGroups: [argoproj.io]
    resources: [applications, appprojects]
    verbs: [get, list, watch{{ if not $shadow }}, patch{{ end }}]
  {{- if not $shadow }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- end }}
  {{- if not $shadow }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  {{- if .Values.rbac.labelClusterSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [patch]
  {{- end }}
  {{- if eq .Values.workload "Deployment" }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [argocd-app-controller-shard-cm]
    verbs: [get, update]
  # A rule that names one object cannot allow its creation.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  {{- end }}
  {{- end }}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tiphys.account" . }}, namespace: {{ quote .Release.Namespace }}}
{{- if and .Values.rbac.clusterWide (not $addon) }}
{{- $unique := printf "%s-%s" $name .Release.Namespace }}
{{- $verbs := ternary "[get, list, watch]" "['*']" $shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $unique }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: {{ $verbs }}
  {{- if not $shadow }}
  - nonResourceURLs: ["*"]
    verbs: ["*"]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $unique }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $unique }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tiphys.account" . }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
