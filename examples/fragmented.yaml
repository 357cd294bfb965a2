# Three 8-GPU nodes with four GPUs free between them, and a job that needs four on one node.
---
apiVersion: v1
kind: Node
metadata: {name: n1, labels: {example.com/rack: r1}}
status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: n2, labels: {example.com/rack: r1}}
status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: v1
kind: Node
metadata: {name: n3, labels: {example.com/rack: r2}}
status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: chat, namespace: ml, uid: chat}
spec: {replicas: 3, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: chat-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}
spec: {nodeName: n1, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: chat-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}
spec: {nodeName: n2, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: chat-2, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}
spec: {nodeName: n3, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Running}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: embed, namespace: ml, uid: embed}
spec: {replicas: 3, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: embed-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}
spec: {nodeName: n1, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: embed-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}
spec: {nodeName: n2, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: embed-2, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}
spec: {nodeName: n3, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}
status: {phase: Running}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: rerank, namespace: ml, uid: rerank}
spec: {replicas: 2, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: rerank-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rerank, uid: rerank, controller: true}]}
spec: {nodeName: n1, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: rerank-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rerank, uid: rerank, controller: true}]}
spec: {nodeName: n3, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}
status: {phase: Running}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: ml, uid: train}
spec: {template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: train-0, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train, controller: true}]}
spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}
status: {phase: Pending}
