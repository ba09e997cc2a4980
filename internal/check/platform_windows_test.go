package check

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/windows"

	"slipway/internal/finding"
	"slipway/internal/host"
)

func TestWindowsVersion(t *testing.T) {
	const desktop, server = 1, 3
	for version, want := range map[windows.OsVersionInfoEx]finding.Severity{
		{BuildNumber: 14393, ProductType: server}:  finding.Error,
		{BuildNumber: 17763, ProductType: server}:  "",
		{BuildNumber: 26100, ProductType: server}:  "",
		{BuildNumber: 22631, ProductType: desktop}: finding.Warning,
	} {
		if got := append(windowsVersion(&version), finding.Finding{})[0]; got.Severity != want {
			t.Errorf("build %d: got %+v", version.BuildNumber, got)
		}
	}
}

func TestContainersFeature(t *testing.T) {
	for _, missing := range []string{"", "hns", "vmcompute"} {
		got := containersFeature(func(name string) bool { return name != missing })
		if (got.Err() == nil) != (missing == "") || got != nil && !strings.Contains(got[0].Remedy, "Install-WindowsFeature Containers") {
			t.Errorf("without %q: got %+v", missing, got)
		}
	}
}

func TestPortHolderOnWindows(t *testing.T) {
	listener, err := net.Listen("tcp4", ":0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	// Wine lists the socket, but gives 0 for its owner.
	if pid, listed := listenerProcesses()[listener.Addr().(*net.TCPAddr).Port]; !listed || pid != 0 && int(pid) != os.Getpid() {
		t.Errorf("got process %d, listed %v", pid, listed)
	}
	if got, want := processNumbered(uint32(os.Getpid())), (holder{pid: os.Getpid(), name: filepath.Base(os.Args[0])}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDiskSpaceOnWindows(t *testing.T) {
	if free, total := thisMachine().spaceAt(host.Layout().Path("/not/made/yet")); free == 0 || total < free {
		t.Errorf("got %d free of %d", free, total)
	}
}
