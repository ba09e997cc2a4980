package kubelet

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"slipway/internal/kubeletsetup"
)

func TestWhatWouldOverrideAChange(t *testing.T) {
	tree := fstest.MapFS{
		"once/a.conf":  {Data: []byte("maxPods: 7")},
		"twice/a.conf": {Data: []byte("maxPods: 7")},
		"twice/b.conf": {Data: []byte("maxPods: 50")},
	}
	disk := kubeletsetup.Disk{
		Read: func(file string) ([]byte, error) { return tree.ReadFile(file[1:]) },
		List: func(dir string) ([]fs.DirEntry, error) { return tree.ReadDir(dir[1:]) },
	}
	change := Change{
		Settings: map[string]string{"maxPods": "50", "podPidsLimit": "9", "featureGates.A": "true", "kubeReserved.cpu": `"1m"`},
		flags:    map[string][]string{"v": {"3"}, "node-labels": {"a=b"}},
	}
	for line, want := range map[string]string{
		"--v=2 --v=3 --max-pods=50 --feature-gates=BA=false --node-labels=a=b --node-labels=c=d": "",
		"--max_pods=99":                  "maxPods gives way to --max-pods in FILE",
		"--pod-max-pids 1":               "podPidsLimit gives way to --pod-max-pids in FILE",
		"--kube-reserved=memory=1Gi":     "kubeReserved.cpu gives way to --kube-reserved in FILE",
		"--feature-gates=B=true,A=false": "featureGates.A gives way to --feature-gates in FILE",
		"--v=3 --v=2":                    "--v is given again in FILE",
		"--config-dir=/once":             "maxPods gives way to /once/a.conf",
		"--config-dir=/twice":            "",
	} {
		var flags []kubeletsetup.Flag
		for _, arg := range kubeletsetup.ParseFlags(strings.Fields(line)) {
			flags = append(flags, kubeletsetup.Flag{Arg: arg, File: "FILE"})
		}
		if got := strings.Join(change.overrides(disk, flags), "; "); got != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
