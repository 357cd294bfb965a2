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
    - name: hints
      expression: >-
        ['1', '2', '3', '4', '5', '6', '7', '8', '9', '10', '11', '12',
        '13', '14', '15', '16', '17', '18', '19', '20', '21', '22', '23', '24'].map(n,
        'status-taint.cluster-autoscaler.kubernetes.io/defrag-hint-' + n)
    - name: isNode
      expression: request.resource.resource == 'nodes'
    # Each of the next eight is a pair: before and after.
    - name: metadata
      expression: "[dyn(oldObject.metadata), dyn(object.metadata)]"
    - name: spec
      expression: "[dyn(oldObject.spec), dyn(object.spec)]"
    - name: annotations
      expression: "variables.metadata.map(m, has(m.annotations) ? m.annotations : dyn({}))"
    - name: labels
      expression: "variables.metadata.map(m, has(m.labels) ? m.labels : dyn({}))"
    - name: finalizers
      expression: "variables.metadata.map(m, has(m.finalizers) ? m.finalizers : dyn([]))"
    - name: owners
      expression: "variables.metadata.map(m, has(m.ownerReferences) ? m.ownerReferences : dyn([]))"
    - name: taints
      expression: "variables.spec.map(s, has(s.taints) ? s.taints : dyn([]))"
    - name: tolerations
      expression: "variables.spec.map(s, has(s.tolerations) ? s.tolerations : dyn([]))"
    - name: tracking
      expression: "'batch.kubernetes.io/job-tracking'"
    - name: untracked
      expression: "'gpu-defrag.dev/untracked-by'"
    - name: detachedBy
      expression: "variables.labels.map(l, l[?'gpu-defrag.dev/detached-by'].orValue(''))"
    - name: detachedFrom
      expression: "variables.annotations.map(a, a[?'gpu-defrag.dev/detached-from'].orValue(''))"
    # Each owner's kind, name and UID, and whether it is the controller.
    - name: lineage
      expression: >-
        variables.owners.map(side, side.map(o,
        o.apiVersion + ' ' + o.kind + ' ' + o.name + ' ' + o.uid + (o[?'controller'].orValue(false) ? '*' : '')))
    - name: ourLabels
      expression: "variables.isNode ? ['gpu-defrag.dev/retry'] : [variables.untracked, 'gpu-defrag.dev/detached-by']"
    - name: ourAnnotations
      expression: >-
        variables.isNode
        ? ['gpu-defrag.dev/reservation', 'cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']
        : ['gpu-defrag.dev/evict-after', 'gpu-defrag.dev/notice-from', 'gpu-defrag.dev/detached-from']
  validations:
    # Every field that is not named is frozen, so one that a later Kubernetes adds is frozen too.
    - message: gpu-defrag may change no metadata but annotations and labels, and a pod's finalizers and owners
      expression: >-
        variables.metadata.all(side, side.all(k, k in ['annotations', 'labels', 'generation', 'managedFields'] ||
        (!variables.isNode && k in ['finalizers', 'ownerReferences']) ||
        variables.metadata.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may change only its own labels
      expression: >-
        variables.labels.all(side, side.all(k, k in variables.ourLabels ||
        variables.labels.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may only exchange a Job's tracking finalizer for its own label, and back
      expression: >-
        variables.finalizers.all(side, side.all(f, f == variables.tracking ||
        variables.finalizers.all(other, f in other))) &&
        (variables.tracking in variables.finalizers[0] || variables.untracked in variables.labels[0]) ==
        (variables.tracking in variables.finalizers[1] || variables.untracked in variables.labels[1])
    # The ReplicaSet stays an owner throughout, so neither write can have a pod collected as garbage.
    - message: gpu-defrag may only pass a pod from its ReplicaSet to its Deployment, marked as such, and back
      expression: >-
        [dyn(variables.owners), dyn(variables.detachedBy), dyn(variables.detachedFrom)].all(p, p[0] == p[1]) ||
        (variables.detachedBy[1] != '' &&
        variables.lineage[0] == ['apps/v1 ReplicaSet ' + variables.detachedFrom[1] + '*'] &&
        size(variables.lineage[1]) == 2 && variables.lineage[1][0] + '*' == variables.lineage[0][0] &&
        variables.lineage[1][1].matches('^apps/v1 Deployment .*[*]$') &&
        variables.owners[0][0].name.startsWith(variables.owners[1][1].name + '-')) ||
        (variables.detachedBy[0] != '' && variables.detachedBy[1] == '' && variables.detachedFrom[1] == '' &&
        variables.lineage[1] == ['apps/v1 ReplicaSet ' + variables.detachedFrom[0] + '*'])
    - message: gpu-defrag may change nothing in a spec but taints and tolerations
      expression: >-
        variables.spec.all(side, side.all(k, k in ['taints', 'tolerations'] ||
        variables.spec.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may change only its own annotations
      expression: >-
        variables.annotations.all(side, side.all(k, k in variables.ourAnnotations ||
        (k == 'controller.kubernetes.io/pod-deletion-cost' && !variables.isNode && side[k] == '-2147483647' &&
        variables.annotations.all(other, !(k in other) || other[k] == side[k])) ||
        (!variables.isNode && k == 'gpu-defrag.dev/ready-to-move' && !(k in variables.annotations[1])) ||
        variables.annotations.all(other, k in other && other[k] == side[k])))
    - message: gpu-defrag may add and remove only its own taint, with the effect NoSchedule, and its hints, with PreferNoSchedule
      expression: >-
        variables.taints[0].all(t, t.key == variables.taint || t.key in variables.hints || t in variables.taints[1]) &&
        variables.taints[1].all(t, t in variables.taints[0] || (t.key == variables.taint && t.effect == 'NoSchedule') ||
        (t.key in variables.hints && t.effect == 'PreferNoSchedule' && !has(t.value)))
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-defrag-guard-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch, batch.volcano.sh, jobset.x-k8s.io, kubeflow.org, kueue.x-k8s.io, ray.io, trainer.kubeflow.org]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: ["*"]
  matchConditions:
    - name: our-account
      expression: request.userInfo.username == 'system:serviceaccount:defrag-system:defrag'
  variables:
    - name: before
      expression: dyn(oldObject).spec
    - name: after
      expression: dyn(object).spec
    # What may differ in the spec. The validations look inside those that are objects or lists.
    - name: open
      expression: |-
        {
          'batch': ['suspend', 'parallelism', 'completions'],
          'batch.volcano.sh': ['tasks'],
          'kubeflow.org': ['runPolicy', 'elasticPolicy', 'pytorchReplicaSpecs'],
          'kueue.x-k8s.io': ['active'],
          'ray.io': ['suspend', 'workerGroupSpecs']
        }[?request.resource.group].orValue(['suspend'])
    # Before, after, and the key that names a group of workers.
    - name: groupLists
      expression: |-
        [['tasks', 'name'], ['workerGroupSpecs', 'groupName']].map(each, [
          dyn(variables.before[?each[0]].orValue([])), dyn(variables.after[?each[0]].orValue([])), dyn(each[1])])
    - name: roles
      expression: "[variables.before, variables.after].map(s, s[?'pytorchReplicaSpecs'].orValue({}))"
    # Each of these lists holds triples: an object before, the same after, and the keys that may differ.
    - name: outline
      expression: |-
        [
          [dyn(oldObject), dyn(object), dyn(['metadata', 'spec'])],
          [dyn(oldObject.metadata), dyn(object.metadata), dyn(['labels', 'annotations', 'generation', 'managedFields'])],
          [dyn(variables.before), dyn(variables.after), dyn(variables.open)]
        ]
    - name: marks
      expression: |-
        ['labels', 'annotations'].map(key, [
          dyn(dyn(oldObject.metadata)[?key].orValue({})), dyn(dyn(object.metadata)[?key].orValue({})),
          dyn(['gpu-defrag.dev/shrunk', 'gpu-defrag.dev/suspended-by'])])
    - name: policies
      expression: |-
        [['runPolicy', 'suspend'], ['elasticPolicy', 'maxReplicas']].map(each, [
          dyn(variables.before[?each[0]].orValue({})), dyn(variables.after[?each[0]].orValue({})), dyn([each[1]])])
    - name: roleSizes
      expression: |-
        variables.roles[1].map(name, [dyn(variables.roles[0][name]), dyn(variables.roles[1][name]), dyn(['replicas'])])
    - name: groupSizes
      expression: |-
        variables.groupLists.map(l, l[1].map(group, [
          dyn(l[0].filter(old, old[l[2]] == group[l[2]])[0]), dyn(group), dyn(['replicas', 'maxReplicas', 'scaleStrategy'])]))
  validations:
    - message: gpu-defrag may not add, remove or rename a job's groups of workers
      expression: |-
        variables.groupLists.all(l, l[0].map(group, group[l[2]]) == l[1].map(group, group[l[2]])) &&
        variables.roles.all(side, side.all(name, variables.roles.all(other, name in other)))
    - message: gpu-defrag may change only a job's size, its suspension and its own marks on it
      expression: |-
        (variables.outline + variables.marks + variables.policies + variables.roleSizes +
        variables.groupSizes[0] + variables.groupSizes[1]).all(t,
          t[0].all(k, k in t[2] || k in t[1]) && t[1].all(k, k in t[2] || (k in t[0] && t[0][k] == t[1][k])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-defrag-guard-jobs
spec:
  policyName: gpu-defrag-guard-jobs
  validationActions: [Deny]
