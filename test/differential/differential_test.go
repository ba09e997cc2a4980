//go:build e2e && linux

package differential

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/internal/bundle"
	"slipway/internal/release"
	"slipway/test/harness"
)

const (
	certificateKey = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	// noKubelet skips the phases that need a running kubelet. The real-host tests cover them.
	noKubelet = "--skip-phases=preflight,wait-control-plane,kubelet-finalize"
)

var (
	seed    = flag.Int("seed", 1, "the seed of the first random config")
	randoms = flag.Int("randoms", 8, "how many random configs to compare")
)

func TestSameMeaning(t *testing.T) {
	slipway := harness.Binary(t) // before t.Parallel, so that it is built once
	t.Parallel()
	// The runs mostly wait on kubeadm's request limit, so more go at once than t.Parallel would allow.
	var versions errgroup.Group
	versions.SetLimit(3)
	for _, number := range slices.Backward(harness.Versions()) {
		version := "v" + number
		versions.Go(func() error {
			all, servers := scenariosFor(t, version), 1
			if version == release.Reference || harness.Long && release.MinorsBetween("1.34", version) >= 0 {
				servers = 3
			} else {
				all = slices.DeleteFunc(all, func(s scenario) bool { return !s.everyVersion })
			}
			compareAll(t, slipway, version, all, servers)
			return nil
		})
	}
	must(t, versions.Wait())
}

// scenariosFor leaves out those that this kubeadm would refuse. TestGates holds the gates to the binary.
func scenariosFor(t *testing.T, version string) []scenario {
	r, err := release.For(release.Keys{Kubeadm: version})
	if err != nil {
		t.Error(err)
		return nil
	}
	all := slices.DeleteFunc(scenarios(), func(s scenario) bool { return s.needs != nil && !s.needs(r) })
	for i := range *randoms {
		all = append(all, randomScenario(*seed+i, r))
	}
	return all
}

func compareAll(t *testing.T, slipway, version string, all []scenario, servers int) {
	t.Run(version, func(t *testing.T) {
		b, err := bundle.Ensure(t.Context(), bundle.Options{Version: version, Source: bundle.Packages})
		must(t, err)
		queue := make(chan scenario, len(all))
		for _, s := range all {
			queue <- s
		}
		close(queue)
		var workers sync.WaitGroup
		for range servers {
			server := &apiServer{dir: t.TempDir()}
			start := sync.OnceValue(func() error { return server.start(b) })
			workers.Go(func() {
				defer server.stop()
				for s := range queue {
					t.Run(s.name, func(t *testing.T) {
						must(t, start())
						want := s.run(t, server, version, b.Binary("kubeadm"), "kubeadm")
						got := s.run(t, server, version, slipway, cmp.Or(s.program, "slipway"))
						s.compare(t, version, want, got)
					})
				}
			})
		}
		workers.Wait()
	})
}

// run is one tool's turn, on a fresh machine and an empty API server.
func (s scenario) run(t *testing.T, server *apiServer, version, binary, name string) meaning {
	defer server.drain(t) // after a failure too, for the next run's sake
	m := newMachine(t, binary, name)
	config := s.config(version)
	m.write(t, s.files)
	m.write(t, map[string]string{"/config.yaml": config})
	server.register(t, cmp.Or(s.node, hostname))
	server.front(t, m, cmp.Or(s.pkiDir, "/etc/kubernetes/pki"))

	r := newReader(t, time.Now())
	steps := s.steps
	if steps == nil {
		steps = []string{initAll}
	}
	for _, step := range steps {
		words := strings.Fields(strings.ReplaceAll(step, "$VERSION", version))
		if words[0] == "rm" {
			must(t, os.RemoveAll(m.path(words[1])))
			continue
		}
		words, saveAs, save := cutRedirect(words)
		// kubeadm knows its own release. slipway would ask the kubelet, and there is none.
		stdout, err := m.run(t.Context(), append([]string{"SLIPWAY_KUBEADM_VERSION=" + version}, s.env...), words...)
		if err != nil {
			t.Fatalf("%v\n%s", err, config)
		}
		if save {
			m.write(t, map[string]string{saveAs: stdout})
		}
	}
	r.readMachine(m)
	r.readObjects(server.drain(t), config+strings.Join(steps, " "))
	return r.facts
}

func cutRedirect(words []string) (command []string, file string, found bool) {
	if i := slices.Index(words, ">"); i >= 0 {
		return words[:i], words[i+1], true
	}
	return words, "", false
}

func (s scenario) compare(t *testing.T, version string, kubeadm, slipway meaning) {
	// A reader that saw nothing would find no difference.
	for _, key := range s.landmarks() {
		if kubeadm[key] == "" {
			t.Errorf("the test did not find %q in what kubeadm made", key)
		}
	}
	both := maps.Clone(kubeadm)
	maps.Copy(both, slipway)
	allowed := slices.Concat(deliberate(s.program == "kubeadm"), s.differences)
	var report []string
	for _, key := range slices.Sorted(maps.Keys(both)) {
		line := fmt.Sprintf("%s: kubeadm %s, slipway %s", key, kubeadm.show(key), slipway.show(key))
		if kubeadm.show(key) != slipway.show(key) && !excused(allowed, line) {
			report = append(report, line)
		}
	}
	if len(report) > 0 {
		t.Errorf("%d of %d facts differ:\n%s\nconfig:\n%s", len(report), len(both), strings.Join(report, "\n"), s.config(version))
	}
}

func (m meaning) show(key string) string {
	if value, ok := m[key]; ok {
		return "<" + value + ">"
	}
	return "lacks it"
}

// difference excuses the report lines that it matches. docs/kubeadm.md must mention its topic.
type difference struct {
	topic string
	lines *regexp.Regexp
}

func differs(topic, lines string) difference { return difference{topic, regexp.MustCompile(lines)} }

func excused(allowed []difference, line string) bool {
	return slices.ContainsFunc(allowed, func(d difference) bool { return d.lines.MatchString(line) })
}

// deliberate lists the differences that any scenario may show.
func deliberate(asKubeadm bool) []difference {
	all := []difference{
		differs("/var/lib/slipway", `^/var/lib/(slipway|kubelet/\.slipway).*: kubeadm lacks it`),
		differs("slipway-config", `^(configmaps|roles|rolebindings)/kube-system/(slipway:nodes-)?slipway-config: .*: kubeadm lacks it`),
		differs("`description`", `^secrets/.*: data description: kubeadm <(The default|Proxy for) .+>, slipway <.+>`),
	}
	if !asKubeadm {
		all = append(all, differs("--shutdown-watch-termination-grace-period=2s",
			`kube-apiserver.yaml: .* --shutdown-watch-termination-grace-period: kubeadm lacks it, slipway <"2s">`),
			differs("CoreDNS's readiness probe", `^deployments[^:]*/kube-system/coredns: .* readinessProbe (periodSeconds: kubeadm <10>, slipway <1>|failureThreshold: kubeadm <3>, slipway <30>)`))
	}
	return all
}

func TestDifferencesAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/kubeadm.md")
	must(t, err)
	all := slices.Concat(deliberate(false), helpDifferences())
	for _, s := range scenarios() {
		all = append(all, s.differences...)
	}
	for _, d := range all {
		if !regexp.MustCompile(`(?m)^\|.*` + regexp.QuoteMeta(d.topic)).Match(page) {
			t.Errorf("the table in docs/kubeadm.md does not mention %s", d.topic)
		}
	}
}
