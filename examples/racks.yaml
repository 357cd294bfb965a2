# Three racks. Kueue has reserved two nodes for a Workload that has no pods yet.
---
{apiVersion: v1, kind: Node, metadata: {name: n01, labels: {example.com/block: b1, example.com/rack: r1, kubernetes.io/hostname: n01, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-1, namespace: ml}, spec: {nodeName: n01, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n02, labels: {example.com/block: b1, example.com/rack: r1, kubernetes.io/hostname: n02, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-2, namespace: ml}, spec: {nodeName: n02, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 6}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n03, labels: {example.com/block: b1, example.com/rack: r1, kubernetes.io/hostname: n03, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n04, labels: {example.com/block: b1, example.com/rack: r1, kubernetes.io/hostname: n04, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n05, labels: {example.com/block: b1, example.com/rack: r2, kubernetes.io/hostname: n05, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-5, namespace: ml}, spec: {nodeName: n05, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 5}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n06, labels: {example.com/block: b1, example.com/rack: r2, kubernetes.io/hostname: n06, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-6, namespace: ml}, spec: {nodeName: n06, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n07, labels: {example.com/block: b1, example.com/rack: r2, kubernetes.io/hostname: n07, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-7, namespace: ml}, spec: {nodeName: n07, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 7}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n08, labels: {example.com/block: b1, example.com/rack: r2, kubernetes.io/hostname: n08, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: work-8, namespace: ml}, spec: {nodeName: n08, containers: [{name: main, resources: {limits: {nvidia.com/gpu: 1}}}]}}
---
{apiVersion: v1, kind: Node, metadata: {name: n09, labels: {example.com/block: b2, example.com/rack: r1, kubernetes.io/hostname: n09, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n10, labels: {example.com/block: b2, example.com/rack: r1, kubernetes.io/hostname: n10, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n11, labels: {example.com/block: b2, example.com/rack: r1, kubernetes.io/hostname: n11, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: v1, kind: Node, metadata: {name: n12, labels: {example.com/block: b2, example.com/rack: r1, kubernetes.io/hostname: n12, nvidia.com/gpu.product: H100}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 110}}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: fabric}, spec: {levels: [{nodeLabel: example.com/block}, {nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]}}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: Workload
metadata: {name: pretrain, namespace: ml}
spec:
  podSets:
    - {name: main, count: 2, template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]}}}
status:
  conditions: [{type: QuotaReserved, status: "True"}]
  admission:
    clusterQueue: research
    podSetAssignments:
      - name: main
        topologyAssignment:
          levels: [kubernetes.io/hostname]
          domains: [{values: [n09], count: 1}, {values: [n10], count: 1}]
