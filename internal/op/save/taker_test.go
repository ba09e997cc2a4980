package save

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/shelf"
)

// takersCluster is what the API shows of the backups, and of the Node that took the last.
type takersCluster struct {
	history shelf.History
	// ready is empty if there is no such Node.
	ready corev1.ConditionStatus
}

// changingAPI shows one cluster until a time, and another from then on.
type changingAPI struct {
	before, after takersCluster
	changes       time.Time
}

func (a changingAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	cluster := a.before
	if !time.Now().Before(a.changes) {
		cluster = a.after
	}
	record, _ := json.Marshal(cluster.history)
	body, _ := json.Marshal(corev1.ConfigMap{Data: map[string]string{"version": "1", "record": string(record)}})
	status := http.StatusOK
	if strings.Contains(r.URL.Path, "/nodes/") {
		conditions := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: cluster.ready}}
		body, _ = json.Marshal(corev1.Node{Status: corev1.NodeStatus{Conditions: conditions}})
		if cluster.ready == "" {
			status, body = http.StatusNotFound, nil
		}
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(bytes.NewReader(body)), Request: r}, nil
}

func TestTheLastTakerIsWaitedForOnlyWhileItMayTakeTheBackup(t *testing.T) {
	const event = 20 * time.Second
	nothing := func(*takersCluster) {}
	failure := func(name string) func(*takersCluster) {
		return func(c *takersCluster) { c.history.Failures = map[string]shelf.Failure{name: {Cause: "no space left"}} }
	}
	for name, test := range map[string]struct {
		atFirst, atEvent func(*takersCluster)
		waits            time.Duration
		due              bool
	}{
		"it takes the backup":  {nothing, func(c *takersCluster) { c.history.Next = time.Now().Add(time.Hour) }, event, false},
		"it fails":             {nothing, failure("cp1"), event, true},
		"it falls silent":      {nothing, func(c *takersCluster) { c.ready = corev1.ConditionUnknown }, event, true},
		"its timer is stopped": {nothing, nothing, lastTakerTimeout, true},
		"it is not Ready":      {func(c *takersCluster) { c.ready = corev1.ConditionFalse }, nothing, lastTakerTimeout, true},
		"it is down":           {func(c *takersCluster) { c.ready = corev1.ConditionUnknown }, nothing, 0, true},
		"it has been removed":  {func(c *takersCluster) { c.ready = "" }, nothing, 0, true},
		"it is this node":      {func(c *takersCluster) { c.history.Last.Node = "cp2" }, nothing, 0, true},
		"this node has failed": {failure("cp2"), nothing, 0, true},
		"there is none yet":    {func(c *takersCluster) { c.history.Last = nil }, nothing, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				s := Scheduled{spec: new(config.Spec)}
				s.spec.Node.Name = "cp2"
				last := &shelf.Good{Node: "cp1", Time: began.Add(-time.Hour)}
				before := takersCluster{shelf.History{Settings: node.Hash(s.settings), Last: last, Next: began}, corev1.ConditionTrue}
				test.atFirst(&before)
				after := before
				test.atEvent(&after)
				s.api = kube.StandIn("api", changingAPI{before, after, began.Add(event)})

				history := s.awaitLastTaker(t.Context())
				const twoLooks = 6 * time.Second
				waited := time.Since(began)
				if waited < test.waits || waited > test.waits+twoLooks || s.due(history) != test.due {
					t.Errorf("after %s, due is %t; want %s and %t", waited, s.due(history), test.waits, test.due)
				}
			})
		})
	}
}
