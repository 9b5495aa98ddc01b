{{- if ne .Values.mode "addon" }}
{{- $shadow := eq .Values.mode "shadow" }}
{{- $kind := include "tiphys.kind" . }}
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
spec:
  replicas: {{ ternary 1 .Values.replicas $shadow }}
  {{- if eq $kind "StatefulSet" }}
  serviceName: {{ include "tiphys.name" . }}
  podManagementPolicy: Parallel
  {{- end }}
  selector:
    matchLabels:
      {{- include "tiphys.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tiphys.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tiphys.account" . }}
      # A replica needs up to 25 s to hand its work over.
      terminationGracePeriodSeconds: 30
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.initContainers }}
      initContainers:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: tiphys
          image: {{ include "tiphys.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - /usr/local/bin/tiphys
            - {{ include "tiphys.component" . }}
            {{- if eq .Values.mode "canary" }}
            - --adopted-only
            {{- end }}
            {{- if not $shadow }}
            - --sharding-method={{ .Values.shardingMethod }}
            {{- if eq $kind "Deployment" }}
            - --dynamic-cluster-distribution-enabled
            {{- end }}
            {{- with (.Values.argocd.sentinel).addresses }}
            - {{ printf "--sentinel=%s" (join "," .) | quote }}
            - {{ printf "--sentinelmaster=%s" ($.Values.argocd.sentinel.master | default "master") | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.argocd.version }}
            - --argocd-version={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- if not $shadow }}
            - name: ARGOCD_APPLICATION_CONTROLLER_NAME
              value: {{ include "tiphys.name" . }}
            {{- if and (eq $kind "StatefulSet") (ne .Values.shardingMethod "balanced") }}
            - name: ARGOCD_CONTROLLER_REPLICAS
              value: {{ quote .Values.replicas }}
            {{- end }}
            {{- $secret := .Values.argocd.redisSecret }}
            {{- range $variable, $key := dict
              "REDIS_PASSWORD" $secret.key
              "REDIS_USERNAME" $secret.usernameKey
              "REDIS_SENTINEL_USERNAME" $secret.sentinelUsernameKey
              "REDIS_SENTINEL_PASSWORD" $secret.sentinelPasswordKey
            }}
            {{- if $key }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret.name }}, key: {{ quote $key }}, optional: true}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $configMap, $variables := .Files.Get "files/parameters.yaml" | fromYaml }}
            {{- range $key, $variable := $variables }}
            - name: {{ $variable }}
              valueFrom:
                configMapKeyRef: {name: {{ $configMap }}, key: {{ $key }}, optional: true}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnvFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 8082
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- mergeOverwrite (include "tiphys.restricted" . | fromYaml) (.Values.containerSecurityContext | default dict) | toYaml | nindent 12 }}
          volumeMounts:
            # Credential plugins keep their caches in these two.
            - {name: home, mountPath: /home/argocd}
            - {name: tmp, mountPath: /tmp}
            - {name: repo-server-tls, mountPath: /app/config/controller/tls, readOnly: true}
            - {name: repo-server-mtls, mountPath: /app/config/reposerver/mtls, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: repo-server-tls
          secret:
            secretName: argocd-repo-server-tls
            optional: true
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: ca.crt, path: ca.crt}
        - name: repo-server-mtls
          secret:
            secretName: argocd-repo-server-mtls
            optional: true
            items:
              - {key: client.crt, path: client.crt}
              - {key: client.key, path: client.key}
              - {key: server-ca.crt, path: server-ca.crt}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tiphys.selector" . | nindent 20 }}
        {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $selector := .labelSelector | default (dict "matchLabels" (include "tiphys.selector" $ | fromYaml)) }}
        - {{ set (deepCopy .) "labelSelector" $selector | toJson }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if not $shadow }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tiphys.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "tiphys.selector" . | nindent 6 }}
{{- end }}
{{- end }}
