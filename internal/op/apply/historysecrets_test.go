package apply

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"slipway/internal/layout"
)

const withSecrets = `scheduler:
  extraEnvs: [{name: CLOUD, value: secret-1}, {name: HTTPS_PROXY, value: "http://ada:secret-2@proxy"}, {name: TZ, value: UTC}]
  extraArgs: [{name: client-secret, value: secret-3}, {name: v, value: "2"}]
`

func TestARemovedSecretLeavesTheHistory(t *testing.T) {
	c, _ := changeCase{stored: withSecrets, file: clusterDocument}.resolved(t)
	c.history = history{Version: 1, Earlier: []earlierConfig{{
		Cluster: clusterDocument + "apiServer: {extraEnvs: [{name: CLOUD, value: secret-4}]}\n",
		Kubelet: kubeletDocument + "staticPodURL: https://ada:secret-5@pods\nstaticPodURLHeader: {X-Key: [secret-6]}\n",
	}}}
	next := c.nextHistory()
	text, err := json.Marshal(next)
	if err != nil || len(next.Earlier) != 2 || strings.Contains(string(text), "secret-") || !strings.Contains(string(text), "UTC") {
		t.Errorf("got %s, %v", text, err)
	}
	for _, earlier := range next.Earlier {
		if again := earlier.withoutSecrets(); again != earlier {
			t.Errorf("the next run would store it again, as %+v", again)
		}
	}
}

func TestANodeThatIsBehindKnowsItsOwnSecrets(t *testing.T) {
	first, _ := changeCase{stored: withSecrets, file: clusterDocument}.resolved(t)
	want := first.stored.Cluster.Scheduler
	for onDisk, explained := range map[string]bool{"secret-1": true, "edited": false} {
		later, v := changeCase{}.resolved(t)
		later.history = first.nextHistory()
		manifest := `{apiVersion: v1, kind: Pod, metadata: {name: kube-scheduler}, spec: {containers: [{name: kube-scheduler,
  command: [kube-scheduler, --client-secret=secret-3], env: [{name: CLOUD, value: ` + onDisk + `}, {name: HTTPS_PROXY, value: "http://ada:secret-2@proxy"}]}]}}`
		path := later.stored.Layout.Manifest(layout.Scheduler)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("---\n"+manifest), 0o600)); err != nil {
			t.Fatal(err)
		}
		earlier := later.earlierSpecs(v)
		if len(earlier) != 1 {
			t.Fatalf("%d earlier configs resolve", len(earlier))
		}
		if got := earlier[0].Cluster.Scheduler; reflect.DeepEqual(got, want) != explained {
			t.Errorf("with %s on the disk, the earlier config has %+v", onDisk, got)
		}
	}
}
