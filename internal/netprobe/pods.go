package netprobe

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/kube"
)

const (
	serverRole = "server"
	clientRole = "client"
	port       = 8080
	// podLifetime ends the pods of a run that was killed. It outlasts all of a run's waits.
	podLifetime = 30 * time.Minute
	// noService stands for the Service's address, and tells the client to try neither a Service nor DNS.
	noService = "none"
)

// The large file takes many packets, and so does not arrive where the MTU is wrong.
const serverScript = `cd /www && echo ` + Greeting + ` | tee small && head -c 200000 /dev/zero >large && exec httpd -f -p 8080`

// The client takes the seconds for which it tries, the Service's hosts with commas between them, and then its peers'. Its report has a line for each failure, and "done".
// The retries give the pod network time to learn of a new node, and kube-proxy of the Service.
const clientScript = `
seconds=$1 service=$2; shift 2
retry() {
  end=$(($(date +%s) + seconds))
  until timeout $((seconds / 5)) "$@" >/dev/null 2>&1; do
    [ "$(date +%s)" -lt "$end" ] || return 1
    sleep 1
  done
}
fetch() { retry wget -Y off -q -O /dev/null "http://$1:8080/$2"; }
{
  for peer; do
    { if ! fetch "$peer" small; then echo "pod $peer"; elif ! fetch "$peer" large; then echo "large $peer"; fi; } &
  done
  if [ "$service" != ` + noService + ` ]; then
    set -f
    for address in $(echo "$service" | tr , ' '); do
      { fetch "$address" small || echo "service $address"; } &
    done
    { retry nslookup "kubernetes.default.$(sed -n 's/^search [^ ]* \([^ ]*\).*/\1/p' /etc/resolv.conf)" || echo dns; } &
  fi
  wait
  echo done
} | cat >/dev/termination-log
`

func service() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: serverRole},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{kube.LabelTestPod: serverRole},
			Ports:    []corev1.ServicePort{{Port: port}},
			// It gets an address of each family that the cluster has.
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
		},
	}
}

// serviceAt is another Service of the same servers.
func serviceAt(number int, address netip.Addr) *corev1.Service {
	fixed := service()
	fixed.Name = "range-" + strconv.Itoa(number)
	fixed.Spec.ClusterIP, fixed.Spec.IPFamilyPolicy = address.String(), nil
	return fixed
}

func (p probe) server(number int, node string) *corev1.Pod {
	return p.pod(serverRole, number, node, serverScript)
}

func (p probe) client(number int, node string, tries time.Duration, services, peers []string) *corev1.Pod {
	args := []string{clientScript, clientRole, strconv.Itoa(int(tries.Seconds())), cmp.Or(strings.Join(asHosts(services), ","), noService)}
	return p.pod(clientRole, number, node, append(args, asHosts(peers)...)...)
}

func asHosts(addresses []string) (hosts []string) {
	for _, address := range addresses {
		hosts = append(hosts, asHost(address))
	}
	return hosts
}

func asHost(address string) string {
	if strings.Contains(address, ":") {
		return "[" + address + "]"
	}
	return address
}

// pod passes the restricted Pod Security level, and goes to its node whatever that is tainted with.
func (p probe) pod(role string, number int, node string, script ...string) *corev1.Pod {
	const nobody = 65534
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: p.namespace, Name: role + "-" + strconv.Itoa(number), Labels: map[string]string{kube.LabelTestPod: role},
		},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ServiceAccountName: serverRole, AutomountServiceAccountToken: new(false),
			ActiveDeadlineSeconds: new(int64(podLifetime.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: "www", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			Containers: []corev1.Container{{
				Name: role, Image: p.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: append([]string{"sh", "-c"}, script...),
				VolumeMounts:    []corev1.VolumeMount{{Name: "www", MountPath: "/www"}},
				SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
			}},
		},
	}
}
