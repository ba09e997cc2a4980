//go:build e2e && long && linux

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/internal/pki"
	"slipway/test/harness"
)

// newNetwork gives each host an address in another subnet.
func newNetwork(hosts []*harness.Host) map[*harness.Host]string {
	addresses := map[*harness.Host]string{}
	for i, h := range hosts {
		addresses[h] = fmt.Sprint("198.51.100.", 110+i)
	}
	return addresses
}

// listAt gives the file's lines other addresses. The hosts that follow the workers are etcd hosts.
func (f *liveFleet) listAt(addresses map[*harness.Host]string) {
	f.listHosts()
	f.fleetFile = f.withEtcdHosts(f.all[len(f.hosts):])
	for i, h := range f.all {
		if address, moves := addresses[h]; moves {
			f.hosts[i] = strings.Replace(f.hosts[i], h.IP+",", address+",", 1)
		}
	}
}

func (f liveFleet) showOnFailure(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.servers[0].Try("bash", "-c", `export KUBECONFIG=/etc/kubernetes/admin.conf; exec 2>&1
				timeout 10 kubectl get nodes,pods,endpointslices -A -o wide; timeout 10 slipway etcd members`).Stdout)
		}
	})
}

// wantNoTraceOf looks for addresses in the hosts' files, their certificates, the cluster's objects and the operator's kubeconfig.
// It passes over slipway's two histories.
func (f liveFleet) wantNoTraceOf(t *testing.T, addresses ...string) {
	t.Helper()
	places := map[string]string{
		"the kubeconfig": readText(t, f.path("fleet.kubeconfig")),
		"etcd":           f.servers[0].Run("slipway", "etcd", "members", "-o", "json"),
		"the objects": f.servers[0].Kubectl("get", "nodes,pods,configmaps,endpoints,endpointslices",
			"-A", "-o", "yaml", "--field-selector=metadata.name!=slipway-config,metadata.name!=slipway-history"),
	}
	for _, h := range f.all {
		places[h.Name] = h.Shell(`{ grep -rs . /etc/kubernetes/*.conf /etc/kubernetes/manifests /var/lib/kubelet/kubeadm-flags.env || true; } | grep -v -- -data:
			if ip -d link show flannel.1; then bridge fdb show dev flannel.1; fi`)
		for path := range strings.FieldsSeq(h.Shell("find /etc/kubernetes/pki -name '*.crt'")) {
			certs, err := pki.ParseCerts([]byte(h.ReadFile(path)))
			if err != nil {
				t.Fatal(err)
			}
			places[h.Name+":"+path] = fmt.Sprint(certs[0].IPAddresses)
		}
	}
	isNoPartOfOne := func(r rune) bool { return r != '.' && (r < '0' || r > '9') }
	for place, text := range places {
		for line := range strings.Lines(text) {
			named := slices.ContainsFunc(strings.FieldsFunc(line, isNoPartOfOne), func(word string) bool { return slices.Contains(addresses, word) })
			if named {
				t.Errorf("an old address is left in %s: %.200s", place, line)
			}
		}
	}
}

// testMove moves every host to another subnet under traffic, and then takes the old one away.
func testMove(t *testing.T, f liveFleet, killedAt string) liveFleet {
	f.showOnFailure(t)
	addresses := newNetwork(f.all)
	var old []string
	for _, h := range f.all {
		old = append(old, h.IP)
		f.lab.AddAddress(h, addresses[h])
	}
	f.listAt(addresses)
	f.settings += "virtualIP: 198.51.100.200\n"

	shown := f.start(t, "diff").Wait()
	t.Log(outlineOf(shown))
	if shown.Status != 1 {
		t.Fatal(shown)
	}
	wantContains(t, shown.Stdout, "move from "+old[0]+" to "+addresses[f.all[0]])
	f.underTraffic(t, "the move", func() { f.applyKilledAt(t, killedAt) })

	f.underTraffic(t, "taking the old addresses away", func() {
		for _, h := range f.all {
			f.lab.KeepOnly(h, addresses[h])
		}
		f.apply(t) // the certificates lose them
	})
	f.wantNoTraceOf(t, old...)
	f.wantKubeconfigAt(t, "198.51.100.200:6443")
	wantStatus(t, f.start(t, "diff").Wait(), 0)
	return f
}

func (f liveFleet) wantWell(t *testing.T) {
	t.Helper()
	harness.Eventually(t, time.Minute, func() error {
		if examined := f.start(t, "doctor").Wait(); examined.Status == 2 {
			return fmt.Errorf("%s", examined)
		}
		return nil
	})
	f.underTraffic(t, "a look at the fleet", func() { wantStatus(t, f.start(t, "diff").Wait(), 0) })
}

func TestAFleetMovesToAnotherNetwork(t *testing.T) {
	f := testMove(t, storedFleet(t, 3, 2), "[cp2] stop the kubelet")
	f.bootSwapping(t, f.servers[0], f.workers[1])
	wantEtcdVoters(t, f.servers[0], 3)
}

// TestALoneControlPlaneAndItsWorkerMove has no balancers, so the worker dials the control plane itself.
func TestALoneControlPlaneAndItsWorkerMove(t *testing.T) {
	f := testMove(t, storedFleet(t, 1, 1), "[cp1] stop the kubelet")
	f.bootSwapping(t, f.servers[0], f.workers[0])
}

// TestEtcdHostsMove ends with one of them and the worker at each other's addresses.
func TestEtcdHostsMove(t *testing.T) {
	f := storedFleet(t, 1, 1)
	members := f.lab.Hosts([]string{"e1", "e2", "e3"}, harness.SSH())
	f.all = slices.Concat(f.all, members)
	f.listAt(nil)
	f.apply(t)
	f = testMove(t, f, "[e2] write /etc/kubernetes/manifests/etcd")
	wantEtcdOn(t, members, f.servers)
	f.bootSwapping(t, members[0], f.workers[0])
	wantEtcdOn(t, members, f.servers)
}

// bootSwapping boots every host, two of them at each other's addresses, and applies that.
func (f liveFleet) bootSwapping(t *testing.T, a, b *harness.Host) {
	t.Helper()
	known := readText(t, f.lab.SSH().KnownHosts)
	addresses := map[*harness.Host]string{a: b.IP, b: a.IP}
	for _, h := range f.all {
		h.Stop()
	}
	for _, h := range f.all {
		f.lab.BootAt(h, cmp.Or(addresses[h], h.IP))
	}
	// The operator's known_hosts stays as it was, with each key under the other's address.
	if err := os.WriteFile(f.lab.SSH().KnownHosts, []byte(known), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, h := range f.servers {
		if addresses[h] == "" {
			h.Shell("timeout 150 sh -c 'until kubectl --kubeconfig /etc/kubernetes/admin.conf get --raw /readyz; do sleep 1; done'")
		}
	}
	f.listAt(nil)
	shown := f.start(t, "status").Wait()
	t.Log(shown)
	wantContains(t, shown.String(), "a change of addresses is unfinished", "reset none")
	began := time.Now()
	f.apply(t)
	t.Logf("the swap took %s", time.Since(began).Round(time.Second))
	f.wantWell(t)
}
