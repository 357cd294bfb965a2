# Eight GPUs are free, four on each node, and a pod needs them on one. Neither pod in its way may move.
---
{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n2}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: chat, namespace: ml, uid: chat}
spec: {replicas: 1, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-0
  namespace: ml
  annotations: {gpu-defrag.dev/move: never}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]
spec: {nodeName: n1, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: debug, namespace: ml}
spec: {nodeName: n2, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: ml}
spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}
status: {phase: Pending}
