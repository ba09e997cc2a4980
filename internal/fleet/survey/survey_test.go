package survey_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"slipway/internal/condition"
	"slipway/internal/fleet/survey"
	"slipway/internal/fleet/survey/surveytest"
	"slipway/internal/kube"
	"slipway/internal/node"
	"slipway/internal/rotation"
)

func TestAMemberNeedNotBeNamedAsItsNode(t *testing.T) {
	f := surveytest.Built("c1 c2 c3")
	f.Member("c1").Name = "first"
	f.Member("c2").Name = "c1"
	f.Member("c3").Name = "third"
	f.CutOff("c3")
	for host, want := range map[string]string{"c1": "first", "c2": "c1", "c3": "third"} {
		member, err := f.MemberOf(f.Cluster.Etcd, f.Host(host))
		if member.Name != want || err != nil || f.IsOutsideEtcd(f.Cluster.Etcd, f.Host(host)) {
			t.Errorf("%s has the member %q (%v), want %s", host, member.Name, err, want)
		}
	}
}

func TestAMemberThatIsNotFoundIsNotTakenForGone(t *testing.T) {
	f := surveytest.Built("c1 c2 c3")
	moved := f.Host("c3")
	f.Member("c3").PeerURLs = []string{"https://198.51.100.3:2380"}
	if _, err := f.MemberOf(f.Cluster.Etcd, moved); err == nil || f.IsOutsideEtcd(f.Cluster.Etcd, moved) {
		t.Errorf("a member with another peer URL gives %v", err)
	}
	if !f.IsOutsideEtcd(f.Cluster.Etcd[:2], moved) {
		t.Error("the host is inside an etcd whose members are all another's")
	}
}

func TestAFileThatDiffersBetweenControlPlanes(t *testing.T) {
	f := surveytest.Built("c1 c2 c3")
	for _, h := range f.Hosts {
		h.Facts.NamedFiles = map[string]string{"/audit.yaml": "same", "/other.yaml": "same"}
	}
	f.Host("c2").Facts.NamedFiles["/audit.yaml"] = "edited"
	found := f.CheckFiles()
	if len(found) != 1 || !strings.Contains(found[0].Summary, "/audit.yaml") || !slices.Contains(found[0].Evidence, "one version on c2") {
		t.Errorf("got %v", found)
	}
}

func TestAnOutageNamesTheCommandThatWasCutOff(t *testing.T) {
	f := surveytest.Built("c1")
	f.Cluster.Lead, f.Cluster.Spec = nil, nil
	facts := &f.Host("c1").Facts
	facts.Unfinished = []node.Operation{node.Rotate}
	facts.Rotation.Rotation = rotation.Rotation{ID: "r", Pairs: map[rotation.Subject]rotation.Pair{rotation.CA: {}}}
	found := condition.Check(condition.ApplyFleet, f.Conditions()...)
	if len(found) != 1 || !strings.Contains(found[0].Remedy, "`slipway rotate ca`") {
		t.Errorf("got %#v", found)
	}
}

type answerer func(*http.Request) string

func (a answerer) RoundTrip(request *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(a(request)))}, nil
}

func TestAReadyNodeCountsAsAliveOnlyWhileItIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := surveytest.Built("c1 w1 w2")
		f.CutOff("w1")
		f.CutOff("w2")
		f.Cluster.API = kube.StandIn("api", answerer(func(request *http.Request) string {
			var renewals int64
			if strings.HasSuffix(request.URL.Path, "/w1") {
				renewals = time.Now().Unix() / 10
			}
			return fmt.Sprintf(`{"metadata": {"resourceVersion": "%d"}}`, renewals)
		}))
		survey.ListenForAbsent(t.Context(), f.Snapshot)
		if found := f.CheckNodes(); len(found) != 1 || found[0].Summary != "w1: it cannot be reset over SSH, but its Node is Ready" {
			t.Errorf("got %v", found)
		}
	})
}
