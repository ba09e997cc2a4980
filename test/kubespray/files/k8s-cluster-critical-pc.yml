apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: k8s-cluster-critical
value: 1000000000
