# Makes a node's accounts and folders
groupadd --system kube-cert
useradd --system --gid kube-cert --no-create-home --shell /usr/sbin/nologin kube
install -d -m 755 -o kube -g root /etc/kubernetes /etc/kubernetes/manifests /usr/local/bin/kubernetes-scripts \
  /usr/libexec/kubernetes/kubelet-plugins/volume/exec
install -d -m 755 /etc/kubernetes/ssl
ln -s /etc/kubernetes/ssl /etc/kubernetes/pki
cat >>/etc/sysctl.conf <<VALUES
net.ipv4.ip_forward=1
net.ipv4.ip_local_reserved_ports=30000-32767
net.bridge.bridge-nf-call-iptables=1
net.bridge.bridge-nf-call-arptables=1
net.bridge.bridge-nf-call-ip6tables=1
kernel.keys.root_maxbytes=25000000
kernel.keys.root_maxkeys=1000000
kernel.panic=10
kernel.panic_on_oops=1
vm.overcommit_memory=1
vm.panic_on_oom=0
VALUES
ln -s /dev/null /etc/systemd/system/swap.target
