# A RayCluster fills the only node, and may give up two of its four workers.
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: data, namespace: ml, uid: data, annotations: {gpu-defrag.dev/elastic: "true", gpu-defrag.dev/checkpoint: 15m}}
spec:
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      minReplicas: 2
      template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}
---
apiVersion: v1
kind: PodList
items:
  - metadata:
      <<: &owned {namespace: ml, ownerReferences: [{apiVersion: ray.io/v1, kind: RayCluster, name: data, uid: data, controller: true}]}
      name: data-head
      labels: {ray.io/node-type: head}
    spec: {nodeName: n1, containers: [{name: main}]}
  - metadata: {<<: *owned, name: data-a, labels: &worker {ray.io/node-type: worker, ray.io/group: gpu}}
    spec: &running {nodeName: n1, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}
  - {metadata: {<<: *owned, name: data-b, labels: *worker}, spec: *running}
  - {metadata: {<<: *owned, name: data-c, labels: *worker}, spec: *running}
  - {metadata: {<<: *owned, name: data-d, labels: *worker}, spec: *running}
  - metadata: {name: train, namespace: ml}
    spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
