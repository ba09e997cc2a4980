package proxymode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/finding"
	"slipway/internal/firewall"
	"slipway/internal/host"
	"slipway/internal/kernel"
	"slipway/internal/kube"
	"slipway/internal/metrics"
	"slipway/internal/node/addon"
	"slipway/internal/node/services"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

const (
	// startPatience is how long a new kube-proxy or flannel gets to write its rules.
	startPatience = 3 * time.Minute
	metricsPort   = "10249"
	// lastSyncMetric is zero until kube-proxy has written its rules once.
	lastSyncMetric       = "kubeproxy_sync_proxy_rules_last_timestamp_seconds"
	localNodePortsMetric = "kubeproxy_iptables_localhost_nodeports_accepted_packets_total"
)

// State is what a host has of kube-proxy.
type State struct {
	// Serving is the mode in which kube-proxy runs and has written its rules. It is "" if there is no such kube-proxy.
	Serving Mode
	// Remains names the rules of the other modes.
	Remains []string
	// HasIPVS reports that IPVS may carry connections.
	HasIPVS bool
}

// Look reads this host.
func Look(ctx context.Context, spec *config.Spec) (state State, err error) {
	if spec.Layout.Windows() {
		return state, nil
	}
	_, missing := net.InterfaceByName(IPVSLink)
	state.HasIPVS = missing == nil
	if state.Serving, _, _ = serving(ctx, spec); state.Serving == "" { // without a kube-proxy, no rule is known to be unused
		return state, nil
	}
	state.Remains, err = host.ListPacketRules(ctx, unusedBy(state.Serving))
	return state, err
}

// serving asks this host's kube-proxy for its mode. Its config does not tell, since that may have changed after its start.
func serving(ctx context.Context, spec *config.Spec) (Mode, metrics.Page, error) {
	if newest(ctx, spec).State != cri.Running {
		return "", nil, errors.New("kube-proxy does not run")
	}
	mode, err := ask(ctx, spec, "/proxyMode")
	if err != nil {
		return "", nil, err
	}
	text, err := ask(ctx, spec, "/metrics")
	if err != nil {
		return "", nil, err
	}
	page := metrics.Parse(text)
	if page.Value(lastSyncMetric) == 0 {
		return "", nil, errors.New("kube-proxy has written no rules yet")
	}
	return Mode(mode), page, nil
}

// newest is kube-proxy's latest container, or zero.
func newest(ctx context.Context, spec *config.Spec) (found cri.Container) {
	_ = cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // with no runtime there is no kube-proxy
		containers, err := runtime.Containers(ctx, "")
		at := slices.IndexFunc(containers, func(c cri.Container) bool {
			return c.Name == render.KubeProxyName && c.Namespace == metav1.NamespaceSystem
		})
		if at >= 0 {
			found = containers[at]
		}
		return err
	})
	return found
}

// metricsAddress follows kube-proxy's own defaults.
func metricsAddress(settings config.Document) string {
	loopback := "127.0.0.1"
	if bound := net.ParseIP(settings.String("bindAddress")); bound != nil && bound.To4() == nil {
		loopback = "::1"
	}
	address := cmp.Or(settings.String("metricsBindAddress"), loopback)
	if net.ParseIP(address) != nil {
		return net.JoinHostPort(address, metricsPort)
	}
	return address
}

// ask passes by any proxy of the environment.
func ask(ctx context.Context, spec *config.Spec, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+metricsAddress(spec.KubeProxy)+path, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("kube-proxy answers %s with %s", path, response.Status)
	}
	return io.ReadAll(response.Body)
}

// Check finds what speaks against a new mode on this host.
func Check(ctx context.Context, from, to *config.Spec) finding.List {
	found := kernel.Running().CheckProxyMode(ctx, to)
	const anyway = "; or go on with --ignore-preflight-errors=" + LossFinding
	mode, page, _ := serving(ctx, from) // one that does not run serves nobody
	if packets := page.Value(localNodePortsMetric); packets > 0 && losesLocalNodePorts(mode, to) {
		found = append(found, finding.Errorf(LossFinding, "programs on this host dial NodePorts on 127.0.0.1, which the %s mode does not serve", Of(to)).
			Quoting(fmt.Sprintf("kube-proxy has counted %.0f such packet(s) since the host booted", packets)).
			Next("have them dial the Node's address"+anyway))
	}
	if Of(to) != NFTables {
		return found
	}
	if file := userOfMarkChain(); file != "" {
		found = append(found, finding.Errorf(LossFinding, "the pod network uses the chain %s for host ports, which the nftables mode does not make", markChain).
			At(file).Next("take externalSetMarkChain out of the pod network's config"+anyway))
	}
	// flannel moves to nftables too, where nothing can accept what iptables drops. slipway's own rules for ufw let the pods through.
	if own, _ := firewall.ThisHost().Added(); !to.RunsFlannel() || len(own) > 0 {
		return found
	}
	drops, err := host.DropsForwarded(ctx)
	if err != nil {
		return append(found, finding.Errorf(LossFinding, "cannot tell whether iptables forwards the pods' packets").Quoting(err.Error()).
			Next("mend that"+anyway))
	}
	if drops {
		found = append(found, finding.Errorf(LossFinding, "iptables drops forwarded packets here, and in nftables mode no rule would let the pods' through").
			Next("run `iptables -P FORWARD ACCEPT`, and keep it so after a boot: Docker sets that policy"+anyway))
	}
	return found
}

// Settle proves that kube-proxy serves this host in the mode of a config, and deletes what the other modes have left.
func Settle(ctx context.Context, v plan.View, spec *config.Spec, api *kube.Client) error {
	mode := Of(spec)
	if err := awaitMode(ctx, spec, mode); err != nil {
		return err
	}
	count, err := remove(ctx, unusedBy(mode))
	if err != nil {
		return err
	}
	if count > 0 {
		v.Notef("deleted %d rule(s) or link(s) that another mode of kube-proxy had left", count)
	}
	// Only now is it certain that the new rules are the ones that carry the proof.
	found, untried := services.Prove(ctx, spec, api)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case found.Err() != nil:
		return found
	case untried != nil:
		v.Notef("kube-proxy has written its rules in %s mode; Services were not tried: %v", mode, untried)
	default:
		v.Notef("kube-proxy serves this node in %s mode", mode)
	}
	return nil
}

func awaitMode(ctx context.Context, spec *config.Spec, mode Mode) error {
	began := time.Now() // the old pod's container may still be listed
	err := wait.Until(ctx, startPatience, func(ctx context.Context) error {
		if last := newest(ctx, spec); last.State == cri.Exited && last.Attempt > 0 && last.Created.After(began) {
			return wait.Stop(errors.New("it keeps exiting"))
		}
		running, _, err := serving(ctx, spec)
		if err == nil && running != mode {
			return fmt.Errorf("it runs in %s mode", running)
		}
		return err
	})
	if err == nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	lines, _ := newest(ctx, spec).LogTail(2) // one that never started has no log
	return finding.Errorf(Finding, "kube-proxy does not serve this node in %s mode", mode).Quoting(err.Error()).Quoting(lines...).
		Next("mend the cause, and run the same command again; or apply the file with the mode as it was, which takes the change back")
}

// SettleFlannel waits for the rules of a flannel that has followed kube-proxy to or from nftables, and deletes its former ones.
func SettleFlannel(ctx context.Context, spec *config.Spec, nftables bool) error {
	err := wait.Until(ctx, startPatience, func(ctx context.Context) error {
		if exits := addon.Crash(ctx, spec, render.FlannelName); exits != nil {
			return wait.Stop(exits)
		}
		written, err := host.ListPacketRules(ctx, flannelRules(nftables))
		if err == nil && len(written) == 0 {
			return errors.New("it has written no rules")
		}
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return finding.Errorf(addon.PodNetworkCheck, "flannel has not followed kube-proxy's mode on this node").Quoting(err.Error()).
			Next("see `kubectl -n kube-system describe pod -l k8s-app=%s`, and run the same command again", render.FlannelName)
	}
	_, err = remove(ctx, flannelRules(!nftables))
	return err
}

// PlanNoRemains is for a mode that was changed without slipway, or on a node that no fleet lists.
func PlanNoRemains(ctx context.Context, _ plan.View, spec *config.Spec) ([]plan.Change, error) {
	state, _ := Look(ctx, spec) // doctor reports rules that cannot be read
	if len(state.Remains) == 0 {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "delete the rules that another mode of kube-proxy has left", Do: func(ctx context.Context) error {
		_, err := remove(ctx, unusedBy(state.Serving))
		return err
	}}}, nil
}

// Examine is doctor's look at this host.
func Examine(ctx context.Context, spec *config.Spec) (finding.List, error) {
	state, err := Look(ctx, spec)
	if len(state.Remains) == 0 {
		return nil, err
	}
	return finding.List{finding.Warnf(RemainsFinding, "kube-proxy runs in %s mode, and rules of another mode are left, which may misdirect traffic", state.Serving).
		Quoting(firstFew(state.Remains)...).Next("run `%s apply`, which deletes them", spec.Program)}, nil
}
