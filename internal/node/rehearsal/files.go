package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/internal/backup"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/pki"
	"slipway/internal/readers"
	"slipway/internal/render"
)

func dataDir() string        { return workDir() + "/etcd-data" }
func kubeconfigFile() string { return workDir() + "/admin.conf" }
func tokensDir() string      { return workDir() + "/tokens" }

// kubeconfig verifies no server: nothing else is in that network, and an old backup's certificates may have expired.
func (t *attempt) kubeconfig() ([]byte, error) {
	return clientcmd.Write(*pki.NewKubeconfig(memberName, &clientcmdapi.Cluster{Server: serverURL, InsecureSkipTLSVerify: true}, memberName, &clientcmdapi.AuthInfo{Token: t.token}))
}

// connect makes the one credential of the copy, which the real cluster does not know.
func (t *attempt) connect() error {
	admin, err := t.kubeconfig()
	if err != nil {
		return err
	}
	tokens := fmt.Appendf(nil, "%s,%s,%[2]s,system:masters\n", t.token, memberName)
	if err := cmp.Or(put(kubeconfigFile(), admin), put(tokensDir()+"/tokens", tokens)); err != nil {
		return err
	}
	t.api, err = kube.New(&rest.Config{
		Host: serverURL, BearerToken: t.token, TLSClientConfig: rest.TLSClientConfig{Insecure: true}, Timeout: time.Minute,
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
		Dial: func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = host.InNetwork(t.containers.pid, func() error {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
				return err
			})
			return conn, err
		},
	})
	return err
}

// put need not flush: after a power cut the copy is only removed.
func put(file string, content []byte) error {
	return cmp.Or(os.MkdirAll(path.Dir(file), 0o700), os.WriteFile(file, content, 0o600))
}

type mount struct {
	from, to string
	readOnly bool
}

// mountsOf copies what a component reads, and gives it those copies in place of the host's files.
func (t *attempt) mountsOf(component string, pod *corev1.Pod) (mounts []mount, err error) {
	if component == layout.Etcd { // without TLS it reads nothing else
		return []mount{{from: dataDir(), to: ownDir}}, nil
	}
	root, container := workDir()+"/"+component, render.MainContainer(pod)
	files := readers.Collect(t.read, func(open readers.Open) { open.Pod(pod) })
	for _, mounted := range container.VolumeMounts {
		source := render.HostPath(pod, container, mounted.MountPath)
		if backup.Shared(source) && mounted.ReadOnly && host.Exists(source) { // the host's CAs, with their links
			mounts = append(mounts, mount{source, mounted.MountPath, true})
			continue
		}
		held, err := t.prepare(root, component, pod, mounted, files)
		if err != nil {
			return nil, err
		}
		files, mounts = append(files, held...), append(mounts, mount{root + cmp.Or(source, "/.volume-"+mounted.Name), mounted.MountPath, mounted.ReadOnly})
	}
	for _, file := range files {
		if content, err := t.read(file); err == nil { // the component reports what it misses
			if err := put(root+file, content); err != nil {
				return nil, err
			}
		}
	}
	if component == layout.APIServer {
		return append(mounts, mount{tokensDir(), ownDir, true}), nil
	}
	admin, err := t.kubeconfig()
	for _, flag := range []string{"kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"} {
		if file := render.HostPath(pod, container, render.FlagValue(pod, flag)); err == nil && slices.Contains(files, file) {
			err = put(root+file, admin)
		}
	}
	return mounts, err
}

// prepare makes a volume's place as the kubelet would, and lists the files to copy into it.
func (t *attempt) prepare(root, component string, pod *corev1.Pod, mounted corev1.VolumeMount, named []string) ([]string, error) {
	source := render.HostPath(pod, render.MainContainer(pod), mounted.MountPath)
	if source == "" {
		return nil, os.MkdirAll(root+"/.volume-"+mounted.Name, 0o700)
	}
	volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mounted.Name })]
	kind := *cmp.Or(volume.HostPath.Type, new(corev1.HostPathUnset))
	files, exists := t.below(source)
	exists = exists || slices.ContainsFunc(named, func(file string) bool { return readers.Below(file, source) })
	isFile := slices.Contains(named, source)
	switch {
	case !exists && (kind == corev1.HostPathFile || kind == corev1.HostPathDirectory):
		return nil, finding.Errorf(Finding, "%s would not start: it mounts %s, which is not there", component, source).Next("make it, or correct the volume %s", mounted.Name)
	case isFile || kind == corev1.HostPathFile || kind == corev1.HostPathFileOrCreate || kind == corev1.HostPathSocket:
		return nil, put(root+source, nil)
	case !mounted.ReadOnly || readers.Volatile(source): // such as logs
		files = nil
	}
	return files, os.MkdirAll(root+source, 0o700)
}
