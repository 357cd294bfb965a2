from defrag.workloads.adapter import Adapter

ADAPTER = Adapter()
