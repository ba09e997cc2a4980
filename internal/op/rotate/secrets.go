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
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

// etcdOf is the etcd that this node's API server uses.
func etcdOf(l layout.Layout) (*etcd.Client, error) {
	server := node.Manifest(plan.Disk(), l, layout.APIServer)
	if server == nil {
		return nil, errors.New("the API server's manifest cannot be read")
	}
	return etcd.ForAPIServer(os.ReadFile, server)
}

// walkSecrets reads each Secret from etcd itself, as it is stored. name is NAMESPACE/NAME, and key is etcd's.
func walkSecrets(ctx context.Context, l layout.Layout, visit func(name, key string, stored []byte)) error {
	client, err := etcdOf(l)
	if err != nil {
		return err
	}
	prefix := path.Join("/", node.EtcdPrefix(plan.Disk(), l), "secrets") + "/"
	return client.Walk(ctx, prefix, func(key string, value []byte) { visit(strings.TrimPrefix(key, prefix), key, value) })
}

// secretSurvey is of all the Secrets in etcd. The stale ones are those that none of some providers wrote.
type secretSurvey struct {
	all        int
	stale      []string
	staleBytes int64
}

func surveySecrets(ctx context.Context, l layout.Layout, providers ...encryption.Provider) (secretSurvey, error) {
	var found secretSurvey
	err := walkSecrets(ctx, l, func(name, key string, stored []byte) {
		found.all++
		if !slices.ContainsFunc(providers, func(p encryption.Provider) bool { return encryption.Opens(p, key, stored) }) {
			found.stale = append(found.stale, name)
			found.staleBytes += int64(len(stored))
		}
	})
	return found, err
}

// checkRoom comes before Secrets are stored again. etcd keeps the old values too, until its history is compacted.
func checkRoom(ctx context.Context, l layout.Layout, bytes int64, program string) error {
	client, err := etcdOf(l)
	if err != nil {
		return err
	}
	health, err := client.Health(ctx)
	if err != nil {
		return err
	}
	client.Measure(ctx, health)
	progress, err := rotation.Read(os.ReadFile, node.CertificatesDir(l))
	if err != nil {
		return err
	}
	return health.CanTake(bytes, program, howToMakeRoom(progress))
}

// howToMakeRoom offers no higher quota while encryption is being turned on or off, since a fleet changes no setting until that is done.
func howToMakeRoom(progress rotation.Progress) string {
	if progress.Underway() && progress.ForSettings {
		return "delete objects"
	}
	return "raise quota-backend-bytes in etcd.local.extraArgs and apply"
}

// checkRoomForAll comes before a rotation that will store every Secret again, while the quota can still be raised.
func checkRoomForAll(ctx context.Context, l layout.Layout, program string) error {
	found, err := surveySecrets(ctx, l) // with no provider, all are stale
	if err != nil {
		return err
	}
	return checkRoom(ctx, l, found.staleBytes, program)
}

// SecretCount says how etcd holds the cluster's Secrets.
type SecretCount struct {
	Clear     int `json:"clear"`
	Encrypted int `json:"encrypted"`
}

// CountSecrets runs on a control plane, and reads etcd itself. It needs no API server, and writes nothing.
func CountSecrets(ctx context.Context) (SecretCount, error) {
	var count SecretCount
	err := walkSecrets(ctx, host.Layout(), func(_, _ string, stored []byte) {
		if encryption.Wrote(encryption.Identity(), stored) {
			count.Clear++
		} else {
			count.Encrypted++
		}
	})
	return count, err
}

// writingProvider is the one with which this node's API server stores Secrets.
func writingProvider(v plan.View, l layout.Layout) (*encryption.Provider, error) {
	file := staticpod.EncryptionFileOf(node.Manifest(v, l, layout.APIServer))
	if file == "" {
		return new(encryption.Identity()), nil
	}
	content, err := v.ReadFile(file)
	if err != nil {
		return nil, err
	}
	settings, err := encryption.Parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return &settings.Providers()[0], nil
}

// Rewrite has every Secret stored again with a provider, until etcd shows that none is left. Their content does not change.
// A nil provider means the first one in this node's encryption config.
func Rewrite(ctx context.Context, provider *encryption.Provider, options node.Options) (err error) {
	const rounds, atOnce = 3, 8
	l, v := host.Layout(), (&plan.Runner{Report: options.Report}).View(phase)
	if provider == nil {
		provider, err = writingProvider(v, l)
		if err != nil {
			return err
		}
	}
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
		found, err := surveySecrets(ctx, l, *provider)
		stale := found.stale
		switch {
		case err != nil:
			return err
		case len(stale) == 0:
			v.Notef("etcd holds all %d Secret(s) in the new form", found.all)
			return nil
		case round == rounds:
			return finding.Errorf(rotation.Finding, "%d Secret(s) could not be stored again, among them %s", len(stale), stale[0]).Quoting(fmt.Sprint(refusal)).
				Next("if an admission webhook refuses the update, let it through; then run the same command again")
		}
		if err := checkRoom(ctx, l, found.staleBytes, options.Program); err != nil {
			return err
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
