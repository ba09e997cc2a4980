package render

import (
	"flag"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"slipway/internal/config"
	"slipway/internal/layout"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func kubeletConfig(t *testing.T, spec *config.Spec) string {
	t.Helper()
	data, err := KubeletConfig(spec)
	must(t, err)
	return string(data)
}

func TestResolverIsChosenForEachNode(t *testing.T) {
	for _, test := range []struct {
		resolved     bool
		shared, want string
	}{
		{true, "", ResolvedConf},
		{true, "/etc/mine.conf", "/etc/mine.conf"},
		{false, ResolvedConf, ""},
		{false, "/etc/mine.conf", "/etc/mine.conf"},
	} {
		spec := newSpec(t, "v1.34.3", "")
		spec.Facts.SystemdResolved = test.resolved
		if test.shared != "" {
			spec.Kubelet = spec.Kubelet.With(test.shared, "resolvConf")
		}
		_, rest, _ := strings.Cut(kubeletConfig(t, spec), "resolvConf: ")
		if got, _, _ := strings.Cut(rest, "\n"); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestWindowsFiles(t *testing.T) {
	spec := newSpec(t, "v1.33.4", "")
	spec.Layout = layout.Layout{Drive: "D:"}
	spec.Kubelet = spec.Kubelet.With(ResolvedConf, "resolvConf")
	spec.Node.CRISocket = "npipe:////./pipe/containerd-containerd"
	spec.Node.Taints = []corev1.Taint{{Key: "os", Value: "windows", Effect: corev1.TaintEffectNoSchedule}}
	spec.Node.KubeletExtraArgs = []config.Arg{{Name: "cert-dir", Value: `D:\k\pki`}, {Name: "root-dir", Value: `D:\Ada's $files`}}

	got := kubeletConfig(t, spec)
	for _, want := range []string{
		"staticPodPath: D:/etc/kubernetes/manifests", "clientCAFile: D:/etc/kubernetes/pki/ca.crt",
		`resolvConf: ""`, "cgroupsPerQOS: false", "enforceNodeAllocatable: []",
	} {
		if !strings.Contains(got, want+"\n") {
			t.Errorf("no %s in:\n%s", want, got)
		}
	}
	if shared := spec.Kubelet.String("authentication", "x509", "clientCAFile"); shared != "/etc/kubernetes/pki/ca.crt" {
		t.Errorf("the cluster's document was changed to %q", shared)
	}
	const want = `KUBELET_KUBEADM_ARGS="--cert-dir=D:\k\pki --container-runtime-endpoint=npipe:////./pipe/containerd-containerd` +
		` --pod-infra-container-image=registry.k8s.io/pause:3.10 --register-with-taints=os=windows:NoSchedule '--root-dir=D:\Ada''s $files'"` + "\n"
	if got := string(KubeletFlags(spec, true)); got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestNodeArgumentsReplaceClusterWideOnes(t *testing.T) {
	spec := newSpec(t, "v1.36.1", "")
	spec.Settings.ClusterKubeletArgs = []config.Arg{{Name: "cloud-provider", Value: "external"}, {Name: "v", Value: "1"}}
	spec.Node.KubeletExtraArgs = []config.Arg{{Name: "v", Value: "4"}}
	if got := string(KubeletFlags(spec, false)); got != `KUBELET_KUBEADM_ARGS="--cloud-provider=external --v=4"`+"\n" {
		t.Errorf("got %s", got)
	}
}

// OpenRC reads the file with sh and then evaluates the variable.
func TestFlagValuesStayText(t *testing.T) {
	spec := newSpec(t, "v1.36.1", "")
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringOf(rapid.RuneFrom([]rune("ab \t\n\"'\\$`;&|<>(){}#~%=,é"))).
			Filter(func(value string) bool { return !preQuoted.MatchString(value) }).Draw(t, "value")
		spec.Node.KubeletExtraArgs = []config.Arg{{Name: "provider-id", Value: value}}
		file := KubeletFlags(spec, false)
		if got := ParseKubeletFlags(file); len(got) != 1 || got[0].Value != value {
			t.Fatalf("%s reads back as %q", file, got)
		}
		if runtime.GOOS == "windows" {
			return
		}
		sh := exec.Command("sh", "-c", string(file)+`eval "set -- $KUBELET_KUBEADM_ARGS"; printf '%s' "$#$1"`)
		sh.Dir = dir
		if got, err := sh.Output(); string(got) != "1--provider-id="+value {
			t.Fatalf("sh reads %s as %q, %v", file, got, err)
		}
	})
}

func TestConfigHashIsKubeadms(t *testing.T) {
	objects, err := KubeletConfigMap(newSpec(t, "v1.34.3", ""))
	must(t, err)
	const printedByKubeadm = "sha256:26488e9fc7c5cb5fdda9996cda2e6651a9af5febce07ea02de11bd3ef3f49e9c"
	if got := objects[0].(*corev1.ConfigMap).Annotations[AnnotationConfigHash]; got != printedByKubeadm {
		t.Errorf("got %s", got)
	}
}
