#!/bin/bash
# Issues the certificates that its arguments name, such as member-cp1. The first run also makes the CA.
set -euo pipefail
install -d -m 700 /etc/ssl/etcd /etc/ssl/etcd/ssl
cd /etc/ssl/etcd/ssl
if [ ! -e ca.pem ]; then
  openssl genrsa -out ca-key.pem 2048
  openssl req -x509 -new -key ca-key.pem -days 36500 -subj /CN=etcd-ca -out ca.pem
fi
extensions='basicConstraints=CA:FALSE
keyUsage=nonRepudiation,digitalSignature,keyEncipherment
extendedKeyUsage=clientAuth,serverAuth
subjectAltName=DNS:localhost,{{range .Etcd}}DNS:{{.Name}},IP:{{.IP}},{{end}}DNS:etcd.kube-system.svc.cluster.local,DNS:etcd.kube-system.svc,DNS:etcd.kube-system,DNS:etcd,IP:127.0.0.1,IP:::1'
for name; do
  openssl genrsa -out "$name-key.pem" 2048
  openssl req -new -key "$name-key.pem" -subj "/CN=etcd-$name" |
    openssl x509 -req -CA ca.pem -CAkey ca-key.pem -days 36500 -extfile <(echo "$extensions") -out "$name.pem"
done
