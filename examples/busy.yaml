# Read together with racks.yaml: a fourth rack whose pods may move, two jobs that wait, and three past migrations.
---
{apiVersion: v1, kind: Node, metadata: {name: n13, labels: {example.com/block: b2, example.com/rack: r2, kubernetes.io/hostname: n13, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n14, labels: {example.com/block: b2, example.com/rack: r2, kubernetes.io/hostname: n14, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n15, labels: {example.com/block: b2, example.com/rack: r2, kubernetes.io/hostname: n15, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n16, labels: {example.com/block: b2, example.com/rack: r2, kubernetes.io/hostname: n16, nvidia.com/gpu.product: H100}}, spec: {unschedulable: true}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: chat, namespace: ml, uid: chat}, spec: {replicas: 3, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: chat-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}, spec: {nodeName: n13, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: chat-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}, spec: {nodeName: n14, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: chat-2, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat, uid: chat, controller: true}]}, spec: {nodeName: n15, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]}, status: {phase: Running}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: embed, namespace: ml, uid: embed}, spec: {replicas: 3, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: embed-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}, spec: {nodeName: n13, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: embed-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}, spec: {nodeName: n14, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: embed-2, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]}, spec: {nodeName: n15, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}, status: {phase: Running}}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: rerank, namespace: ml, uid: rerank}, spec: {replicas: 2, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: rerank-0, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rerank, uid: rerank, controller: true}]}, spec: {nodeName: n14, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {phase: Running}}
---
{apiVersion: v1, kind: Pod, metadata: {name: rerank-1, namespace: ml, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rerank, uid: rerank, controller: true}]}, spec: {nodeName: n15, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}, status: {phase: Running}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: finetune, namespace: ml, uid: finetune}, spec: {parallelism: 5, completions: 5, completionMode: Indexed, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: finetune-0, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: v1, kind: Pod, metadata: {name: finetune-1, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: v1, kind: Pod, metadata: {name: finetune-2, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: v1, kind: Pod, metadata: {name: finetune-3, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: v1, kind: Pod, metadata: {name: finetune-4, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: finetune, uid: finetune, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: sweep, namespace: ml, uid: sweep}, spec: {parallelism: 2, completions: 2, completionMode: Indexed, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: sweep-0, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
{apiVersion: v1, kind: Pod, metadata: {name: sweep-1, namespace: ml, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]}, spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}, status: {phase: Pending}}
---
apiVersion: gpu-defrag.dev/v1alpha1
kind: MigrationPlan
metadata: {name: distill-4k2xq}
spec:
  gang: {kind: Job, namespace: ml, name: distill}
  gangKey: distill
  lowerBound: 2
  placements: [{pod: ml/distill-0, node: n01}]
  moves:
    - {pod: {kind: Pod, namespace: ml, name: eval-0, uid: eval-0}, owner: {}, from: n01, to: n02, wave: 1, requests: {nvidia.com/gpu: 2}, graceSeconds: 30, lostGpuMinutes: 95}
    - {pod: {kind: Pod, namespace: ml, name: embed-7, uid: embed-7}, owner: {}, from: n01, to: n02, wave: 2, requests: {nvidia.com/gpu: 2}, graceSeconds: 30, lostGpuMinutes: 0}
status:
  phase: Succeeded
  reason: GangStarted
  message: the gang has its nodes
  evictions: 2
  startedAt: "2025-03-03T09:12:00Z"
  finishedAt: "2025-03-03T09:12:50Z"
  deadline: "2025-03-03T09:12:59Z"
  progress: {eval-0: {requested: true, stopped: true}, embed-7: {requested: true, stopped: true}}
---
apiVersion: gpu-defrag.dev/v1alpha1
kind: MigrationPlan
metadata: {name: align-9fz7d}
spec:
  gang: {kind: Job, namespace: ml, name: align}
  gangKey: align
  lowerBound: 2
  placements: [{pod: ml/align-0, node: n01}]
  moves:
    - {pod: {kind: Pod, namespace: ml, name: eval-1, uid: eval-1}, owner: {}, from: n01, to: n02, wave: 1, requests: {nvidia.com/gpu: 2}, graceSeconds: 30, lostGpuMinutes: 30}
    - {pod: {kind: Pod, namespace: ml, name: eval-2, uid: eval-2}, owner: {}, from: n01, to: n02, wave: 2, requests: {nvidia.com/gpu: 2}, graceSeconds: 30, lostGpuMinutes: 240}
status:
  phase: Aborted
  reason: GangGone
  message: the gang no longer waits
  evictions: 1
  startedAt: "2025-03-03T16:40:00Z"
  finishedAt: "2025-03-03T16:40:50Z"
  deadline: "2025-03-03T16:40:59Z"
  progress: {eval-1: {requested: true, stopped: true}, eval-2: {}}
---
apiVersion: gpu-defrag.dev/v1alpha1
kind: MigrationPlan
metadata: {name: ablate-m3c8w}
spec:
  gang: {kind: Job, namespace: ml, name: ablate}
  gangKey: ablate
  lowerBound: 1
  placements: [{pod: ml/ablate-0, node: n01}]
  moves:
    - {pod: {kind: Pod, namespace: ml, name: eval-3, uid: eval-3}, owner: {}, from: n01, to: n02, wave: 1, requests: {nvidia.com/gpu: 2}, graceSeconds: 30, lostGpuMinutes: 144}
status:
  phase: Succeeded
  reason: GangStarted
  message: the gang has its nodes
  evictions: 1
  startedAt: "2025-03-04T08:05:00Z"
  finishedAt: "2025-03-04T08:05:50Z"
  deadline: "2025-03-04T08:05:59Z"
  progress: {eval-3: {requested: true, stopped: true}}
