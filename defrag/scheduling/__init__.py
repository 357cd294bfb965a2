"""This model of kube-scheduler says whether a pod may run on a node. It errs on the side of "no"."""
