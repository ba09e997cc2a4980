# Points the kubeconfigs at loopback, and the host's resolver at CoreDNS
cd /etc/kubernetes
dial() {
  cp --preserve "$2" "$2.$$.$(date +%F@%T)~"
  sed -i "s#^    server: https.*#    server: https://$1:6443#" "$2"
}
if [ -e admin.conf ]; then
  for file in admin.conf controller-manager.conf scheduler.conf kubelet.conf; do dial 127.0.0.1 $file; done
  install -D -m 600 admin.conf /root/.kube/config
else
  dial localhost kubelet.conf
fi
cat >/etc/resolv.conf <<BLOCK
# Ansible entries BEGIN
domain cluster.local
search default.svc.cluster.local svc.cluster.local
nameserver {{.DNSAddress}}
nameserver {{.Upstream}}
options ndots:2 timeout:2 attempts:2
# Ansible entries END
BLOCK
