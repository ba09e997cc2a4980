package redact

import (
	"fmt"
	"strings"
	"testing"
)

func TestDiffHidesSecretsOnEitherSide(t *testing.T) {
	const secret = "hunter2-hunter2"
	for _, place := range []string{
		"spec:\n  containers:\n  - env:\n    - name: CLOUD\n      value: %s\n",
		"spec:\n  containers:\n  - env:\n    - name: HTTPS_PROXY\n      value: http://me:%s@proxy.example.com\n",
		"spec:\n  containers:\n  - command:\n    - --initial-cluster-token=%s\n",
		"livenessProbe:\n  httpGet:\n    httpHeaders:\n    - name: X-Key\n      value: %s\n",
		"data:\n  ClusterConfiguration: |\n    scheduler:\n      extraEnvs:\n      - name: CLOUD\n        value: %s\n",
		"data:\n  ClusterConfiguration: |\n    etcd:\n      extraArgs:\n      - name: initial-cluster-token\n        value: %s\n",
		"---\nspec:\n  containers:\n  - env:\n    - name: CLOUD\n      value: %s\n",
		"broken: [\n---\n- op: add\n  value: {env: [{name: CLOUD, value: %s}]}\n",
		"staticPodURLHeader:\n  X-Key:\n  - %s\n",
	} {
		text := "kind: Shown\n" + fmt.Sprintf(place, secret)
		for _, diff := range []string{New().Diff("a", "b", "", text, 3), New().Diff("a", "b", text, "", 3)} {
			if strings.Contains(diff, secret) || !strings.Contains(diff, Hidden) || !strings.Contains(diff, "kind: Shown") {
				t.Errorf("got:\n%s", diff)
			}
		}
	}
}
