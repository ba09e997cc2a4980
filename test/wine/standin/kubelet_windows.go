package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"slipway/internal/kube"
)

func kubeletVersion() (string, error) {
	version, err := os.ReadFile(`C:\k\kubelet.version`)
	return string(version), err
}

func kubelet(ctx context.Context) error {
	name, err := nodeNameFromFlags()
	if err != nil {
		return err
	}
	config, err := loadConfig()
	if err != nil {
		return err
	}
	client, err := bootstrap(ctx, name)
	if err != nil {
		return err
	}
	health := &http.Server{
		Addr:    fmt.Sprintf("%s:%d", config.HealthzBindAddress, *config.HealthzPort),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }),
	}
	if err := register(ctx, client, name); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = health.Close() })
	return health.ListenAndServe()
}

// nodeNameFromFlags reads the flags file as the usual StartKubelet.ps1 does: one line, less its name and outer quotes.
func nodeNameFromFlags() (string, error) {
	content, err := os.ReadFile(`C:\var\lib\kubelet\kubeadm-flags.env`)
	if err != nil {
		return "", err
	}
	line, found := strings.CutPrefix(strings.TrimSpace(string(content)), "KUBELET_KUBEADM_ARGS=")
	if !found || strings.Contains(line, "\n") {
		return "", fmt.Errorf("the start script cannot read %q", content)
	}
	hostname, err := os.Hostname()
	if err != nil {
		return "", err
	}
	flags := flag.NewFlagSet("kubelet", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	name := flags.String("hostname-override", hostname, "")
	for _, accepted := range []string{"container-runtime-endpoint", "pod-infra-container-image"} {
		flags.String(accepted, "", "")
	}
	err = flags.Parse(strings.Fields(strings.Trim(line, `"`)))
	return strings.ToLower(*name), err
}

// loadConfig refuses what the kubelet for Windows refuses.
func loadConfig() (config kubeletconfig.KubeletConfiguration, err error) {
	content, err := os.ReadFile(`C:\var\lib\kubelet\config.yaml`)
	if err != nil {
		return config, err
	}
	if err := yaml.UnmarshalStrict(content, &config); err != nil {
		return config, err
	}
	ca := config.Authentication.X509.ClientCAFile
	switch {
	case !filepath.IsAbs(ca) || !filepath.IsAbs(config.StaticPodPath):
		return config, fmt.Errorf("%q or %q has no drive", ca, config.StaticPodPath)
	case config.ResolverConfig == nil || *config.ResolverConfig != "":
		return config, errors.New("resolvConf must be empty")
	case config.CgroupsPerQOS == nil || *config.CgroupsPerQOS || config.EnforceNodeAllocatable == nil || len(config.EnforceNodeAllocatable) > 0:
		return config, errors.New("cgroupsPerQOS and enforceNodeAllocatable must be off")
	case config.HealthzPort == nil:
		return config, errors.New("healthzPort is not set")
	}
	_, err = os.Stat(ca)
	return config, err
}

// register makes the Node, Ready, and its lease. They are not renewed: a test is over before they lapse.
func register(ctx context.Context, client *kube.Client, name string) error {
	version, err := kubeletVersion()
	if err != nil {
		return err
	}
	_, err = kube.Create(ctx, client, kube.Nodes, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: "windows", corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{OperatingSystem: "windows", KubeletVersion: version},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
		},
	})
	if err == nil {
		_, err = kube.Create(ctx, client, kube.Leases.In(corev1.NamespaceNodeLease), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: &metav1.MicroTime{Time: time.Now()}},
		})
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
