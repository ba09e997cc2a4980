// Package services proves that a node reaches the cluster's Services, and says why if it does not.
package services

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node/addon"
	"slipway/internal/pki"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Finding names a node on which Services do not work.
const Finding = "Services"

const summary = "Services do not work on this node"

const (
	// runningPatience allows for an API server that has died and is still behind the Service.
	runningPatience = 8 * time.Second
	// podPatience is how long the DaemonSet gets to give a new node a pod, and startPatience how long that pod gets to work.
	podPatience   = 10 * time.Second
	startPatience = 3 * time.Minute
)

// errNoRoute is no fault: pods reach Services through the host's rules, which need no route to the Service's own address.
var errNoRoute = errors.New("the host has no route to the Services' range, so it cannot try them itself")

// Examine tries the Services of a node that is in service. Its error is the reason why it could not.
func Examine(ctx context.Context, spec *config.Spec, api *kube.Client) (finding.List, error) {
	pods, err := kubeProxyPods(ctx, spec, api)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		// Whatever has taken kube-proxy's place need not serve the host itself.
		if try(ctx, spec) != nil {
			return nil, errors.New("this node has no kube-proxy, and the host itself reaches no Service")
		}
		return nil, nil
	}
	// The rules of a kube-proxy that has lost the API still lead somewhere, so that is looked for first.
	if cutOff := checkLocalProxy(ctx, api); cutOff != nil {
		return cutOff, nil
	}
	return await(ctx, spec, api, runningPatience)
}

// Prove waits until kube-proxy serves a new node. Its error says why there is nothing to prove.
func Prove(ctx context.Context, spec *config.Spec, api *kube.Client) (finding.List, error) {
	err := try(ctx, spec)
	if err == nil || errors.Is(err, errNoRoute) {
		return nil, err
	}
	err = wait.Until(ctx, podPatience, func(ctx context.Context) error {
		pods, err := kubeProxyPods(ctx, spec, api)
		if err == nil && len(pods) == 0 {
			return errors.New("this node has been given no kube-proxy")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return await(ctx, spec, api, startPatience)
}

func kubeProxyPods(ctx context.Context, spec *config.Spec, api *kube.Client) ([]corev1.Pod, error) {
	return kube.List[corev1.Pod](ctx, api, kube.Pods.System().Labelled("k8s-app="+render.KubeProxyName).Where("spec.nodeName="+spec.Node.Name))
}

func await(ctx context.Context, spec *config.Spec, api *kube.Client, patience time.Duration) (finding.List, error) {
	err := wait.Until(ctx, patience, func(ctx context.Context) error {
		if exits := addon.Crash(ctx, spec, render.KubeProxyName); exits != nil {
			return wait.Stop(exits)
		}
		err := try(ctx, spec)
		if errors.Is(err, errNoRoute) {
			return wait.Stop(err)
		}
		return err
	})
	if err == nil || errors.Is(err, errNoRoute) {
		return nil, err
	}
	if cutOff := checkLocalProxy(ctx, api); cutOff != nil {
		return cutOff, nil
	}
	return finding.List{finding.Errorf(Finding, summary).Quoting(err.Error()).Quoting(kubeProxySays(ctx, spec)...).
		Next("see kube-proxy's pod with `kubectl -n kube-system describe pod -l k8s-app=kube-proxy`, and that this host may reach each API server")}, nil
}

// try greets an API server through the Service kubernetes, which every cluster has. It passes by any proxy of the environment.
func try(ctx context.Context, spec *config.Spec) error {
	trusted, err := clusterCAs(spec.Layout)
	if err != nil {
		return err
	}
	// A first packet that leaves before kube-proxy has written its rules is never answered, so each try is short.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: trusted}}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(spec.APIServiceIP(), 443).String())
	if errors.Is(err, syscall.ENETUNREACH) && !hasRoute(spec.APIServiceIP()) {
		return errNoRoute
	} else if err != nil {
		return fmt.Errorf("the Service kubernetes does not answer: %w", err)
	}
	_ = conn.Close() // the greeting was the proof
	return nil
}

// hasRoute tells the host's own refusal from a gateway's. Connecting a UDP socket sends nothing.
func hasRoute(address netip.Addr) bool {
	conn, err := net.Dial("udp", netip.AddrPortFrom(address, 443).String())
	return err == nil && conn.Close() == nil
}

func clusterCAs(l layout.Layout) (*x509.CertPool, error) {
	kubeconfig, err := kube.LoadKubeconfig(l.Kubeconfig(layout.KubeletConf))
	if err != nil {
		return nil, err
	}
	cluster, _, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, err
	}
	bundle, err := pki.ReadFile(os.ReadFile).Embedded(l.KubernetesDir(), cluster.CertificateAuthorityData, cluster.CertificateAuthority)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(bundle)
	return trusted, err
}

// checkLocalProxy finds a kube-proxy that dials this host, where nothing leads on to the API.
func checkLocalProxy(ctx context.Context, api *kube.Client) finding.List {
	server, _ := addon.KubeProxyServer(ctx, api) // the Services are tried all the same
	local := config.LoopbackAddress(server)
	if !local.IsValid() || Listens(ctx, local) {
		return nil
	}
	return finding.List{finding.Errorf(Finding, summary).Quoting(fmt.Sprintf("kube-proxy dials %s, where nothing listens on this host", local)).
		Next("start what should listen there; a worker that has no such proxy gets one when it is reset and joined anew")}
}

// Listens reports whether a program of this host takes connections at an address.
func Listens(ctx context.Context, address netip.AddrPort) bool {
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address.String())
	return err == nil && conn.Close() == nil
}

func kubeProxySays(ctx context.Context, spec *config.Spec) []string {
	says := []string{"kube-proxy has not been started"}
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // a runtime that is down has a finding of its own
		containers, err := runtime.Containers(ctx, "")
		if at := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Name == render.KubeProxyName }); at >= 0 {
			says, _ = containers[at].LogTail(1)
		}
		return err
	})
	return says
}
