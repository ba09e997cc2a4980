package release

// NamesProbePorts reports that probes refer to a named container port and not to a number.
func (r Release) NamesProbePorts() bool { return since(r.kubeadm, 34, 0) }

// ProbesSchedulerReadiness reports that the scheduler is probed at /livez and /readyz and not at /healthz.
func (r Release) ProbesSchedulerReadiness() bool { return since(r.kubeadm, 32, 0) }

// CoreDNSSkipsClusterCache reports that the Corefile turns the cache off for the cluster's own domain.
func (r Release) CoreDNSSkipsClusterCache() bool { return since(r.kubeadm, 32, 0) }
