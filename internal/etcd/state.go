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
	// Committed is the last entry that the member knows a majority to have.
	Committed uint64 `json:"committed"`
}

// State is what a host can tell about its own member, with or without a quorum.
type State struct {
	Log Log `json:"log"`
	// LogProblem says why the log cannot be read.
	LogProblem string `json:"logProblem,omitempty"`
	// Running reports that something answers at the member's peer address.
	Running bool `json:"running"`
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
	if page := readMetrics(ctx, l.MetricsURL, nil); page[gauge] != nil {
		state.HasLeader = new(page.Value(gauge) > 0)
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
