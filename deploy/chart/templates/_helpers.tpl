{{- define "tiphys.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}-{{ include "tiphys.component" . }}
{{- end }}

{{- define "tiphys.account" -}}
{{ .Values.serviceAccount.existing | default (include "tiphys.name" .) | quote }}
{{- end }}

{{- define "tiphys.component" -}}
{{ ternary "shadow" "controller" (eq .Values.mode "shadow") }}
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
