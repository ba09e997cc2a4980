package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// Source is a place that has the cluster's stored config.
type Source int

// The sources.
const (
	FromAPI Source = iota
	// FromJournal is the copy that RememberConfig made.
	FromJournal
	FromEtcd
	// FromDisk has only what the node's files show, and defaults for the rest.
	FromDisk
	// FromRecord is an etcd host's only source.
	FromRecord
)

// Search says how to look for the stored config. An API server is asked first.
type Search struct {
	// Kubeconfig is empty for the node's own.
	Kubeconfig string
	// Everywhere tries each kubeconfig and address that the node has. Otherwise a control plane asks only its own API server.
	Everywhere bool
	// Servers are tried after those.
	Servers []string
	// EtcdServers are tried besides those that the node's API server dials.
	EtcdServers []string
	// Patience is how long each server gets to come up. Zero means one try.
	Patience time.Duration
	// AllowSlow gives that one try longer, at a server that takes the connection.
	AllowSlow bool
	Fallbacks []Source
	// Remedy is the advice for when no source has it. Without one, each obstacle is reported with its own.
	Remedy string
}

// Found is the stored config, and the way to it.
type Found struct {
	Stored config.Stored
	From   Source
	// API is nil when no API server answers.
	API *kube.Client
	// Reader is API, or with FromEtcd a stand-in that can only read.
	Reader *kube.Client
	// Obstacles say what stood in the way.
	Obstacles finding.List
}

const storedInJournal = "stored-config"

// RememberConfig keeps the stored config for a later run that finds the API server half replaced.
func RememberConfig(v plan.View, stored config.Stored) error {
	_, err := v.Remember(storedInJournal, func() (string, error) {
		text, err := json.Marshal(stored)
		return string(text), err
	})
	return err
}

// FindConfig reads the cluster's stored config from the first source that has it.
func (l Local) FindConfig(ctx context.Context, v plan.View, search Search) (Found, error) {
	if l.EtcdHost != nil {
		return Found{Stored: l.EtcdHost.Stored, From: FromRecord}, nil
	}
	remembered, inJournal := v.Recall(storedInJournal)
	if inJournal {
		search.Patience = time.Second
	}
	found, err := l.askAPI(ctx, search)
	if err := cmp.Or(ctx.Err(), err); err != nil || found.Reader != nil {
		return found, err
	}
	for _, found.From = range search.Fallbacks {
		switch found.From {
		case FromJournal:
			if inJournal {
				return found, json.Unmarshal([]byte(remembered), &found.Stored)
			}
		case FromEtcd:
			if found.Reader, err = etcdReader(ctx, v, l.Facts.Layout, search.EtcdServers); err == nil {
				v.Notef("the API server cannot be reached, so the stored config is read from etcd")
				found.Stored, err = Stored(ctx, found.Reader)
				return found, err
			}
			found.Obstacles = append(found.Obstacles, etcd.Unreachable(err))
		case FromDisk:
			found.Stored = StoredOnDisk(l.Facts)
			return found, nil
		}
	}
	if down := condition.Check(condition.AskCluster, TakenDown(l.Facts.Layout)...); len(down) > 0 {
		return found, down
	}
	if search.Remedy == "" && found.Obstacles.Err() != nil {
		return found, found.Obstacles
	}
	unreadable := finding.Errorf(StoredConfigCheck, "cannot read the cluster's stored config").Next("%s", search.Remedy)
	for _, obstacle := range found.Obstacles {
		unreadable = unreadable.Quoting(obstacle.Error())
	}
	return found, unreadable
}

func (l Local) askAPI(ctx context.Context, search Search) (found Found, err error) {
	note := func(f finding.Finding, cause error) {
		found.Obstacles = append(found.Obstacles, f.Quoting(cause.Error()))
	}
	paths := l.kubeconfigs(search)
	if len(paths) == 0 {
		found.Obstacles = finding.List{finding.Errorf("APIUnreachable", "this node has no %s, so it has not finished joining", l.Facts.Layout.Kubeconfig(layout.KubeletConf)).
			Next("run the same init or join command again")}
	}
	if down := condition.Check(condition.AskCluster, TakenDown(l.Facts.Layout)...); len(down) > 0 && search.Kubeconfig == "" {
		return Found{Obstacles: down}, nil
	}
	var silent []string
	for _, path := range paths {
		client, err := kube.FromFile(path)
		if err != nil && !search.Everywhere {
			return found, err
		} else if err != nil {
			note(finding.Errorf("APIUnreachable", "%s cannot be used", path).Next("restore the file from a backup"), err)
			continue
		}
		for _, server := range l.servers(client, search) {
			if slices.Contains(silent, server) {
				continue
			}
			began := time.Now()
			found.Stored, err = search.read(ctx, client.At(server))
			if err == nil {
				if took := time.Since(began); search.AllowSlow && took > firstAnswer {
					found.Obstacles = append(found.Obstacles, diagnose.Slow("the API server at "+server, took))
				}
				found.API, found.Reader = client.At(server), client.At(server)
				return found, nil
			}
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				found.API, found.Obstacles = client.At(server), append(found.Obstacles, unusableConfig(err))
				return found, nil
			}
			if apierrors.IsUnauthorized(err) || strings.Contains(err.Error(), "remote error: tls") {
				note(finding.Errorf("APIUnreachable", "%s does not accept the credentials in %s", server, path).Next("see `%s certs check-expiration`", l.Facts.Program), err)
				break
			}
			silent = append(silent, server)
			note(finding.Errorf("APIUnreachable", "the API server at %s does not answer", server).
				Next("run `%s doctor` on the control planes; if they are healthy, check the load balancer and the network on the way", l.Facts.Program), err)
		}
	}
	return found, nil
}

func unusableConfig(cause error) finding.Finding {
	return finding.Warnf(StoredConfigCheck, "the cluster's stored config cannot be used, so joins and upgrades will fail").
		Quoting(cause.Error()).Next("mend the ConfigMaps kubeadm-config and kubelet-config in kube-system")
}

func (l Local) kubeconfigs(search Search) []string {
	files := l.Facts.Layout
	if search.Kubeconfig != "" || !search.Everywhere {
		return []string{cmp.Or(search.Kubeconfig, Kubeconfig(files, l.Endpoint != nil))}
	}
	return slices.DeleteFunc([]string{Kubeconfig(files, true), Kubeconfig(files, false)}, func(path string) bool { return !host.Exists(path) })
}

func (l Local) servers(client *kube.Client, search Search) (servers []string) {
	if search.Everywhere || l.Endpoint == nil {
		servers = []string{client.Server()}
	}
	// Whoever has this host's old address now is not asked. One that was never its own, as behind NAT, has no local etcd.
	if own := l.Endpoint; own != nil && (host.HasAddress(own.AdvertiseAddress) || own.AdvertiseAddress != "" && !host.Exists(l.Facts.Layout.Manifest(layout.Etcd))) {
		servers = append(servers, own.URL())
	}
	return append(servers, search.Servers...)
}

// firstAnswer is how long an API server gets on a single try.
const firstAnswer = 4 * time.Second

func (s Search) read(ctx context.Context, client *kube.Client) (config.Stored, error) {
	if s.Patience > 0 {
		return StoredPatiently(ctx, client, s.Patience)
	}
	limit := firstAnswer
	if server, err := url.Parse(client.Server()); err == nil && s.AllowSlow {
		if conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", server.Host); err == nil {
			limit, _ = diagnose.SlowPatience, conn.Close()
		}
	}
	brief, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// An object, since /version answers even without etcd.
	if _, err := client.Raw(brief, kube.ConfigMaps.System().Named(render.KubeadmConfigName)); errors.Is(err, context.DeadlineExceeded) {
		return config.Stored{}, errors.New("no answer within " + limit.String())
	} else if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return config.Stored{}, err
	}
	return Stored(ctx, client)
}
