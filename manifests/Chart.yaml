# This folder is a chart as well as a kustomization, so that both install the same files from base/.
apiVersion: v2
name: gpu-defrag
description: Opens room for waiting GPU gangs on Kubernetes, with the fewest evictions
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
