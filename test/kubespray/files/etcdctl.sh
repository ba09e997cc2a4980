#!/bin/bash
certificates=/etc/ssl/etcd/ssl
exec etcdctl --cacert $certificates/ca.pem --cert $certificates/admin-{{.Host.Name}}.pem --key $certificates/admin-{{.Host.Name}}-key.pem "$@"
