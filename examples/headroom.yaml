# One node is empty, and one eviction would empty another. Nobody waits.
apiVersion: v1
kind: NodeList
items:
  - {metadata: {name: n1}, status: &room {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
  - {metadata: {name: n2}, status: *room}
  - {metadata: {name: n3}, status: *room}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: chat, namespace: ml, uid: chat}
spec: {replicas: 3, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}}
---
apiVersion: v1
kind: PodList
items:
  - metadata:
      <<: &owned {namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}
      name: chat-a
    spec: {nodeName: n1, containers: &main [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}
  - {metadata: {<<: *owned, name: chat-b}, spec: {nodeName: n2, containers: *main}}
  - {metadata: {<<: *owned, name: chat-c}, spec: {nodeName: n2, containers: *main}}
