package rotate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

// staleSecrets reads etcd itself, and names the Secrets that none of the providers wrote.
func staleSecrets(ctx context.Context, l layout.Layout, providers ...encryption.Provider) (stale []string, all int, err error) {
	server := node.Manifest(plan.Disk(), l, layout.APIServer)
	if server == nil {
		return nil, 0, errors.New("the API server's manifest cannot be read")
	}
	client, err := etcd.ForAPIServer(os.ReadFile, server)
	if err != nil {
		return nil, 0, err
	}
	prefix := path.Join("/", etcd.PrefixOf(server), "secrets") + "/"
	err = client.Walk(ctx, prefix, func(key string, value []byte) {
		if all++; !slices.ContainsFunc(providers, func(p encryption.Provider) bool { return encryption.Wrote(p, value) }) {
			stale = append(stale, strings.TrimPrefix(key, prefix))
		}
	})
	return stale, all, err
}

// Rewrite has every Secret stored again with a provider, until etcd shows that none is left. Their content does not change.
func Rewrite(ctx context.Context, provider encryption.Provider, options node.Options) error {
	const rounds, atOnce = 3, 8
	l, v := host.Layout(), (&plan.Runner{Report: options.Report}).View(phase)
	own, err := node.Endpoint(l)
	if err != nil {
		return err
	}
	api, err := node.Connect(l.Kubeconfig(layout.AdminConf), own)
	if err != nil {
		return err
	}
	var refusal error
	for round := 0; ; round++ {
		stale, all, err := staleSecrets(ctx, l, provider)
		switch {
		case err != nil:
			return err
		case len(stale) == 0:
			v.Notef("etcd holds all %d Secret(s) in the new form", all)
			return nil
		case round == rounds:
			return finding.Errorf(rotation.Finding, "%d Secret(s) could not be stored again, among them %s", len(stale), stale[0]).Quoting(fmt.Sprint(refusal)).
				Next("if an admission webhook refuses the update, let it through; then run the same command again")
		}
		v.Notef("storing %d Secret(s) again", len(stale))
		var group errgroup.Group
		group.SetLimit(atOnce)
		for _, key := range stale {
			namespace, name, _ := strings.Cut(key, "/")
			// An update that changes nothing still makes the API server store an object whose key is not its first.
			group.Go(func() error {
				return kube.Retry(ctx, proofPatience, func(ctx context.Context) error {
					return api.Patch(ctx, kube.Secrets.In(namespace).Named(name), types.MergePatchType, []byte("{}"))
				})
			})
		}
		refusal = group.Wait()
	}
}
