package etcd

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"

	"slipway/internal/metrics"
)

// Log is what a member's write-ahead log says.
type Log struct {
	// Cluster changes with each restore. Indexes of different clusters cannot be compared.
	Cluster ID `json:"cluster"`
	// Member is the one that wrote the log.
	Member ID `json:"member"`
	// Committed is the last entry that the member knows a majority to have.
	Committed uint64 `json:"committed"`
}

// Lineage orders the clusters that restores and recoveries have made of one another: each begins at a later revision.
// It is zero where either part is unknown.
type Lineage struct {
	Cluster  ID    `json:"cluster"`
	Revision int64 `json:"revision"`
}

// Precedes reports a cluster that another has replaced.
func (l Lineage) Precedes(other Lineage) bool {
	return l.Cluster != 0 && l.Cluster != other.Cluster && l.Revision < other.Revision
}

// State is what a host can tell about its own member, with or without a quorum.
type State struct {
	Log Log `json:"log"`
	// Lineage is that of its data. A member that has Left has the one from before.
	Lineage Lineage `json:"lineage"`
	// LogProblem says why the log cannot be read.
	LogProblem string `json:"logProblem,omitempty"`
	// Running reports that something answers at the member's peer address.
	Running bool `json:"running"`
	// Left reports a member that a recovery keeps stopped, or has begun to stop.
	Left bool `json:"left,omitempty"`
	// HasLeader is the member's own word. It is nil when the member cannot be asked.
	HasLeader *bool `json:"hasLeader"`
	// Health is empty when no member answers clients. Silence then says why.
	Health  Health `json:"health"`
	Silence string `json:"silence,omitempty"`
	// Expired names the host's certificates for etcd that are out of date.
	Expired []string `json:"expired,omitempty"`
}

// Runs reports whether something answers at the member's peer address.
func (l Local) Runs(ctx context.Context) bool {
	return len(l.PeerURLs) > 0 && Presents(ctx, l.PeerURLs[0]) != nil
}

// ReadState fills in all that needs no credentials.
func (l Local) ReadState(ctx context.Context) State {
	var state State
	log, err := l.ReadLog()
	if err != nil {
		state.LogProblem = err.Error()
	} else {
		state.Log = log
	}
	state.Running = l.Runs(ctx)

	// A member that has restarted without a quorum serves no client, but it serves its metrics.
	const gauge = "etcd_server_has_leader"
	page := readMetrics(ctx, l.MetricsURL, nil)
	if page[gauge] != nil {
		state.HasLeader = new(page.Value(gauge) > 0)
	}
	revision := int64(page.Value("etcd_debugging_mvcc_current_revision"))
	if revision == 0 && !state.Running {
		revision = revisionStopped(l.DataDir)
	}
	if revision > 0 && state.Log.Cluster != 0 {
		state.Lineage = Lineage{Cluster: state.Log.Cluster, Revision: revision}
	}
	return state
}

// readMetrics gives an empty page when the member does not answer at the URL.
func readMetrics(ctx context.Context, url string, credentials *tls.Config) metrics.Page {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/metrics", nil)
	if err != nil {
		return nil
	}
	web := http.Client{Timeout: callTimeout, Transport: &http.Transport{TLSClientConfig: credentials, DisableKeepAlives: true}}
	response, err := web.Do(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // Parse keeps what arrived
	return metrics.Parse(text)
}
