{{- $hasPods := ne .Values.mode "addon" }}
{{- range $kind, $monitor := dict "PodMonitor" .Values.podMonitor "ServiceMonitor" .Values.serviceMonitor }}
{{- if and $hasPods ($monitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  {{- include "tiphys.monitoringMetadata" (list $ $monitor) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "tiphys.selector" $ | nindent 6 }}
  {{ ternary "podMetricsEndpoints" "endpoints" (eq $kind "PodMonitor") }}:
    - port: metrics
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      {{- with $monitor.job }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
{{- if and $hasPods (.Values.serviceMonitor).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "tiphys.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8082, targetPort: metrics}
{{- end }}
{{- /* The rules are about a controller, and would fire for a shadow. */}}
{{- if and .Values.alerts.enabled (ne .Values.mode "shadow") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tiphys.monitoringMetadata" (list . .Values.alerts) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
{{- $labels := .Values.dashboard.labels | default (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tiphys.monitoringMetadata" (list . (dict "labels" $labels "namespace" .Values.dashboard.namespace)) | nindent 2 }}
data:
  tiphys.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
