//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/test/harness"
)

// readThroughBalancer prints the status of one read after another. Each has a new connection and the CAs of that moment.
// A read is sent again only if the server asks for that, as it does when a request arrives just as it is told to stop.
const readThroughBalancer = `ask() {
  curl -s -m 10 -o /dev/null -w "%{http_code} %header{retry-after} at $(date +%T.%2N) %{errormsg}" --cacert /etc/kubernetes/pki/ca.crt \
    https://` + config.BalancerEndpoint + `/api/v1/namespaces/kube-public/configmaps/cluster-info
}
while [ -e /root/reading ]; do
  answer=$(ask)
  if [[ $answer == "503 1 "* ]]; then sleep 1; answer="$(ask) after Retry-After"; fi
  echo "$answer"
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
		if strings.HasSuffix(answer, "after Retry-After") {
			deferred++
		}
		if !strings.HasPrefix(answer, "200 ") {
			failed = append(failed, answer)
		}
	}
	t.Logf("%d reads went through the balancer of %s, and %d of them were told to retry", len(answers), host.Name, deferred)
	if len(failed) > 0 {
		t.Errorf("%d failed:\n%s", len(failed), strings.Join(failed, "\n"))
	}
}
