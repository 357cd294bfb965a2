apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - cronjob.yaml
images:
  - name: gpu-defrag
    newName: gpu-defrag  # Your registry's name for it.
