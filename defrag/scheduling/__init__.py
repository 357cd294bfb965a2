"""Our model of kube-scheduler: may this pod run on this node? It errs on the side of "no"."""
