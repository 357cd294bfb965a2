# Runs before Helm removes anything. It reads no settings, so a mistake in them cannot stop it.
apiVersion: batch/v1
kind: Job
metadata:
  name: defrag-release
  {{- include "defrag.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- with .Values.podAnnotations }}
    metadata:
      annotations: {{ toJson . }}
    {{- end }}
    spec:
      {{- include "defrag.pod" . | nindent 6 }}
      restartPolicy: Never
      initContainers:
        # Otherwise the daemon, which still runs, would start its next plan.
        - name: pause
          args: [pause, --reason=uninstalled by Helm]
          {{- include "defrag.container" . | nindent 10 }}
      containers:
        - name: release
          args: [release, --workers]
          {{- include "defrag.container" . | nindent 10 }}
