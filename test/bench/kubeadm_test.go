//go:build e2e && bench && linux

package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/render"
	"slipway/test/harness"
)

const (
	kubeadm     = "kubeadm"
	slipway     = "slipway"
	clusterFile = "/root/cluster.yaml"
	oldVersion  = "1.36.3"
)

// inTurn runs a scenario for each tool, in a new lab each time, and prints what it measured.
func inTurn(b *testing.B, rounds int, scenario func(b *testing.B, lab *harness.Lab, tool string), figures ...*figure) {
	if set, err := strconv.Atoi(os.Getenv("SLIPWAY_BENCH_ROUNDS")); err == nil {
		rounds = set
	}
	for round := range rounds {
		for _, tool := range []string{kubeadm, slipway} {
			b.Run(fmt.Sprint(tool, "-", round+1), func(b *testing.B) { scenario(b, harness.New(b), tool) })
		}
	}
	if err := printFigures(os.Stdout, figures...); err != nil {
		b.Fatal(err)
	}
}

// with adds what kubeadm needs, from 1.35, on a machine with cgroup v1.
func with(args ...string) []string {
	if slices.Contains(args, kubeadm) {
		return append(args, "--ignore-preflight-errors=SystemVerification")
	}
	return args
}

func writeConfig(cp *harness.Host, more string) {
	cp.WriteFile(clusterFile, cp.ClusterConfig()+more+harness.ComponentConfigs)
}

// timed runs a command that must succeed.
func timed(host *harness.Host, args ...string) (output string, seconds float64) {
	began := time.Now()
	process := host.Start(args...)
	output = process.Succeed()
	return output, time.Since(began).Seconds()
}

// joinCommand is the one that init printed for a control plane, or for a worker.
func joinCommand(output string, controlPlane bool) []string {
	for line := range strings.Lines(strings.ReplaceAll(output, "\\\n", "")) {
		if words := strings.Fields(line); slices.Contains(words, "--token") && slices.Contains(words, "--control-plane") == controlPlane {
			return words
		}
	}
	return nil
}

const resolvingPod = `
apiVersion: v1
kind: Pod
metadata: {name: resolver}
spec:
  tolerations: [{key: node-role.kubernetes.io/control-plane}]
  containers:
  - name: main
    image: ` + harness.BusyboxImage + `
    command: [sh, -c, "until timeout 1 nslookup -type=A kubernetes.default.svc.cluster.local | grep -q 10.96.0.1$; do sleep 0.2; done; echo resolved; sleep 600"]
`

// The peak that wait4 reports would include that of the process which started the command.
const notePeakMemory = `"$@" &
pid=$!
exec 3<> <(:)
while [ -e /proc/$pid/exe ]; do
	while read -r name kib _; do [ "$name" = VmHWM: ] && peak=$kib; done </proc/$pid/status
	read -rt 0.02 -u 3
done 2>/dev/null
echo $peak >/root/peak
wait $pid`

// BenchmarkFirstNodes runs init, adds the pod network and a pod at once, and then joins a worker.
func BenchmarkFirstNodes(b *testing.B) {
	initTime := newFigure("init", "s")
	memory := newFigure("peak memory of init", "MiB")
	resolved := newFigure("init, until a pod resolves a name", "s")
	joined := newFigure("worker join, until the Node is registered", "s")
	inTurn(b, 5, func(b *testing.B, lab *harness.Lab, tool string) {
		cp, worker := lab.Host("cp1"), lab.Host("w1")
		writeConfig(cp, "")
		began := time.Now()
		output, seconds := timed(cp, with("bash", "-c", notePeakMemory, "-", tool, "init", "--config", clusterFile)...)
		initTime.add(tool, seconds)
		peak, err := strconv.ParseFloat(strings.TrimSpace(cp.ReadFile("/root/peak")), 64)
		if err != nil {
			b.Fatal(err)
		}
		memory.add(tool, peak/1024)

		api := observe(b, lab, cp)
		lab.PodNetwork(cp)
		resolved.add(tool, awaitName(b, cp, api, began))

		began = time.Now()
		joining := worker.Start(with(joinCommand(output, false)...)...)
		until(b, "the worker's Node", func() bool { return api.finds("/api/v1/nodes/w1") })
		joined.add(tool, time.Since(began).Seconds())
		joining.Succeed()
	}, initTime, memory, resolved, joined)
}

// awaitName starts a pod, and gives the seconds from a beginning until it has resolved a name.
func awaitName(b *testing.B, cp *harness.Host, api observer, began time.Time) float64 {
	until(b, "the service account", func() bool { return api.finds("/api/v1/namespaces/default/serviceaccounts/default") })
	cp.Apply(resolvingPod)
	timed(cp, "timeout", "180", "sh", "-c", "until grep -qs resolved /var/log/pods/default_resolver_*/main/0.log; do sleep 0.1; done")
	seconds := time.Since(began).Seconds()
	if os.Getenv("SLIPWAY_BENCH_TIMELINE") != "" {
		fmt.Print(timeline(cp, began))
	}
	return seconds
}

// BenchmarkFlannel gives kubeadm the objects that slipway would make, to apply as soon as its init has ended.
func BenchmarkFlannel(b *testing.B) {
	resolved := newFigure("init with flannel, until a pod resolves a name", "s")
	inTurn(b, 5, func(b *testing.B, lab *harness.Lab, tool string) {
		cp := lab.Host("cp1")
		writeConfig(cp, map[string]string{slipway: "---\napiVersion: slipway/v1alpha1\nkind: Settings\npodNetwork: flannel\n"}[tool])
		cp.WriteFile("/root/flannel.yaml", flannelObjects(b, cp))
		began := time.Now()
		if timed(cp, with(tool, "init", "--config", clusterFile)...); tool == kubeadm {
			cp.Kubectl("apply", "-f", "/root/flannel.yaml")
		}
		resolved.add(tool, awaitName(b, cp, observe(b, lab, cp), began))
	}, resolved)
}

func flannelObjects(b *testing.B, cp *harness.Host) (text string) {
	file, _ := config.Load(clusterFile, []byte(cp.ReadFile(clusterFile))) // init reports its mistakes
	spec, _ := file.InitSpec(config.Facts{Offline: true})
	objects, err := render.Flannel(spec)
	for _, object := range objects {
		document, unwritten := yaml.Marshal(object)
		text, err = text+"---\n"+string(document), cmp.Or(err, unwritten)
	}
	if err != nil {
		b.Fatal(err)
	}
	return text
}

// BenchmarkToken makes a token and joins a worker with it, straight after init.
func BenchmarkToken(b *testing.B) {
	total := newFigure("token create and a worker's join, straight after init", "s")
	inTurn(b, 5, func(_ *testing.B, lab *harness.Lab, tool string) {
		hosts := lab.Hosts([]string{"cp1", "w1"})
		writeConfig(hosts[0], "")
		timed(hosts[0], with(tool, "init", "--config", clusterFile)...)
		command, created := timed(hosts[0], tool, "token", "create", "--print-join-command")
		_, joined := timed(hosts[1], with(strings.Fields(command)...)...)
		total.add(tool, created+joined)
	}, total)
}

// BenchmarkFloor times what no tool can skip: the kubelet starting the manifests that the tool wrote beforehand.
// slipway starts it and waits in both cases, since it polls faster. A machine's speed drifts, so the tool's whole init follows at once.
func BenchmarkFloor(b *testing.B) {
	floor := newFigure("the kubelet starting ready-made manifests, until all are healthy", "s")
	whole := newFigure("the whole init, right afterwards", "s")
	inTurn(b, 5, func(b *testing.B, lab *harness.Lab, tool string) {
		cp := lab.Host("cp1")
		writeConfig(cp, "")
		for _, phase := range [][]string{{"certs", "all"}, {"kubeconfig", "all"}, {"etcd", "local"}, {"control-plane", "all"}} {
			cp.Run(slices.Concat([]string{tool, "init", "phase"}, phase, []string{"--config", clusterFile})...)
		}
		_, seconds := timed(cp, "bash", "-ec", "for phase in kubelet-start wait-control-plane; do slipway init phase $phase --config "+clusterFile+"; done")
		floor.add(tool, seconds)
		cp.Destroy()

		cp = lab.Host("cp2")
		writeConfig(cp, "")
		_, seconds = timed(cp, with(tool, "init", "--config", clusterFile)...)
		whole.add(tool, seconds)
	}, floor, whole)
}

func BenchmarkThreeControlPlanes(b *testing.B) {
	total := newFigure("init and two control-plane joins", "s")
	inTurn(b, 5, func(_ *testing.B, lab *harness.Lab, tool string) {
		hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"})
		writeConfig(hosts[0], "")
		output, sum := timed(hosts[0], with(tool, "init", "--config", clusterFile, "--upload-certs")...)
		for _, host := range hosts[1:] {
			_, seconds := timed(host, with(joinCommand(output, true)...)...)
			sum += seconds
		}
		total.add(tool, sum)
	}, total)
}

func BenchmarkUpgrade(b *testing.B) {
	total := newFigure("upgrade apply from 1.36, built by kubeadm", "s")
	outage := newFigure("the longest API outage in that upgrade", "s")
	inTurn(b, 3, func(b *testing.B, lab *harness.Lab, tool string) {
		target := harness.DefaultVersion()
		cp := lab.Host("cp1", harness.Version(oldVersion), harness.AlsoVersions(target))
		writeConfig(cp, "")
		cp.Run(with(kubeadm, "init", "--config", clusterFile)...)
		lab.PodNetwork(cp)
		lab.WaitReady(cp)
		cp.Kubectl("-n", "kube-system", "rollout", "status", "--timeout=90s", "deployment/coredns")
		cp.Install(target, kubeadm)

		api := observe(b, lab, cp)
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		longest := make(chan time.Duration, 1)
		go func() { longest <- api.longestOutage(ctx) }()
		_, seconds := timed(cp, with(tool, "upgrade", "apply", "v"+target, "--yes")...)
		stop()
		total.add(tool, seconds)
		outage.add(tool, (<-longest).Seconds())
	}, total, outage)
}

// BenchmarkFatalFlag uses a value that no check can refuse beforehand. kubeadm's time is its timeout, so one round says it all.
func BenchmarkFatalFlag(b *testing.B) {
	failed := newFigure("a fatal flag, until init ends", "s")
	inTurn(b, 1, func(b *testing.B, lab *harness.Lab, tool string) {
		cp := lab.Host("cp1")
		writeConfig(cp, "controllerManager: {extraArgs: [{name: max-endpoints-per-slice, value: '5000'}]}\n")
		result := cp.Try(with(tool, "init", "--config", clusterFile)...)
		if result.Status == 0 || tool == slipway && !strings.Contains(result.Stderr, "[ComponentStart]") {
			b.Fatalf("want a failure with its cause: %s", result)
		}
		failed.add(tool, result.Elapsed.Seconds())
	}, failed)
}
