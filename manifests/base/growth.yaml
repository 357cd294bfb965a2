# What keeping headroom with placeholder pods, and asking an autoscaler for nodes, add. All of it stays in our namespace.
# Everything that we create for them is owned by this class, so it goes with an uninstall.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: gpu-defrag-placeholder
# The lowest for which Cluster Autoscaler, with its default --expendable-pods-priority-cutoff, adds and keeps nodes.
value: -10
preemptionPolicy: Never
description: Holds spare GPUs until any other pod wants them.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpu-defrag-growth
  namespace: defrag-system
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [list, create, delete]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpu-defrag-growth
  namespace: defrag-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpu-defrag-growth}
subjects:
  - {kind: ServiceAccount, name: defrag, namespace: defrag-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-defrag-guard-growth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", autoscaling.x-k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, DELETE]
        resources: [pods, podtemplates, provisioningrequests]
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:defrag-system:defrag'
  variables:
    - name: subject
      expression: "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)"
    # The spec of a pod that is being created, or nothing.
    - name: pods
      expression: "request.operation == 'CREATE' && request.resource.resource == 'pods' ? [variables.subject.spec] : []"
  validations:
    - message: gpu-defrag may create and delete only what is labelled gpu-defrag.dev/growth
      expression: has(variables.subject.metadata.labels) && 'gpu-defrag.dev/growth' in variables.subject.metadata.labels
    - message: a placeholder must have the placeholders' priority, and be left to the scheduler
      expression: >-
        variables.pods.all(p, has(p.priorityClassName) && p.priorityClassName == 'gpu-defrag-placeholder' && !has(p.nodeName))
    - message: a placeholder may have no token and no volume
      expression: >-
        variables.pods.all(p, has(p.automountServiceAccountToken) && !p.automountServiceAccountToken &&
        p.serviceAccountName == 'default' && !has(p.volumes))
    - message: a placeholder is one container, with no command, environment or probe
      expression: >-
        variables.pods.all(p, !has(p.initContainers) && size(p.containers) == 1 && p.containers[0].all(k, k in
        ['name', 'image', 'imagePullPolicy', 'resources', 'securityContext', 'terminationMessagePath', 'terminationMessagePolicy']))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-defrag-guard-growth
spec:
  policyName: gpu-defrag-guard-growth
  validationActions: [Deny]
