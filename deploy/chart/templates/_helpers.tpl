{{/*
`helm upgrade --reuse-values` keeps the defaults of the chart that was installed. So the templates
must do without any value that 0.1.0 lacked.
*/}}

{{- define "tiphys.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}-{{ include "tiphys.component" . }}
{{- end }}

{{- define "tiphys.account" -}}
{{- $own := ternary "argocd-application-controller" (include "tiphys.name" .) (eq .Values.mode "addon") -}}
{{ .Values.serviceAccount.existing | default $own | quote }}
{{- end }}

{{- define "tiphys.component" -}}
{{ ternary .Values.mode "controller" (has .Values.mode (list "shadow" "addon")) }}
{{- end }}

{{- define "tiphys.kind" -}}
{{ ternary "Deployment" .Values.workload (eq .Values.mode "shadow") }}
{{- end }}

{{/* They differ from the stock controller's, whose pods Tiphys stands aside for. */}}
{{- define "tiphys.selector" -}}
app.kubernetes.io/name: tiphys
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ include "tiphys.component" . }}
{{- end }}

{{- define "tiphys.labels" -}}
{{ include "tiphys.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "tiphys.metadata" -}}
name: {{ include "tiphys.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tiphys.labels" . | nindent 2 }}
{{- end }}

{{/* For an object that may live with Prometheus or Grafana. It takes the root and the object's values. */}}
{{- define "tiphys.monitoringMetadata" -}}
{{- $root := first . }}
{{- $values := last . }}
{{- $namespace := $values.namespace | default $root.Release.Namespace -}}
name: {{ include "tiphys.name" $root }}{{ if ne $namespace $root.Release.Namespace }}-{{ $root.Release.Namespace }}{{ end }}
namespace: {{ quote $namespace }}
labels:
  {{- merge dict ($values.labels | default dict) (include "tiphys.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- define "tiphys.image" -}}
{{- with .Values.image -}}
{{ required "set image.repository to an image built from deploy/Dockerfile" .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{- define "tiphys.restricted" -}}
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
