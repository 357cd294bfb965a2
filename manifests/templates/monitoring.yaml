{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (dict "app.kubernetes.io/name" "gpu-defrag") ($monitoring.labels | default dict) }}
{{- if and (eq .Values.mode "cronjob") (or $monitoring.podMonitor $monitoring.prometheusRule) }}
{{- fail "a CronJob serves no metrics: monitoring needs mode=deployment" }}
{{- end }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: defrag
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-defrag
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: defrag
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: defrag-dashboard
  {{- include "defrag.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  gpu-defrag.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
