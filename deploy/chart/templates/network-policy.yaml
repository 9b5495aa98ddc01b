{{- $policy := .Values.networkPolicy }}
{{- if not (kindIs "bool" $policy.enabled) }}
{{- fail "set networkPolicy.enabled: true if Argo CD's namespace has NetworkPolicies, false if it has none" }}
{{- end }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tiphys.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: [namespaceSelector: {}]
      ports: [port: metrics]
{{- $services := dict "repo-server" $policy.repoServer }}
{{- if ne .Values.mode "shadow" }}
{{- $_ := set $services "redis" $policy.redis }}
{{- end }}
{{- range $name, $service := $services }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tiphys.name" $ }}-to-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "tiphys.labels" $ | nindent 4 }}
spec:
  podSelector:
    {{- toYaml $service.podSelector | nindent 4 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "tiphys.selector" $ | nindent 14 }}
      ports: [port: {{ $service.port }}]
{{- end }}
{{- end }}
