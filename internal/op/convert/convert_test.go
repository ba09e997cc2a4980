package convert

import (
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"slipway/internal/config"
)

func TestTheUnitKeepsWhatTheUsualOneLacks(t *testing.T) {
	const plain = "[Unit]\nDescription=Kubelet\nAfter=containerd.service\n[Service]\nEnvironmentFile=-/etc/kubernetes/kubelet.env\n" +
		"ExecStart=/opt/bin/kubelet \\\n\t$KUBE_LOG_LEVEL \\\n\t$KUBELET_ARGS\nRestart=always\n"
	const flags = "KUBE_LOG_LEVEL=\"--v=2\"\nKUBELET_ARGS=\"--a=b \\\n--c=d\"\nPATH=/usr/local/bin:/bin\n"
	program, dropIn, err := splitUnit([]byte(plain), []byte(flags))
	if err != nil || program != "/opt/bin/kubelet" || dropIn != nil {
		t.Errorf("got %q, %q and %v", program, dropIn, err)
	}

	_, dropIn, err = splitUnit([]byte(plain+"IPAddressDeny=any\n"), []byte(flags+"HTTPS_PROXY=\"http://a:50% off@proxy\"\n"))
	if want := "[Service]\nIPAddressDeny=any\nEnvironment=\"HTTPS_PROXY=http://a:50%% off@proxy\"\n"; err != nil || string(dropIn) != want {
		t.Errorf("got %q and %v", dropIn, err)
	}
	if _, _, err := splitUnit(nil, nil); err == nil {
		t.Error("a missing unit passes")
	}
}

func TestOnlyMeaningCountsAsADifference(t *testing.T) {
	running := Kubelet{
		Config: []byte("shutdownGracePeriod: 60s\nfailSwapOn: True\nreadOnlyPort: 0\nmaxPods: 110\ncontainerRuntimeEndpoint : unix:///a\n"),
		Flags:  []config.Arg{{Name: "v", Value: "2"}},
	}
	next := Kubelet{Config: []byte("shutdownGracePeriod: 1m\nfailSwapOn: true\nmaxPods: 200\nstaticPodURLHeader: {Authorization: [hunter2]}\n")}
	want := []string{"change --v from 2 to unset", "change maxPods from 110 to 200", "change staticPodURLHeader.Authorization"}
	if got := running.differences(next); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAClientOfTheProxyIsNamed(t *testing.T) {
	if runtime.GOOS != "linux" {
		return // only Linux has a proxy
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	if clients, err := clientsOf("/proc", port); err != nil || len(clients) > 0 {
		t.Errorf("with no client: %q, %v", clients, err)
	}
	if open, err := socketsAt("/proc", localAddress, listening, port); err != nil || len(open) != 1 {
		t.Errorf("the listener is %q, %v", open, err)
	}
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	own, _ := os.ReadFile("/proc/self/comm")
	if clients, err := clientsOf("/proc", port); err != nil || !slices.Equal(clients, []string{strings.TrimSpace(string(own))}) {
		t.Errorf("with one client: %q, %v", clients, err)
	}
}
