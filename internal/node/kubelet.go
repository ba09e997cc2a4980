package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/diagnose"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// owedKubelet names the kubelet's restart in the journal.
const owedKubelet = "kubelet"

// planKubeletFiles writes the kubelet's config and flags.
func planKubeletFiles(spec *config.Spec) ([]plan.Change, error) {
	file := func(path string, content []byte) plan.File {
		return plan.File{Path: path, Content: content, Mode: 0o644, DirMode: 0o700, Owes: []string{owedKubelet}}
	}
	settings, err := render.KubeletConfig(spec)
	if err != nil {
		return nil, err
	}
	changes := []plan.Change{file(spec.Layout.KubeletFlags(), render.KubeletFlags(spec, !spec.ControlPlane))}
	if instance := render.KubeletInstanceConfig(spec); instance != nil {
		changes = append(changes, file(spec.Layout.KubeletInstanceConfig(), instance))
	}
	// Last, because a kubelet whose service keeps retrying starts as soon as this file is there.
	return append(changes, file(spec.Layout.KubeletConfig(), settings)), nil
}

// planManifestsDir comes before the kubelet starts, which notices a new manifest at once only in a folder that was there by then.
func planManifestsDir(spec *config.Spec) []plan.Change {
	dir := spec.Layout.ManifestsDir()
	if exists(dir) {
		return nil
	}
	return []plan.Change{plan.Action{Name: "make " + dir, Do: func(context.Context) error { return atomicfile.PrivateDir(dir) }}}
}

// planKubeletRestart restarts a kubelet that is owed a restart or is not running. So that a cause mended
// since the last run is tried at once, it also ends the back-off of a static pod, which lasts minutes.
func planKubeletRestart(ctx context.Context, v plan.View, spec *config.Spec, always bool) ([]plan.Change, error) {
	service, err := host.Kubelet()
	var status host.Status
	if err == nil {
		status, err = service.Status(ctx)
	}
	if err == nil && !status.Installed {
		err = errors.New("the service manager has no kubelet service")
	}
	if err != nil {
		v.Warn(finding.Warnf("Service-Kubelet", "cannot restart the kubelet").Quoting(err.Error()).
			Next("start it yourself, with the flags in %s", spec.Layout.KubeletFlags()))
		return nil, nil
	}
	if status.Active && !always && !v.Owed(owedKubelet) && !backingOff(ctx, spec) {
		return nil, nil
	}
	return []plan.Change{plan.Action{Name: "restart the kubelet", Settles: owedKubelet, Do: func(ctx context.Context) error {
		stopSuperseded(ctx, v, spec)
		return service.Restart(ctx)
	}}}, nil
}

// stopSuperseded stops what still runs from a manifest that this operation has replaced or removed. A new kubelet
// does not know those pods, and clears strangers away only once it has reached the API. Until then they hold their ports.
func stopSuperseded(ctx context.Context, v plan.View, spec *config.Spec) {
	const grace = 5 * time.Second
	if !spec.ControlPlane {
		return
	}
	_ = withRuntime(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // the waits report a runtime that is down
		for _, component := range slices.Backward(diagnose.StaticPods()) {
			if !v.Wrote(spec.Layout.Manifest(component)) {
				continue
			}
			manifest, gone := os.Stat(spec.Layout.Manifest(component))
			containers, _ := runtime.Containers(ctx, component+"-"+spec.Node.Name)
			for _, c := range containers {
				if c.State == cri.Running && (gone != nil || c.Created.Before(manifest.ModTime())) {
					_ = runtime.StopContainer(ctx, c.ID, grace) // and a port that stays taken
				}
			}
		}
		return nil
	})
}

// startsKubeletAfresh reports whether init or join restarts even a kubelet that runs on the right files. One that
// has never reached the API does no housekeeping, and so never starts a pod again that it has once stopped:
// that is what a corrected config asks for when it returns to an earlier manifest.
func startsKubeletAfresh(phase string, s *session) bool { return phase != "" || s.resumed() }

func backingOff(ctx context.Context, spec *config.Spec) (found bool) {
	if !spec.ControlPlane {
		return false
	}
	_ = withRuntime(spec.Node.CRISocket, func(runtime *cri.Runtime) error { // the waits report a runtime that is down
		found = slices.ContainsFunc(append(apiComponents(), layout.Etcd), func(component string) bool {
			containers, _ := runtime.Containers(ctx, component+"-"+spec.Node.Name)
			return len(containers) > 0 && containers[0].State == cri.Exited
		})
		return nil
	})
	return found
}

// rotatingCert is the file in which the kubelet keeps its client certificate and key.
func rotatingCert(spec *config.Spec) string {
	if dir, set := config.ArgValue(spec.Node.KubeletExtraArgs, "cert-dir"); set {
		return dir + "/kubelet-client-current.pem"
	}
	return spec.Layout.KubeletClientCert()
}

// planForgetIdentity removes the certificate that the kubelet got in our own unfinished run, when it is
// for another name or from another CA than the corrected config gives, or a power cut has emptied it or
// one of the files that go with it. The kubelet would go on using it.
func planForgetIdentity(v plan.View, spec *config.Spec, caPEM []byte, alsoRemove ...string) []plan.Change {
	if !v.Wrote(spec.Layout.KubeletFlags()) {
		return nil
	}
	files := append(alsoRemove, rotatingCert(spec))
	if slices.ContainsFunc(files, func(file string) bool { return emptied(v, file) }) {
		return planForget(files...)
	}
	chain, chainErr := pki.ReadFile(v.ReadFile).Certs(rotatingCert(spec))
	bundle, bundleErr := pki.ParseCerts(caPEM)
	if chainErr != nil || len(chain) == 0 || bundleErr != nil ||
		chain[0].Subject.CommonName == pki.NodeClient(spec.Node.Name).CommonName && (pki.Authority{Bundle: bundle}).Signed(chain) {
		return nil
	}
	return planForget(files...)
}

// planCertRotation points kubelet.conf at the certificate that the kubelet renews, in place of the one
// inside it, which expires. The running kubelet already uses that file, so it needs no restart.
func planCertRotation(v plan.View, spec *config.Spec) ([]plan.Change, error) {
	path, cert := spec.Layout.Kubeconfig(layout.KubeletConf), rotatingCert(spec)
	if !v.Exists(cert) {
		return nil, nil
	}
	content, err := v.ReadFile(path)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := clientcmd.Load(content)
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubeconfig: %w", path, err)
	}
	_, user, err := pki.Current(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if user.ClientCertificate == cert && user.ClientKey == cert {
		return nil, nil
	}
	user.ClientCertificateData, user.ClientKeyData, user.ClientCertificate, user.ClientKey = nil, nil, cert, cert
	content, err = clientcmd.Write(*kubeconfig)
	return []plan.Change{planFlushCredentials(spec), plan.File{Path: path, Content: content, Mode: 0o600, Secret: true}}, err
}

// kubeletComplaints returns the kubelet's last few error lines, for a wait that ran out while it kept running.
func kubeletComplaints(ctx context.Context, since time.Time) []string {
	service, err := host.Kubelet()
	if err != nil {
		return nil
	}
	lines, _ := service.Log(ctx, since)
	isError := regexp.MustCompile(`\bE\d{4} `)
	lines = slices.DeleteFunc(lines, func(line string) bool { return !isError.MatchString(line) })
	return lines[max(0, len(lines)-3):]
}
