// Package bench times slipway and the released kubeadm in turn, on new sandbox hosts that already have the images.
// Run it with `make bench`.
package bench
