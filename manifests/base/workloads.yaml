# What shrinking and suspending jobs adds. The guard confines these patches to sizes, switches and our own marks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-defrag-workloads
rules:
  - apiGroups: [batch, batch.volcano.sh]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpu-defrag-workloads
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpu-defrag-workloads}
subjects:
  - {kind: ServiceAccount, name: defrag, namespace: defrag-system}
