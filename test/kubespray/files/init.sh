# Founds the cluster
systemctl daemon-reload
systemctl enable --now kubelet
cd /etc/kubernetes
kubeadm init --config=kubeadm-config.yaml --ignore-preflight-errors=SystemVerification --skip-phases=addon/coredns --upload-certs
export KUBECONFIG=/etc/kubernetes/admin.conf
kubeadm token create {{.Token}}
kubectl apply --validate=false --filename=node-crb.yml --filename=k8s-cluster-critical-pc.yml
kubectl --namespace=kube-system get configmap kube-proxy --output=yaml |
  sed 's#server: https.*#server: https://127.0.0.1:6443#' |
  kubectl replace --validate=false --filename=-
