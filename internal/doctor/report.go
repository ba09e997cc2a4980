package doctor

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/diagnose"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/kubeletsetup"
	"slipway/internal/layout"
	"slipway/internal/redact"
	"slipway/internal/render"
)

const reportLogLines = 500

// report is the archive's files before they are scrubbed. Only what is listed here goes in: never a key,
// a kubeconfig, a Secret, a patch, slipway's state, or the manifest or log of a pod that is not the control plane's.
type report struct {
	*redact.Redactor
	files map[string]string
	// missing says what could not be gathered.
	missing []string
}

// WriteReport writes a result, and what a helper would ask for next, as one gzipped tar archive.
func WriteReport(ctx context.Context, path string, n Node, result Result) error {
	r := &report{Redactor: redact.New(), files: map[string]string{}}
	r.addFiles(n)
	r.addLogs(ctx, n)
	r.addCluster(ctx, n)
	return r.write(path, result)
}

func (r *report) add(name, content string, err error) {
	switch {
	case err == nil:
		r.files[name] = content
	case !errors.Is(err, fs.ErrNotExist):
		r.missing = append(r.missing, name+": "+reasonOf(err))
	}
}

func addYAML[T any](r *report, name string, value T, err error) {
	var content []byte
	if err == nil {
		content, err = yaml.Marshal(value)
	}
	r.add(name, string(content), err)
}

func (r *report) addFiles(n Node) {
	spec := n.Spec
	r.add("versions.txt", fmt.Sprintf("platform: %s/%s\nkubernetes: %s\nkubelet: %s\n",
		runtime.GOOS, runtime.GOARCH, spec.Release.Kubernetes(), spec.Facts.KubeletVersion), nil)
	for _, component := range layout.StaticPods() {
		pod, err := n.manifest(component)
		if err == nil {
			r.Strip(pod)
		}
		addYAML(r, "manifests/"+component+".yaml", pod, err)
	}
	for name, path := range map[string]string{"config.yaml": spec.KubeletConfigFile(), "instance-config.yaml": spec.Layout.KubeletInstanceConfig()} {
		// Parsed, so that comments stay behind.
		var settings config.Document
		content, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(content, &settings)
		}
		r.StripKubeletConfig(settings)
		addYAML(r, "kubelet/"+name, settings, err)
	}
	var err error
	if !spec.Facts.Kubelet.OtherFlags {
		_, err = os.Stat(spec.Layout.KubeletFlags())
	}
	var flags strings.Builder
	for _, flag := range kubeletsetup.FlagsOf(spec, os.ReadFile) {
		flag = r.StripKubeletFlag(flag)
		fmt.Fprintf(&flags, "--%s=%s\n", flag.Name, flag.Value)
	}
	r.add("kubelet/flags.txt", flags.String(), err)

	var described strings.Builder
	certificates, _ := n.readCertificates() // the result names those that cannot be read
	for _, c := range certificates {
		fmt.Fprintf(&described, "%s\n  subject: %s\n  issuer: %s\n  names: %v %v\n  valid: %s to %s\n", c.path, c.cert.Subject, c.cert.Issuer,
			c.cert.DNSNames, c.cert.IPAddresses, c.cert.NotBefore.Format(time.RFC3339), c.cert.NotAfter.Format(time.RFC3339))
	}
	r.add("certificates.txt", described.String(), nil)
}

func (r *report) addLog(name string, lines []string, err error) {
	r.add("logs/"+name+".log", strings.Join(lines, "\n")+"\n", err)
}

func (r *report) addLogs(ctx context.Context, n Node) {
	service, err := host.Kubelet()
	var lines []string
	if err == nil {
		lines, err = service.Log(ctx, time.Time{})
	}
	r.addLog(diagnose.Kubelet, lines, err)

	status, err := n.runtimeStatus(ctx)
	addYAML(r, "runtime.yaml", status, err)
	runtime, err := cri.Dial(n.Spec.Node.CRISocket)
	if err != nil {
		return
	}
	defer runtime.Close()
	containers, err := runtime.Containers(ctx, "")
	var listed strings.Builder
	for _, c := range containers {
		fmt.Fprintf(&listed, "%s/%s %s %s attempt=%d status=%d %s\n", c.Namespace, c.Pod, c.Name, c.State, c.Attempt, c.ExitCode, c.Image)
		if slices.Contains(layout.StaticPods(), c.Name) && c.Pod == n.Spec.PodName(c.Name) {
			lines, err := c.LogTail(reportLogLines)
			r.addLog(fmt.Sprintf("%s-%s-%d", c.Name, c.Created.UTC().Format("20060102T150405"), c.Attempt), lines, err)
		}
	}
	r.add("containers.txt", listed.String(), err)
}

func (r *report) addCluster(ctx context.Context, n Node) {
	if n.Spec.ControlPlane || n.Spec.EtcdHost {
		health, err := etcd.HealthOf(ctx, os.ReadFile, n.Spec, n.API)
		addYAML(r, "etcd.yaml", health, err)
	}
	if n.Spec.EtcdHost {
		return
	}
	if n.API == nil {
		r.add("nodes.txt", "", errNoAPI)
		return
	}
	nodes, err := kube.ListNodes(ctx, n.API)
	var listed strings.Builder
	for _, node := range nodes {
		info := node.Status.NodeInfo
		fmt.Fprintf(&listed, "%s ready=%s %s %s %s/%s addresses=%v taints=%v\n", node.Name, render.Readiness(&node).Status,
			info.KubeletVersion, info.ContainerRuntimeVersion, info.OperatingSystem, info.Architecture, node.Status.Addresses, node.Spec.Taints)
	}
	r.add("nodes.txt", listed.String(), err)

	pods, err := kube.List[corev1.Pod](ctx, n.API, kube.Pods.System())
	listed.Reset()
	for _, pod := range pods {
		fmt.Fprintf(&listed, "%s %s node=%s\n", pod.Name, pod.Status.Phase, pod.Spec.NodeName)
	}
	r.add("kube-system.txt", listed.String(), err)
}

// scrubbed hides secrets field by field, so that the result stays JSON.
func (r *report) scrubbed(result Result) Result {
	result.Findings, result.Areas = slices.Clone(result.Findings), slices.Clone(result.Areas)
	for i, f := range result.Findings {
		result.Findings[i] = f.Rewrite(r.Scrub)
	}
	for i := range result.Areas {
		result.Areas[i].Reason = r.Scrub(result.Areas[i].Reason)
	}
	return result
}

func (r *report) write(path string, result Result) error {
	if len(r.missing) > 0 {
		r.files["missing.txt"] = strings.Join(r.missing, "\n") + "\n"
	}
	for name, content := range r.files {
		r.files[name] = r.Scrub(content)
	}
	verdict, err := json.MarshalIndent(r.scrubbed(result), "", "  ")
	if err != nil {
		return err
	}
	r.files["result.json"] = string(verdict) + "\n"
	return WriteArchive(path, r.files, result.Time)
}

// WriteArchive writes a report's files, which hold no secrets, as one gzipped tar archive.
func WriteArchive(path string, files map[string]string, made time.Time) error {
	return atomicfile.Stream(path, 0o600, func(w io.Writer) error {
		zipped := gzip.NewWriter(w)
		archive := tar.NewWriter(zipped)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			header := &tar.Header{Name: "slipway-report/" + name, Mode: 0o600, Size: int64(len(files[name])), ModTime: made}
			if err := archive.WriteHeader(header); err != nil {
				return err
			}
			if _, err := io.WriteString(archive, files[name]); err != nil {
				return err
			}
		}
		return errors.Join(archive.Close(), zipped.Close())
	})
}
