# Starts this host's etcd member
useradd --system --user-group --no-create-home --shell /usr/sbin/nologin etcd
chown etcd:root /etc/ssl/etcd /etc/ssl/etcd/ssl
install -D -m 644 /etc/ssl/etcd/ssl/ca.pem /usr/local/share/ca-certificates/etcd-ca.crt
update-ca-certificates
install -d -m 700 /var/lib/etcd
systemctl daemon-reload
systemctl enable --now etcd
sed -i 's/^ETCD_INITIAL_CLUSTER_STATE=new$/ETCD_INITIAL_CLUSTER_STATE=existing/' /etc/etcd.env
# A registry has an image for each release of etcd. Here the stand-in, which holds the same program, gets that name.
version=$(etcd --version | sed -n 's/^etcd Version: //p')
image=$(ctr --namespace=k8s.io images list --quiet | grep '^registry.k8s.io/etcd:3\.5\.' | sed -n 1p)
ctr --namespace=k8s.io images tag "$image" "registry.k8s.io/etcd:$version-0"
