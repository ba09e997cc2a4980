apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: "{{.First.IP}}:6443"
    token: {{.Token}}
    unsafeSkipCAVerification: true
  tlsBootstrapToken: {{.Token}}
caCertPath: /etc/kubernetes/ssl/ca.crt
nodeRegistration:
  name: "{{.Host.Name}}"
  criSocket: unix:///var/run/containerd/containerd.sock
controlPlane:
  localAPIEndpoint:
    advertiseAddress: "{{.Host.IP}}"
    bindPort: 6443
  certificateKey: {{.CertificateKey}}
