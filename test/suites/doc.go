// Package suites runs Kubernetes' own test suites against a lab's cluster: kubeadm's, and the conformance tests.
// The suites are compiled from Kubernetes' Go module into the cache, and run as programs. See docs/conformance.md.
package suites
