//go:build e2e && bench && linux

package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"slipway/test/harness"
)

const (
	kubeadm     = "kubeadm"
	slipway     = "slipway"
	clusterFile = "/root/cluster.yaml"
	oldVersion  = "1.33.4"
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
	initTime := newFigure("init", "s", 0.70)
	memory := newFigure("peak memory of init", "MiB", 1.00)
	resolved := newFigure("init, until a pod resolves a name", "s", 0)
	joined := newFigure("worker join, until the Node is registered", "s", 1.00)
	inTurn(b, 5, func(b *testing.B, lab *harness.Lab, tool string) {
		cp, worker := lab.Host("cp1"), lab.Host("w1")
		writeConfig(cp, "")
		began := time.Now()
		output, seconds := timed(cp, "bash", "-c", notePeakMemory, "-", tool, "init", "--config", clusterFile)
		initTime.add(tool, seconds)
		peak, err := strconv.ParseFloat(strings.TrimSpace(cp.ReadFile("/root/peak")), 64)
		if err != nil {
			b.Fatal(err)
		}
		memory.add(tool, peak/1024)

		api := observe(b, lab, cp)
		lab.PodNetwork(cp)
		until(b, "the service account", func() bool { return api.finds("/api/v1/namespaces/default/serviceaccounts/default") })
		cp.Apply(resolvingPod)
		timed(cp, "timeout", "180", "sh", "-c", "until grep -qs resolved /var/log/pods/default_resolver_*/main/0.log; do sleep 0.1; done")
		resolved.add(tool, time.Since(began).Seconds())

		began = time.Now()
		joining := worker.Start(joinCommand(output, false)...)
		until(b, "the worker's Node", func() bool { return api.finds("/api/v1/nodes/w1") })
		joined.add(tool, time.Since(began).Seconds())
		joining.Succeed()
	}, initTime, memory, resolved, joined)
}

// BenchmarkFloor times what no tool can skip: the kubelet starting the manifests that the tool wrote beforehand.
// slipway starts it and waits in both cases, since it polls faster. A machine's speed drifts, so the tool's whole init follows at once.
func BenchmarkFloor(b *testing.B) {
	floor := newFigure("the kubelet starting ready-made manifests, until all are healthy", "s", 0)
	whole := newFigure("the whole init, right afterwards", "s", 0)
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
		_, seconds = timed(cp, tool, "init", "--config", clusterFile)
		whole.add(tool, seconds)
	}, floor, whole)
}

func BenchmarkThreeControlPlanes(b *testing.B) {
	total := newFigure("init and two control-plane joins", "s", 0.55)
	inTurn(b, 5, func(_ *testing.B, lab *harness.Lab, tool string) {
		hosts := lab.Hosts([]string{"cp1", "cp2", "cp3"})
		writeConfig(hosts[0], "")
		output, sum := timed(hosts[0], tool, "init", "--config", clusterFile, "--upload-certs")
		for _, host := range hosts[1:] {
			_, seconds := timed(host, joinCommand(output, true)...)
			sum += seconds
		}
		total.add(tool, sum)
	}, total)
}

func BenchmarkUpgrade(b *testing.B) {
	total := newFigure("upgrade apply from 1.33, built by kubeadm", "s", 0.40)
	outage := newFigure("the longest API outage in that upgrade", "s", 0.40)
	inTurn(b, 3, func(b *testing.B, lab *harness.Lab, tool string) {
		target := harness.DefaultVersion()
		cp := lab.Host("cp1", harness.Version(oldVersion), harness.AlsoVersions(target))
		writeConfig(cp, "")
		cp.Run(kubeadm, "init", "--config", clusterFile)
		lab.PodNetwork(cp)
		lab.WaitReady(cp)
		cp.Kubectl("-n", "kube-system", "rollout", "status", "--timeout=90s", "deployment/coredns")
		cp.Install(target, kubeadm)

		api := observe(b, lab, cp)
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		longest := make(chan time.Duration, 1)
		go func() { longest <- api.longestOutage(ctx) }()
		_, seconds := timed(cp, tool, "upgrade", "apply", "v"+target, "--yes")
		stop()
		total.add(tool, seconds)
		outage.add(tool, (<-longest).Seconds())
	}, total, outage)
}

// BenchmarkFatalFlag uses a value that no check can refuse beforehand. kubeadm's time is its timeout, so one round says it all.
func BenchmarkFatalFlag(b *testing.B) {
	failed := newFigure("a fatal flag, until init ends", "s", 0.08)
	inTurn(b, 1, func(b *testing.B, lab *harness.Lab, tool string) {
		cp := lab.Host("cp1")
		writeConfig(cp, "controllerManager: {extraArgs: [{name: controllers, value: nonesuch}]}\n")
		result := cp.Try(tool, "init", "--config", clusterFile)
		if result.Status == 0 || tool == slipway && !strings.Contains(result.Stderr, "known controllers") {
			b.Fatalf("want a failure with its cause: %s", result)
		}
		failed.add(tool, result.Elapsed.Seconds())
	}, failed)
}
