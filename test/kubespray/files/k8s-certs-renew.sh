#!/bin/bash
# Renews the control plane's certificates when one has less than five weeks left.
due=$(/usr/local/bin/kubeadm certs check-expiration -o 'jsonpath={.certificates[?(@.residualTime<3024000)]}')
[ -n "$due" ] || exit 0
/usr/local/bin/kubeadm certs renew all
/usr/local/bin/crictl pods --quiet --namespace kube-system --name 'kube-(apiserver|controller-manager|scheduler)' | xargs /usr/local/bin/crictl rmp --force
cp /etc/kubernetes/admin.conf /root/.kube/config
