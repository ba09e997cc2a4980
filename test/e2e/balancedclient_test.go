//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/test/harness"
)

// readThroughBalancer prints the status of one read after another.
// Each has a new connection and the CAs of that moment, and none is tried twice.
const readThroughBalancer = `while [ -e /root/reading ]; do
  curl -s -m 10 -o /dev/null -w "%{http_code} %header{retry-after} at $(date +%T.%2N) %{errormsg}\n" --cacert /etc/kubernetes/pki/ca.crt \
    https://` + config.BalancerEndpoint + `/api/v1/namespaces/kube-public/configmaps/cluster-info
  sleep 0.1
done`

// wantNoFailedRead reads through a node's balancer for as long as work takes.
func wantNoFailedRead(t *testing.T, host *harness.Host, work func()) {
	t.Helper()
	host = host.For(t)
	host.Run("touch", "/root/reading")
	reader := host.Start("bash", "-c", readThroughBalancer)
	work()
	host.Run("rm", "/root/reading")
	answers := strings.Split(strings.TrimSpace(reader.Succeed()), "\n")
	var failed []string
	var deferred int
	for _, answer := range answers {
		switch {
		case strings.HasPrefix(answer, "200 "):
		case strings.HasPrefix(answer, "503 1 "):
			// An API server says so to a request that arrives just as it is told to stop. Kubernetes' clients then ask again.
			deferred++
		default:
			failed = append(failed, answer)
		}
	}
	t.Logf("%d reads went through the balancer of %s, and %d of them were told to retry", len(answers), host.Name, deferred)
	if len(failed) > 0 {
		t.Errorf("%d failed:\n%s", len(failed), strings.Join(failed, "\n"))
	}
}
