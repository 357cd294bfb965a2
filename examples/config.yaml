# Every setting, at its default. Read with `--config FILE`; flags and DEFRAG_* variables win over it.

## The daemon

# Log the plans, and change nothing.
dry-run: false

# Propose each plan, and run it once approved.
approval: false

# A proposal that has not started by then expires.
proposal-lifetime: 1h

# Time between cycles.
interval: 60s

# A crontab line, instead of the interval.
schedule: ""

# Serve probes, metrics and plans here.
listen: ""

# Delete MigrationPlans that ended this long ago.
keep-plans: 7d

# Take the Lease over once its holder has been silent this long.
lease-duration: 15s

# The namespace that the daemon is installed in.
own-namespace: defrag-system

## Where to work

# Work only in these namespaces.
namespaces: []

# Work only in the namespaces with these labels.
namespace-selector: ""

# Move only the pods with these labels.
pod-selector: ""

# Work only for gangs whose pods have these labels.
gang-selector: ""

# Empty and fill only the nodes with these labels.
node-selector: ""

# Move only the pods that are marked gpu-defrag.dev/opt-in=true.
opt-in: false

# Resources that count as GPUs; * matches.
gpu-resources:
  - nvidia.com/gpu
  - nvidia.com/gpu.shared
  - nvidia.com/mig-*
  - amd.com/gpu
  - habana.ai/gaudi
  - gpu.intel.com/xe
  - gpu.intel.com/i915
  - google.com/tpu
  - aws.amazon.com/neuron
  - huawei.com/Ascend910
  - "*/dra-gpu"

## Who may move

# Do not move a pod younger than this.
min-age: 10m

# Do not move a pod that may take longer to stop.
max-grace: 10m

# A plan may lose this many times the gang's GPUs x (its wait + 1h); inf is no limit.
loss-ratio: 1

# The most work that a pod loses if it states no checkpoint.
assume-checkpoint: never

# Never move a workload's only Ready replica.
protect-only-replicas: false

# Names of emptyDir volumes that may be lost, in any pod; * matches.
disposable-volumes: []

# More kinds that replace their pods: 'CloneSet=clonesets.apps.kruise.io'.
owner-kinds: []

# Move pods although an owner of this KIND.GROUP cannot be seen; * matches.
assume-unmarked: []

## When, and how much

# Leave a gang alone until it has waited this long.
min-pending: 60s

# The most evictions in one plan.
max-evictions: 64

# The most pods of one owner in one wave; 0 leaves it to budgets.
max-per-owner: 0

# The most plans under way at once.
max-plans: 8

# The most evictions in any hour.
max-evictions-per-hour: 128

# Do not move a workload again for this long.
cool-down: 30m

# Leave a gang alone after its plan failed; it doubles.
back-off: 10m

# Pause after so many failed plans in a row; 0 never does.
pause-after-failures: 3

# Start plans only then: 'Mon-Fri 22:00-06:00'.
windows: []

# The zone of the schedule and the windows.
time-zone: UTC

# The time that replacements have to get Ready.
startup-allowance: 5m

# How long to wait for nodes that are being added for a gang.
scale-up-timeout: 15m

# The most other nodes that a plan reserves to keep its gang in one domain.
max-barred-nodes: 64

## Planning time

# Planning time for each gang.
time-limit: 10s

# Planning time that all gangs share.
cycle-time-limit: 5m

## More ways to have room

# Keep soft taints that make the scheduler pack.
packing-hints: false

# Suspend a half-started gang so that another can start.
break-deadlocks: false

# Keep slots free: '2x8 pool=h100', or '1x8x8@rack' for 8 nodes in a rack.
headroom: []

# The most evictions in one plan for headroom.
headroom-evictions: 4

# Hold the headroom with pods of this pause image, so that nodes are added.
placeholder-image: ""

# Ask for a gang's missing nodes with a ProvisioningRequest of this class.
provisioning-class: ""

## Counting slots, also for the metrics

# Count slots by these node labels, widest first, instead of the known levels.
level: []

# Count slots of so many GPUs.
size: [1, 2, 4, 8, 16, 32, 64]
