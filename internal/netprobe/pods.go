package netprobe

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	roleLabel  = "slipway/network-test"
	serverRole = "server"
	clientRole = "client"
	port       = 8080
	// podLifetime ends the pods of a run that was killed.
	podLifetime = 10 * time.Minute
)

// The large file takes many packets, and so does not arrive where the MTU is wrong.
const serverScript = `cd /www && echo ok >small && head -c 200000 /dev/zero >large && exec httpd -f -p 8080`

// The client takes the Service's host and then its peers'. Its report has a line for each failure, and "done".
// The retries give kube-proxy time to learn of the Service.
const clientScript = `
retry() { for try in 1 2 3 4; do timeout 3 "$@" >/dev/null 2>&1 && return; sleep 1; done; return 1; }
fetch() { retry wget -Y off -q -O /dev/null "http://$1:8080/$2"; }
service=$1; shift
{
  for peer; do
    { if ! fetch "$peer" small; then echo "pod $peer"; elif ! fetch "$peer" large; then echo "large $peer"; fi; } &
  done
  { fetch "$service" small || fetch "$service" small || echo service; } &
  { retry nslookup "kubernetes.default.$(sed -n 's/^search [^ ]* \([^ ]*\).*/\1/p' /etc/resolv.conf)" || echo dns; } &
  wait
  echo done
} | cat >/dev/termination-log
`

func service() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: serverRole},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{roleLabel: serverRole}, Ports: []corev1.ServicePort{{Port: port}}},
	}
}

func (p probe) server(node string) *corev1.Pod { return p.pod(serverRole, node, serverScript) }

func (p probe) client(node, service string, peers []string) *corev1.Pod {
	args := []string{clientScript, clientRole}
	for _, address := range append([]string{service}, peers...) {
		args = append(args, asHost(address))
	}
	return p.pod(clientRole, node, args...)
}

func asHost(address string) string {
	if strings.Contains(address, ":") {
		return "[" + address + "]"
	}
	return address
}

// pod passes the restricted Pod Security level, and goes to its node whatever that is tainted with.
func (p probe) pod(role, node string, script ...string) *corev1.Pod {
	const nobody = 65534
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: role + "-", Labels: map[string]string{roleLabel: role}},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ServiceAccountName: serverRole, AutomountServiceAccountToken: new(false),
			ActiveDeadlineSeconds: new(int64(podLifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: "www", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			Containers: []corev1.Container{{
				Name: role, Image: p.image, ImagePullPolicy: corev1.PullIfNotPresent, Command: append([]string{"sh", "-c"}, script...),
				VolumeMounts:    []corev1.VolumeMount{{Name: "www", MountPath: "/www"}},
				SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
			}},
		},
	}
}
