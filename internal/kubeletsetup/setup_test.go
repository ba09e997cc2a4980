package kubeletsetup

import (
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"slipway/internal/config"
	"slipway/internal/layout"
)

func diskOf(files map[string]string) Disk {
	tree := fstest.MapFS{}
	for name, content := range files {
		tree[name[1:]] = &fstest.MapFile{Data: []byte(content)}
	}
	return Disk{
		Read: func(file string) ([]byte, error) { return tree.ReadFile(file[1:]) },
		List: func(dir string) ([]fs.DirEntry, error) { return tree.ReadDir(dir[1:]) },
	}
}

const (
	unit    = "/etc/systemd/system/kubelet.service"
	envFile = "/etc/kubernetes/kubelet.env"
)

func kubespray() map[string]string {
	return map[string]string{
		unit: "[Service]\nEnvironmentFile=-" + envFile + "\nExecStart=/usr/local/bin/kubelet \\\n\t\t$KUBE_LOGTOSTDERR \\\n\t\t$KUBE_LOG_LEVEL \\\n" +
			"\t\t$KUBELET_ADDRESS \\\n\t\t$KUBELET_ARGS \\\n\t\t$KUBELET_CLOUDPROVIDER\nRestart=always\n",
		envFile: `KUBE_LOG_LEVEL="--v=2"
KUBELET_ADDRESS="--node-ip=192.0.2.10"

KUBELET_ARGS="--config=/etc/kubernetes/kubelet-config.yaml \
--runtime-cgroups=/system.slice/containerd.service \
 "
KUBELET_CLOUDPROVIDER=""

PATH=/usr/local/bin:/usr/bin
`,
		"/var/lib/kubelet/kubeadm-flags.env": `KUBELET_KUBEADM_ARGS="--max-pods=1"`,
	}
}

func TestFlagsAreTracedToTheirVariables(t *testing.T) {
	want := []Flag{
		{config.Arg{Name: "v", Value: "2"}, envFile, "KUBE_LOG_LEVEL"},
		{config.Arg{Name: "node-ip", Value: "192.0.2.10"}, envFile, "KUBELET_ADDRESS"},
		{config.Arg{Name: "config", Value: "/etc/kubernetes/kubelet-config.yaml"}, envFile, "KUBELET_ARGS"},
		{config.Arg{Name: "runtime-cgroups", Value: "/system.slice/containerd.service"}, envFile, "KUBELET_ARGS"},
	}
	if got := ReadService(diskOf(kubespray())); !got.Understood || !slices.Equal(got.Flags, want) {
		t.Errorf("got %+v", got)
	}
}

func TestWhichFilesAKubeletReads(t *testing.T) {
	const usualConfig = "--config=/var/lib/kubelet/config.yaml"
	packaged := map[string]string{
		"/lib/systemd/system/kubelet.service": "[Service]\nExecStart=/usr/bin/kubelet\n",
		unit + ".d/10-kubeadm.conf": "[Service]\nEnvironment=\"KUBELET_CONFIG_ARGS=" + usualConfig + "\"\n" +
			"EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS\n",
	}
	starting := func(command string) map[string]string { return map[string]string{unit: "ExecStart=" + command} }
	other := func(file string, flags bool) config.KubeletFiles {
		return config.KubeletFiles{OtherConfig: true, ConfigFile: file, OtherFlags: flags}
	}
	for name, c := range map[string]struct {
		files   map[string]string
		process string
		want    config.KubeletFiles
	}{
		"no kubelet":                     {},
		"a package, down":                {files: packaged},
		"a package, running":             {files: packaged, process: usualConfig},
		"the process wins over the unit": {packaged, "--config etc/own.yaml", other("/etc/own.yaml", false)},
		"Kubespray, down":                {kubespray(), "", other("/etc/kubernetes/kubelet-config.yaml", true)},
		"flags in the unit":              {starting("/usr/bin/kubelet " + usualConfig), "", config.KubeletFiles{OtherFlags: true}},
		"no config":                      {starting("/usr/bin/kubelet --v=2"), "--v=2", other("", true)},
		"a script, down":                 {files: starting("/opt/start --now")},
		"a script, with the usual file":  {files: starting("/opt/start"), process: usualConfig},
		"a script, with another file":    {starting("/opt/start"), "--config=/own.yaml", other("/own.yaml", true)},
		"a variable within a word, down": {files: starting("/usr/bin/kubelet --v=2 --config=${FILE}")},
	} {
		setup := Describe(layout.Layout{}, ParseFlags(strings.Fields(c.process)), ReadService(diskOf(c.files)))
		if setup.KubeletFiles != c.want {
			t.Errorf("%s: got %+v", name, setup.KubeletFiles)
		}
	}
}
