# Refuses a binding to a reserved node unless the pod is on that node's list in an active MigrationPlan.
# It also keeps the replacement of an evicted pod off every other node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-defrag-fence
spec:
  # A broken fence must never stop the cluster from scheduling. The daemon probes it before it evicts.
  failurePolicy: Ignore
  # Not a ConfigMap: once the policy is reinstalled, the API server goes on using a ConfigMap's old contents.
  paramKind:
    apiVersion: gpu-defrag.dev/v1alpha1
    kind: MigrationPlan
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, bindings]
  matchConditions:
    - name: not-a-system-namespace
      expression: "!(request.namespace in ['kube-system', 'defrag-system'])"
    # YuniKorn does not retry a refused binding, so only taints hold a slot against it.
    - name: not-yunikorn
      expression: "!request.userInfo.username.matches('^system:serviceaccount:[^:]+:yunikorn-admin$')"
  validations:
    - expression: >-
        !has(params.status.fence) || !(object.target.name in params.status.fence) ||
        (request.namespace + '/' + object.metadata.name) in params.status.fence[object.target.name]
      messageExpression: >-
        'node ' + object.target.name + ' is reserved by MigrationPlan ' + params.metadata.name
    # A pod is known by its name, with or without the five random characters that end a generated one.
    # This rule lapses unless the daemon renews it. The only clock in a request is in its managed fields.
    - expression: >-
        !has(params.status.steered) || (has(params.status.fence) && object.target.name in params.status.fence) ||
        timestamp(dyn(object.metadata).managedFields[0].time) > timestamp(params.status.steeredUntil) ||
        [request.namespace + '/' + object.metadata.name].all(pod,
        [pod, size(pod) > 5 ? pod.substring(0, size(pod) - 5) : pod].all(stem, !(stem in params.status.steered) ||
        pod in params.status.steered[stem] || (pod + '@' + object.target.name) in params.status.steered[stem]))
      messageExpression: >-
        'pod ' + object.metadata.name + ' has a home reserved by MigrationPlan ' + params.metadata.name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-defrag-fence
spec:
  policyName: gpu-defrag-fence
  validationActions: [Deny]
  paramRef:
    parameterNotFoundAction: Allow
    selector:
      matchLabels:
        gpu-defrag.dev/active: "true"
