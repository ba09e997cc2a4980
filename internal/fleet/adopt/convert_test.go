package adopt

import (
	"fmt"
	"slices"
	"testing"

	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/fleet/agent"
	"slipway/internal/fleet/survey"
	"slipway/internal/node/files"
	"slipway/internal/node/foreign"
	"slipway/internal/op/convert"
	"slipway/internal/render"
)

func TestEachKubeletKeepsItsSettings(t *testing.T) {
	kubelet := func(fields, flags string) convert.Kubelet {
		const shared = "clusterDNS: [10.233.0.3]\nprotectKernelDefaults: true\ncontainerRuntimeEndpoint : unix:///a\n"
		return convert.Kubelet{Config: []byte(shared + fields), Flags: render.ParseArgs(render.SplitWords("--v=2 " + flags))}
	}
	kubelets := []convert.Kubelet{
		kubelet("maxPods: 50\nkubeReserved: {cpu: 1, pid: 9}\n", "--node-ip=192.0.2.1"),
		kubelet("maxPods: 110\nkubeReserved: {cpu: 1}\n", "--node-ip=192.0.2.2 --node-labels=a=1 --node-labels=b=2"),
		kubelet("maxPods: 110\nkubeReserved: {cpu: 1}\ncpuManagerPolicy: static\n", "--node-ip=192.0.2.3 --node-labels=a=1"),
	}
	var d draft
	for i, role := range []config.Role{config.ControlPlaneRole, config.WorkerRole, config.WorkerRole} {
		d.fleet.Hosts = append(d.fleet.Hosts, config.FleetHost{Address: fmt.Sprint("192.0.2.", i+1), Role: role})
	}
	d.shareKubeletFields(kubelets)
	d.shareKubeletFlags(kubelets)

	if got, want := fmt.Sprint(d.kubelet["maxPods"], d.kubelet["clusterDNS"], len(d.kubelet)), "110 [10.233.0.3] 4"; got != want {
		t.Errorf("the cluster gets %v", d.kubelet)
	}
	var got []string
	for _, h := range d.fleet.Hosts {
		got = append(got, fmt.Sprint(h.Kubelet, config.ArgsOver(h.KubeletExtraArgs, d.kubeletFlags[h.Role])))
	}
	want := []string{
		"map[kubeReserved:map[cpu:1 pid:9] maxPods:50 protectKernelDefaults:true] " + fmt.Sprint(kubelets[0].Flags),
		"map[kubeReserved:map[cpu:1] protectKernelDefaults:true] " + fmt.Sprint(kubelets[1].Flags),
		"map[cpuManagerPolicy:static kubeReserved:map[cpu:1] protectKernelDefaults:true] " + fmt.Sprint(kubelets[2].Flags),
	}
	if !slices.Equal(got, want) {
		t.Errorf("the hosts get %q", got)
	}
}

func TestKubespraysFilesStayItsOwn(t *testing.T) {
	const scheduler, patch = "/etc/kubernetes/kubescheduler-config.yaml", files.DefaultPatchesDir + "/kube-apiserver.yaml"
	for convertFrom, want := range map[string][]string{"": {patch}, config.FromKubespray: {scheduler, patch}} {
		d := draft{storedEtcd: config.Etcd{External: &config.ExternalEtcd{CAFile: foreign.KubesprayEtcdCA}}}
		d.fleet.ConvertFrom = convertFrom
		d.hosts = survey.Hosts{{Facts: agent.Facts{Parts: []condition.Part{{Kind: condition.OtherKubelet, Tool: condition.Kubespray}}}}}
		d.description = agent.Description{PatchesDir: files.DefaultPatchesDir, Files: files.Set{{Path: foreign.KubesprayEtcdCA}, {Path: scheduler}, {Path: patch}}}
		d.leaveOthersFiles()
		var got []string
		for _, file := range d.description.Files {
			got = append(got, file.Path)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with convertFrom %q the fleet lists %q", convertFrom, got)
		}
	}
}
