package takeover

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/etcdservice"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/release"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// The journal holds these.
const (
	storedInJournal = "stored-config"
	memberInJournal = "member"
	// serviceStopped is owed from just before the service stops.
	serviceStopped = "etcd-service"
)

const (
	// electionTimeout covers an election under Kubespray's timeout of five seconds, and a split vote.
	electionTimeout = 30 * time.Second
	// catchUpTimeout is how long a member that has started gets to answer with every write.
	catchUpTimeout = 2 * time.Minute
)

// member is the one that the service ran, which the pod must prove to be.
type member struct {
	etcd.Identity
	Members etcd.Members `json:"members"`
	// Dialled are those of the local API server's endpoints at which it answered.
	Dialled []string `json:"dialled,omitempty"`
}

// meetMember asks whatever serves at the member's address.
func (r *run) meetMember(ctx context.Context) (m member, err error) {
	client, err := r.serviceClient()
	if err != nil {
		return m, err
	}
	err = wait.Until(ctx, electionTimeout, func(ctx context.Context) (err error) {
		if m.Identity, err = client.Identify(ctx, r.service.ClientURLs[0]); err != nil {
			return err
		}
		m.Members, err = client.Members(ctx)
		return err
	})
	if err != nil {
		return m, finding.Errorf("EtcdUnreachable", "%s.service does not answer as a member of a quorum", etcdservice.Unit).Quoting(err.Error()).
			Next("see `journalctl -u %s`, and run the same command again", etcdservice.Unit)
	}
	if own, _ := m.Members.WithPeerURL(r.service.PeerURLs...); own.ID != m.Member {
		return m, finding.Errorf(etcdservice.Finding, "etcd does not list this member at %s, where its service says that it is", r.service.PeerURLs[0]).
			Next("correct its peer URL with `etcdctl member update`, and run the same command again")
	}
	server, err := r.apiServersClient()
	if server == nil {
		return m, err
	}
	for _, endpoint := range server.Endpoints() {
		if there, _ := server.Identify(ctx, endpoint); there.Member == m.Member { // another member may be down
			m.Dialled = append(m.Dialled, endpoint)
		}
	}
	return m, nil
}

// apiServersClient is nil on a host that has no API server.
func (r *run) apiServersClient() (*etcd.Client, error) {
	server := node.Manifest(plan.Disk(), r.spec.Layout, layout.APIServer)
	if server == nil {
		return nil, nil
	}
	client, err := etcd.ForAPIServer(os.ReadFile, server)
	if err != nil {
		return nil, err
	}
	return client, nil
}

// planRemembering keeps what a later run needs, and cannot ask once the service has stopped.
func (r *run) planRemembering(ctx context.Context, v plan.View) ([]plan.Change, error) {
	_, err := v.Remember(storedInJournal, func() (string, error) { return encode(r.Stored) })
	if err != nil {
		return nil, err
	}
	_, err = v.Remember(memberInJournal, func() (string, error) {
		m, err := r.meetMember(ctx)
		if err != nil {
			return "", err
		}
		return encode(m)
	})
	return nil, err
}

func encode[T any](value T) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}

func recallMember(v plan.View) (m member, err error) {
	text, _ := v.Recall(memberInJournal) // planRemembering has come first
	err = json.Unmarshal([]byte(text), &m)
	return m, err
}

// podsClient has the certificates that slipway has just issued.
func (r *run) podsClient() (*etcd.Client, error) {
	credentials, err := etcd.StackedFiles(r.spec.Cluster.CertificatesDir).Load(os.ReadFile)
	return etcd.New(r.service.ClientURLs, credentials), err
}

// proveCredentials has the service answer a certificate of the new kind. An etcd with users and roles would not.
func (r *run) proveCredentials(ctx context.Context, _ plan.View) error {
	if !r.service.Running {
		return nil
	}
	client, err := r.podsClient()
	if err != nil {
		return err
	}
	err = wait.Until(ctx, electionTimeout, func(ctx context.Context) error {
		_, err := client.Identify(ctx, r.service.ClientURLs[0])
		return err
	})
	if err != nil {
		return finding.Errorf(etcdservice.Finding, "etcd does not answer a new certificate from its own CA").Quoting(err.Error()).
			Next("if it has users and roles, turn them off with `etcdctl auth disable`; then run the same command again")
	}
	return nil
}

// proveSpare is the last look before the service stops. One that is down already has no part in the quorum.
func (r *run) proveSpare(ctx context.Context, v plan.View) error {
	if !r.service.Running {
		return nil
	}
	before, err := recallMember(v)
	if err != nil {
		return err
	}
	client, err := r.podsClient()
	if err != nil {
		return err
	}
	health, err := client.Health(ctx)
	if err != nil {
		return etcd.Unreachable(err)
	}
	return v.Judge(health.CanStop(before.Member, r.Program))
}

// planPause is for an API server that would be left without etcd: it dials no other member, or the others are no quorum.
func (r *run) planPause(ctx context.Context, v plan.View) ([]plan.Change, error) {
	server := node.Manifest(v, r.spec.Layout, layout.APIServer)
	if server == nil || r.hasPod(v) {
		return nil, nil
	}
	before, err := recallMember(v)
	if err != nil || len(before.Members) > 2 && len(before.Dialled) < len(etcd.ServersOf(server)) {
		return nil, err
	}
	return r.pause().Begin()(ctx, v)
}

// planStop also ends a service that is between two tries.
func (r *run) planStop(context.Context, plan.View) ([]plan.Change, error) {
	service, err := host.ServiceNamed(etcdservice.Unit)
	if err != nil {
		return nil, err
	}
	stop := plan.Action{Owes: []string{serviceStopped}, Do: service.Stop}
	if r.service.Running {
		stop.Name = "stop " + etcdservice.Unit + ".service"
	}
	return []plan.Change{stop}, nil
}

// planPod lists the members as for a join. If the data's disk is ever not mounted, the pod then exits and founds no empty cluster.
func (r *run) planPod(ctx context.Context, v plan.View) ([]plan.Change, error) {
	if r.hasPod(v) {
		return nil, nil
	}
	before, err := recallMember(v)
	if err != nil {
		return nil, err
	}
	var cluster []render.EtcdMember
	for _, m := range before.Members {
		for _, url := range m.PeerURLs {
			cluster = append(cluster, render.EtcdMember{Name: m.Label(), PeerURL: url})
		}
	}
	machine, err := staticpod.Host(v, r.spec)
	if err != nil {
		return nil, err
	}
	pod, err := machine.EtcdPod(r.spec, cluster)
	if err != nil {
		return nil, err
	}
	return staticpod.PlanPod(ctx, v, r.spec, pod)
}

func (r *run) waitHealthy(ctx context.Context, v plan.View) error {
	return staticpod.WakingKubelet(ctx, v, r.spec, layout.Etcd, func(ctx context.Context) error {
		return r.node.Watcher(v, r.spec).Component(ctx, layout.Etcd)
	})
}

// provePod holds the pod to all that the service was, and to the container that was seen healthy.
func (r *run) provePod(ctx context.Context, v plan.View) error {
	client, err := r.podsClient()
	if err != nil {
		return err
	}
	own, err := r.proveMember(ctx, v, client)
	if err != nil {
		return err
	}
	if release.MinorsBetween(r.service.Version, own.Version) != 0 {
		return finding.Errorf("ComponentVersion", "etcd answers as version %s, and the service was %s", own.Version, r.service.Version).
			Next("put the right image under the name %s, then run the same command again", r.spec.Image(layout.Etcd))
	}
	if err := r.node.Watcher(v, r.spec).Steady(ctx); err != nil {
		return err
	}
	v.Notef("the pod is the member %s (%s), runs etcd %s, and has every write", own.Name, own.ID, own.Version)
	return nil
}

// proveMember waits until the same member of the same cluster has caught up, and answers wherever the API server reached it before.
func (r *run) proveMember(ctx context.Context, v plan.View, client *etcd.Client) (own etcd.MemberHealth, err error) {
	before, err := recallMember(v)
	if err != nil {
		return own, err
	}
	server, err := r.apiServersClient()
	if err != nil {
		return own, err
	}
	err = wait.Until(ctx, catchUpTimeout, func(ctx context.Context) error {
		if err := before.answersAt(ctx, client, r.service.ClientURLs[0]); err != nil {
			return err
		}
		for _, endpoint := range before.Dialled {
			if server == nil {
				break
			}
			if err := before.answersAt(ctx, server, endpoint); err != nil {
				return fmt.Errorf("for the API server, %w", err)
			}
		}
		health, err := client.Health(ctx)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(health, func(m etcd.MemberHealth) bool { return m.ID == before.Member })
		if at < 0 || health[at].Problem != "" || health[at].Name != r.service.Name {
			return fmt.Errorf("etcd does not list it as the working member %s", r.service.Name)
		}
		own = health[at]
		return nil
	})
	if err == nil || ctx.Err() != nil {
		return own, err
	}
	return own, finding.Errorf("EtcdData", "what runs on this host has not proved to be the member %s", r.service.Name).Quoting(err.Error()).
		Next("see `%s etcd members`, and run the same command again", r.Program)
}

// answersAt ends the wait at once for another member, or for older data.
func (m member) answersAt(ctx context.Context, client *etcd.Client, endpoint string) error {
	now, err := client.Identify(ctx, endpoint)
	if err != nil {
		return err
	}
	if now.Cluster != m.Cluster || now.Member != m.Member || now.Revision < m.Revision {
		return wait.Stop(fmt.Errorf("it was member %s of cluster %s at revision %d, and is member %s of cluster %s at revision %d",
			m.Member, m.Cluster, m.Revision, now.Member, now.Cluster, now.Revision))
	}
	return nil
}
