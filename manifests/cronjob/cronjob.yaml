apiVersion: batch/v1
kind: CronJob
metadata:
  name: defrag
  namespace: defrag-system
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run that dies may leave nodes reserved. The retry finishes or undoes its plan.
      backoffLimit: 1
      template:
        metadata:
          labels:
            app.kubernetes.io/name: gpu-defrag
        spec:
          serviceAccountName: defrag
          restartPolicy: Never
          tolerations:
            # After a restart it must be able to come back and release its own reservations.
            - key: status-taint.cluster-autoscaler.kubernetes.io/defrag-reserved
              operator: Exists
              effect: NoSchedule
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: defrag
              image: gpu-defrag:0.1.0
              args: [run, --once, --dry-run] # Remove --dry-run to allow evictions.
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
