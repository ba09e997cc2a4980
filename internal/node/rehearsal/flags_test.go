package rehearsal

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/layout"
)

func podWith(env []corev1.EnvVar, command ...string) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Command: command, Env: env}}}}
}

func TestTheCopyOfEtcdNamesNoPeer(t *testing.T) {
	command, env := commandOf(layout.Etcd, podWith(
		[]corev1.EnvVar{{Name: "ETCD_DATA_DIR", Value: "/var/lib/etcd"}, {Name: "QUOTA", Value: "9"}},
		"etcd", "--initial-cluster", "a=https://192.0.2.1:2380", "--client-cert-auth", "--quota-backend-bytes=$(QUOTA)", "--listen-peer-urls=https://192.0.2.2:2380"))
	line := strings.Join(command, " ")
	if strings.Contains(line, "192.0.2") || strings.Contains(line, "cert") || !strings.HasPrefix(line, "etcd --quota-backend-bytes=9 ") || !slices.Equal(env, []string{"QUOTA=9"}) {
		t.Errorf("got %s with %v", line, env)
	}
}

func TestTheCopyKeepsTheOperatorsPlugins(t *testing.T) {
	command, _ := commandOf(layout.APIServer, podWith(nil, "kube-apiserver",
		"--enable-admission-plugins=Nonesuch,MutatingAdmissionWebhook", "--enable-admission-plugins=NodeRestriction", "--etcd-servers=https://192.0.2.1:2379"))
	for _, want := range []string{"--enable-admission-plugins=Nonesuch,NodeRestriction", "--etcd-servers=" + clientURL} {
		if !slices.Contains(command, want) {
			t.Errorf("%v lacks %s", command, want)
		}
	}
}
