{{- if eq .Values.mode "cronjob" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: defrag
  {{- include "defrag.metadata" . | nindent 2 }}
spec:
  schedule: {{ .Values.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        {{- include "defrag.podMetadata" . | nindent 8 }}
        spec:
          {{- include "defrag.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: defrag
              {{- include "defrag.run" (list . "--once") | nindent 14 }}
{{- end }}
