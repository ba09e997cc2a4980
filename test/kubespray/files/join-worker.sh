# Joins a worker
systemctl daemon-reload
systemctl enable --now kubelet
kubeadm join --config=/etc/kubernetes/kubeadm-client.conf --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests,SystemVerification
