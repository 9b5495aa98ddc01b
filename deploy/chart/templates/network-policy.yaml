{{- /*
A pod that no policy selects admits everyone, and its first policy shuts out all whom that does not
name. So each policy here selects only those pods of a service that another policy selects as well.
*/}}
{{- $policy := .Values.networkPolicy }}
{{- if and (ne (toString $policy.enabled) "false") (ne .Values.mode "addon") }}

{{- $theirs := list }}
{{- if kindIs "slice" $policy.isolated }}
  {{- range $policy.isolated }}
    {{- $theirs = append $theirs (dict "selector" .) }}
  {{- end }}
{{- else }}
  {{- $found := lookup "networking.k8s.io/v1" "NetworkPolicy" .Release.Namespace "" }}
  {{- if not $found }}
    {{- fail "Helm cannot look up the namespace's NetworkPolicies here: set networkPolicy.isolated to the list that `tiphys preflight` prints, or networkPolicy.enabled=false if it prints none" }}
  {{- end }}
  {{- range $found.items }}
    {{- if and (has "Ingress" .spec.policyTypes) (ne (dig "labels" "app.kubernetes.io/name" "" .metadata) "tiphys") }}
      {{- $theirs = append $theirs (dict "selector" (.spec.podSelector | default dict) "owner" .metadata) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- if $theirs }}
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
{{- end }}

{{- $services := dict "repo-server" $policy.repoServer }}
{{- if ne .Values.mode "shadow" }}
  {{- $_ := set $services "redis" $policy.redis }}
  {{- $usual := dict "port" 8086 "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "argocd-commit-server")) }}
  {{- $_ := set $services "commit-server" ($policy.commitServer | default $usual) }}
{{- end }}
{{- range $name, $service := $services }}
{{- $wanted := $service.podSelector.matchExpressions | default list }}
{{- range $key, $value := $service.podSelector.matchLabels }}
  {{- $wanted = append $wanted (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- range $other := uniq $theirs }}
{{- $labels := $other.selector.matchLabels | default dict }}
{{- $canOverlap := true }}
{{- range $wanted }}
  {{- if and (eq .operator "In") (hasKey $labels .key) (not (has (get $labels .key) .values)) }}
    {{- $canOverlap = false }}
  {{- end }}
{{- end }}
{{- if $canOverlap }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tiphys.name" $ }}-to-{{ $name }}-{{ ($other.owner).name | default (toJson $other.selector | sha256sum | trunc 8) }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "tiphys.labels" $ | nindent 4 }}
  {{- with $other.owner }}
  # It must not outlive the other policy, or it would be the first.
  ownerReferences:
    - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, name: {{ quote .name }}, uid: {{ quote .uid }}}
  {{- end }}
spec:
  podSelector:
    {{- with $labels }}
    matchLabels: {{ toJson . }}
    {{- end }}
    matchExpressions: {{ concat ($other.selector.matchExpressions | default list) $wanted | toJson }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "tiphys.selector" $ | nindent 14 }}
      ports:
        - port: {{ $service.port }}
        {{- if and (eq $name "redis") ($.Values.argocd.sentinel).addresses }}
        - port: {{ $service.sentinelPort | default 26379 }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
