# Joins a control plane. Its manifests come from its own config, which names its own client files for etcd.
systemctl daemon-reload
systemctl enable --now kubelet
cd /etc/kubernetes
kubeadm init phase control-plane all --config=kubeadm-config.yaml
kubeadm join --config=kubeadm-controlplane.yaml --ignore-preflight-errors=all --skip-phases=control-plane-prepare/control-plane
