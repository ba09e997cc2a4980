package servicecidr

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/netprobe"
	"slipway/internal/ranges"
)

// Prove gives a Service an address in each part, and has a pod on every Ready node call it. test brings the image and the lock.
// A Service that is not reached is an error, and one that cannot be tried a warning. proved is "" unless all went well.
func Prove(ctx context.Context, api *kube.Client, spec *config.Spec, test netprobe.Test, parts ranges.List) (proved string, found finding.List, err error) {
	notProved := func(untried ranges.List, cause string) finding.Finding {
		return finding.Warnf(Finding, "Services in %s are not proved, because %s", untried, cause)
	}
	if pods := spec.PodRanges(); len(pods) > 0 {
		reachable := parts.InFamiliesOf(pods)
		if others := parts.Without(reachable); others != nil {
			found = append(found, notProved(others, "the pods have no addresses of that IP family").Next("give networking.podSubnet such a range too"))
		}
		parts = reachable
	}
	if test.ServiceIPs, err = FreeAddresses(ctx, api, parts); err != nil || test.ServiceIPs == nil {
		return "", found, err
	}
	if test.Nodes, err = netprobe.ReadyNodes(ctx, api); err != nil {
		return "", found, err
	}
	if test.Nodes == nil {
		return "", append(found, notProved(parts, "no node is Ready").Next("once they are, run `slipway verify` or `slipway doctor --network`")), nil
	}

	test.TrafficOnly = true
	result, err := test.Run(ctx, api)
	switch {
	case apierrors.IsForbidden(err):
		refused := notProved(parts, "the cluster's admission rules refuse the test").Quoting(err.Error())
		return "", append(found, refused.Next("exempt the namespaces with the label %s", kube.LabelTestPod)), nil
	case ctx.Err() != nil:
		return "", found, ctx.Err()
	case err != nil:
		result.Stuck = append(result.Stuck, finding.Errorf(netprobe.Finding, "a Service in %s could not be tried", parts).Quoting(err.Error()).
			Next("see `slipway doctor`, and run the same command again"))
	}
	for _, cause := range result.NotRun {
		found = append(found, notProved(parts, cause.Summary).Quoting(cause.Evidence...).Next("%s", cause.Remedy))
	}
	failed := slices.Concat(result.Stuck, result.Traffic, result.Service)
	for i := range failed {
		failed[i].Remedy += "; to go on without the proof, add --ignore-preflight-errors=" + failed[i].Name
	}
	if failed == nil && len(result.Reported) > 0 {
		proved = fmt.Sprintf("pods on %d node(s) reach a Service at %s", len(result.Reported), inWords(test.ServiceIPs))
	}
	return proved, slices.Concat(found, failed, result.Left), nil
}

func inWords(addresses []netip.Addr) string {
	text := addresses[0].String()
	for _, address := range addresses[1:] {
		text += " and " + address.String()
	}
	return text
}
