apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  criSocket: unix:///var/run/containerd/containerd.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
imageRepository: registry.k8s.io
kubernetesVersion: v{{.Version}}
etcd:
  external:
    endpoints:
{{- range .Etcd}}
    - https://{{.IP}}:2379
{{- end}}
dns:
  imageRepository: registry.k8s.io/coredns
  imageTag: {{.CoreDNSTag}}
