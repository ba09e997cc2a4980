package kernel

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// fakeHost has every module as a file that is not loaded, but for those in answers.
type fakeHost struct {
	Kernel
	// answers are what `modprobe --show-depends` prints. An empty one is a module that is not found.
	answers map[string]string
	loaded  []string
}

func newHost(t *testing.T, files, answers map[string]string) *fakeHost {
	t.Helper()
	h := &fakeHost{answers: answers}
	h.Kernel = Kernel{Root: t.TempDir(), Modprobe: h.modprobe}
	h.write(t, "/proc/sys/kernel/osrelease", "6.12.0-55.el10.x86_64\n")
	h.write(t, "/lib/modules/6.12.0-55.el10.x86_64/modules.dep", "")
	for path, content := range files {
		h.write(t, path, content)
	}
	return h
}

func (h *fakeHost) write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(h.Root+path), 0o755), os.WriteFile(h.Root+path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func (h *fakeHost) modprobe(_ context.Context, args ...string) (string, error) {
	if !strings.HasPrefix(args[0], "--") {
		h.loaded = append(h.loaded, args[0])
	}
	answer, special := h.answers[args[len(args)-1]]
	if !special {
		return "insmod /lib/modules/one.ko\ninsmod /lib/modules/other.ko", nil
	}
	if answer == "" {
		return "", errors.New("not found")
	}
	return answer, nil
}

func allNeeds(mode string) []Need {
	spec := &config.Spec{KubeProxy: config.Document{"mode": mode}}
	spec.Settings.PodNetwork = "flannel"
	return slices.Concat(OfKubeProxy(spec), OfPodNetwork(spec))
}

func TestMissingModulesNameTheirPackage(t *testing.T) {
	absent := map[string]string{"br_netfilter": "", "xt_comment": "", "xt_nat": ""}
	for release, want := range map[string]string{
		"ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n": "dnf install -y kernel-modules-extra-6.12.0-55.el10.x86_64",
		"ID=ubuntu\nID_LIKE=debian\n":                    "apt-get install -y linux-modules-extra-6.12.0-55.el10.x86_64",
		"ID=gentoo\n":                                    "install the package that has those modules",
	} {
		found := newHost(t, map[string]string{"/etc/os-release": release}, absent).Check(t.Context(), allNeeds(""))
		const summary = "for kube-proxy and flannel: xt_comment, xt_nat, br_netfilter"
		if len(found) != 1 || !strings.Contains(found[0].Summary, summary) || !strings.Contains(found[0].Remedy, want) {
			t.Errorf("for %q, got %#v", release, found)
		}
	}
}

func TestCheck(t *testing.T) {
	noXT := map[string]string{"xt_comment": ""}
	if err := newHost(t, nil, noXT).Check(t.Context(), allNeeds("nftables")).Err(); err != nil {
		t.Errorf("the nftables mode needs no xt module: %v", err)
	}
	inUse := newHost(t, map[string]string{"/sys/module/xt_comment/initstate": "live"}, noXT)
	if err := inUse.Check(t.Context(), allNeeds("")).Err(); err != nil {
		t.Errorf("a module that is loaded needs no file: %v", err)
	}
	container := newHost(t, map[string]string{"/proc/sys/kernel/osrelease": "the-machines"}, noXT)
	if err := container.Check(t.Context(), allNeeds("")).Err(); err != nil {
		t.Errorf("a container has no list of modules: %v", err)
	}
	hardened := newHost(t, nil, map[string]string{"vxlan": "insmod /lib/modules/udp_tunnel.ko\ninstall /bin/false "})
	if found := hardened.Check(t.Context(), allNeeds("")); len(found) != 1 || !strings.Contains(found[0].Remedy, "install vxlan") {
		t.Errorf("for a blocked module, got %#v", found)
	}
}

func TestPrepareLoadsWhatNothingElseWould(t *testing.T) {
	for name, test := range map[string]struct {
		files, answers map[string]string
		loaded, file   string
	}{
		"a minimal image": {loaded: "nf_conntrack br_netfilter", file: "nf_conntrack\nbr_netfilter\n"},
		"with iptables":   {files: map[string]string{"/usr/sbin/iptables": ""}, loaded: "br_netfilter", file: "br_netfilter\n"},
		"built in":        {answers: map[string]string{"nf_conntrack": "builtin nf_conntrack", "br_netfilter": "builtin br_netfilter"}},
		"loaded by hand": {
			files: map[string]string{"/usr/sbin/iptables": "", "/sys/module/br_netfilter/initstate": "live"},
			file:  "br_netfilter\n",
		},
		"in the operator's file": {
			files: map[string]string{"/usr/sbin/iptables": "", "/sys/module/br_netfilter/initstate": "live", "/etc/modules-load.d/k8s.conf": "br-netfilter\r\n"},
		},
		"after an earlier install": {
			files:  map[string]string{modulesFile: "overlay\nbr_netfilter\n", "/sys/module/br_netfilter/initstate": "live"},
			loaded: "nf_conntrack", file: "overlay\nbr_netfilter\nnf_conntrack\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, test.files, test.answers)
			step := plan.Step{Name: "kernel", Plan: func(ctx context.Context, v plan.View) ([]plan.Change, error) {
				return h.Prepare(ctx, v, allNeeds(""), nil)
			}}
			if err := new(plan.Runner).Run(t.Context(), []plan.Step{step}); err != nil {
				t.Fatal(err)
			}
			file, _ := os.ReadFile(h.Root + modulesFile)
			if loaded := strings.Join(h.loaded, " "); loaded != test.loaded || string(file) != test.file {
				t.Errorf("loaded %q and wrote %q, want %q and %q", loaded, file, test.loaded, test.file)
			}
		})
	}
}
