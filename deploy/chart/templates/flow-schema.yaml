{{- $isServed := .Capabilities.APIVersions.Has "flowcontrol.apiserver.k8s.io/v1" }}
{{- $isWanted := ne (toString (.Values.flowSchema).enabled) "false" }}
{{- $isAllowed := and .Values.rbac.clusterWide (ne (toString .Values.rbac.create) "false") }}
{{- if and $isWanted $isAllowed $isServed (ne .Values.mode "shadow") }}
{{- $name := printf "%s-%s" (include "tiphys.name" .) .Release.Namespace }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: {{ $name }}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "tiphys.account" . }}
            namespace: {{ quote .Release.Namespace }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: ["*"]
          namespaces:
            - {{ quote .Release.Namespace }}
{{- end }}
