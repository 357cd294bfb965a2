{{- if eq .Values.mode "deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: defrag
  {{- include "defrag.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-defrag
  template:
    {{- include "defrag.podMetadata" . | nindent 4 }}
    spec:
      {{- include "defrag.pod" . | nindent 6 }}
      containers:
        - name: defrag
          {{- include "defrag.run" (list . "--listen=:8080") | nindent 10 }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
{{- end }}
