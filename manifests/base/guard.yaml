# RBAC cannot grant a patch of some fields only. These policies confine our own account, and no one else.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-defrag-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, pods]
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:defrag-system:defrag'
  variables:
    - name: taint
      expression: "'status-taint.cluster-autoscaler.kubernetes.io/defrag-reserved'"
    - name: isNode
      expression: request.resource.resource == 'nodes'
    # Each of the next five is a pair: before and after.
    - name: metadata
      expression: "[dyn(oldObject.metadata), dyn(object.metadata)]"
    - name: spec
      expression: "[dyn(oldObject.spec), dyn(object.spec)]"
    - name: annotations
      expression: "variables.metadata.map(m, has(m.annotations) ? m.annotations : dyn({}))"
    - name: taints
      expression: "variables.spec.map(s, has(s.taints) ? s.taints : dyn([]))"
    - name: tolerations
      expression: "variables.spec.map(s, has(s.tolerations) ? s.tolerations : dyn([]))"
    - name: ourAnnotations
      expression: >-
        variables.isNode
        ? ['gpu-defrag.dev/reservation', 'cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']
        : ['gpu-defrag.dev/evict-after', 'gpu-defrag.dev/notice-from']
  validations:
    # Every field that is not named is frozen, so one that a later Kubernetes adds is frozen too.
    - message: gpu-defrag may change no metadata but annotations
      expression: >-
        variables.metadata.all(side, side.all(k, k in ['annotations', 'generation', 'managedFields'] ||
        variables.metadata.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may change nothing in a spec but taints and tolerations
      expression: >-
        variables.spec.all(side, side.all(k, k in ['taints', 'tolerations'] ||
        variables.spec.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may change only its own annotations
      expression: >-
        variables.annotations.all(side, side.all(k, k in variables.ourAnnotations ||
        (!variables.isNode && k == 'gpu-defrag.dev/ready-to-move' && !(k in variables.annotations[1])) ||
        variables.annotations.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may add and remove only its own taint, with the effect NoSchedule
      expression: >-
        variables.taints[0].all(t, t.key == variables.taint || t in variables.taints[1]) &&
        variables.taints[1].all(t, t in variables.taints[0] || (t.key == variables.taint && t.effect == 'NoSchedule'))
    - message: gpu-defrag may only add tolerations of its own taint
      expression: >-
        variables.tolerations[0].all(t, t in variables.tolerations[1]) &&
        variables.tolerations[1].all(t, t in variables.tolerations[0] || (has(t.key) && t.key == variables.taint))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-defrag-guard
spec:
  policyName: gpu-defrag-guard
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-defrag-guard-moves
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/binding, pods/eviction]
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:defrag-system:defrag'
  validations:
    # The API server copies a Binding's annotations and labels to the pod. It may add topology labels itself.
    - message: gpu-defrag may not annotate or label a pod by binding it
      expression: >-
        !has(object.metadata.annotations) && (!has(object.metadata.labels) ||
        object.metadata.labels.all(k, k.matches('^(topology[.](kubernetes|k8s)[.]io/|kubernetes[.]io/hostname$)')))
    - message: gpu-defrag may not change a pod's grace period
      expression: "!has(object.deleteOptions) || !has(object.deleteOptions.gracePeriodSeconds)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-defrag-guard-moves
spec:
  policyName: gpu-defrag-guard-moves
  validationActions: [Deny]
