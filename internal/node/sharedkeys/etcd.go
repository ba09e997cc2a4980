package sharedkeys

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/etcd"
	"slipway/internal/node/staticpod"
	"slipway/internal/pki"
	"slipway/internal/wait"
)

// etcdPatience covers an election, which another control plane's join may cause.
const etcdPatience = 15 * time.Second

// checkEtcdCA goes by the first member that answers. If none does, the check of etcd's health refuses the join.
func (c *keyCheck) checkEtcdCA(ctx context.Context) error {
	if c.Spec.ExternalEtcd() {
		return nil
	}
	ca, err := c.read.Authority(c.dir, pki.EtcdCA)
	if err != nil {
		return err
	}
	members, _ := etcd.Announced(ctx, c.admin)
	for _, member := range members {
		chain := etcd.Presents(ctx, member)
		if chain == nil {
			continue
		}
		if !ca.Signed(chain) {
			return c.stale(etcd.StackedFiles(c.dir).CA, "etcd at "+member+" has its certificate from another CA")
		}
		return nil
	}
	return nil
}

// checkEncryption reads the Secrets from etcd itself, since no API shows an API server's keys.
func (c *keyCheck) checkEncryption(ctx context.Context) error {
	file := staticpod.EncryptionFileOf(c.pod)
	if file == "" {
		return nil
	}
	content, err := c.read(file)
	if errors.Is(err, fs.ErrNotExist) { // the API server does not start without it, and so does no harm
		return nil
	} else if err != nil {
		return err
	}
	settings, err := encryption.Parse(content)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	client, err := c.etcdClient(ctx)
	if err != nil {
		return err
	}
	cause, err := Mismatch(ctx, client, etcd.PrefixOf(c.pod), settings)
	if cause != "" {
		return c.stale(file, cause)
	}
	return err
}

// Mismatch says why an encryption config does not fit the Secrets under an etcd's prefix. It is "" for one that fits.
func Mismatch(ctx context.Context, client *etcd.Client, prefix string, settings encryption.Config) (string, error) {
	var tally secretTally
	err := wait.Until(ctx, etcdPatience, func(context.Context) error {
		tally = secretTally{providers: settings.Providers()}
		// The outer context, so that a long read is not cut off.
		return client.Walk(ctx, path.Join("/", prefix, "secrets")+"/", tally.add)
	})
	if err != nil {
		return "", etcd.Unreachable(err)
	}
	return tally.mismatch(), nil
}

// etcdClient signs a certificate in memory, since the node has none of its own yet. An external CA's is on the host.
func (c *keyCheck) etcdClient(ctx context.Context) (*etcd.Client, error) {
	if c.Spec.ExternalEtcd() {
		return etcd.ForNode(ctx, c.read, c.Spec, c.admin)
	}
	ca, err := c.read.Authority(c.dir, pki.EtcdCA)
	if err != nil {
		return nil, err
	}
	if ca.External() {
		return etcd.ForNode(ctx, c.read, c.Spec, c.admin)
	}
	cert, key, err := ca.Credentials(pki.Client("kube-etcd-healthcheck-client"), config.ECDSAP256, time.Now(), trialValidity)
	if err != nil {
		return nil, err
	}
	files := etcd.StackedFiles(c.dir)
	read := func(file string) ([]byte, error) {
		switch file {
		case files.Cert:
			return cert, nil
		case files.Key:
			return key, nil
		}
		return c.read(file)
	}
	return etcd.ForNode(ctx, read, c.Spec, c.admin)
}

// secretTally counts the stored Secrets by what an encryption config makes of them.
type secretTally struct {
	providers                   []encryption.Provider
	all, unreadable, ofTheFirst int
}

func (t *secretTally) add(key string, value []byte) {
	t.all++
	switch slices.IndexFunc(t.providers, func(p encryption.Provider) bool { return encryption.Opens(p, key, value) }) {
	case -1:
		t.unreadable++
	case 0:
		t.ofTheFirst++
	}
}

// mismatch is "" for a config that reads every Secret, and that writes with a key which the cluster is seen to use.
func (t *secretTally) mismatch() string {
	switch {
	case t.unreadable > 0:
		return fmt.Sprintf("its keys cannot read %d of the %d Secret(s) in etcd", t.unreadable, t.all)
	case t.all > 0 && t.ofTheFirst == 0:
		return fmt.Sprintf("it would write Secrets with a key that none of the %d in etcd has", t.all)
	}
	return ""
}
