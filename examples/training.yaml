# A Job that has run for 60 hours, with no checkpoint, is in the way of a gang that has waited for one.
apiVersion: v1
metadata: {takenAt: "2026-01-03T12:00:00Z"}
items:
  - {apiVersion: v1, kind: Node, metadata: {name: n1}, status: &eight {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
  - {apiVersion: v1, kind: Node, metadata: {name: n2}, status: *eight}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: finetune, namespace: ml, uid: finetune}
    spec: {template: {spec: {containers: &four [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: finetune-0
      namespace: ml
      creationTimestamp: "2026-01-01T00:00:00Z"
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]
    spec: {nodeName: n1, containers: *four}
  - {apiVersion: v1, kind: Pod, metadata: {name: debug, namespace: ml}, spec: {nodeName: n2, containers: *four}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: train, namespace: ml, creationTimestamp: "2026-01-03T11:00:00Z"}
    spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}
kind: List
