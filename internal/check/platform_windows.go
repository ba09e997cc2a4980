package check

import (
	"encoding/binary"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"

	"slipway/internal/finding"
	"slipway/internal/host"
)

func platformChecks(*machine, *subject) []probe {
	return []probe{settled(windowsVersion(windows.RtlGetVersion()), containersFeature(host.HasService))}
}

func windowsVersion(version *windows.OsVersionInfoEx) finding.List {
	const name, server2019, workstation = "SystemVerification", 17763, 1
	switch {
	case version.BuildNumber < server2019:
		return finding.List{finding.Errorf(name, "this is Windows build %d, and the kubelet needs build %d (Windows Server 2019) or later", version.BuildNumber, server2019).
			Next("use Windows Server 2022 or later")}
	case version.ProductType == workstation:
		return finding.List{finding.Warnf(name, "this is a desktop edition of Windows (build %d), and Kubernetes supports only Windows Server", version.BuildNumber).
			Next("use Windows Server for anything but a trial")}
	}
	return nil
}

// containersFeature looks for the services that containerd calls, which exist once the feature is installed
// and the host has restarted. Asking for the feature itself takes PowerShell and many seconds.
func containersFeature(hasService func(name string) bool) finding.List {
	for _, needed := range []string{"vmcompute", "hns"} {
		if !hasService(needed) {
			return finding.List{finding.Errorf("WindowsContainers", "the Containers feature is not installed: there is no %s service", needed).
				Next("run 'Install-WindowsFeature Containers', then 'Restart-Computer'")}
		}
	}
	return nil
}

func diskSpace(path string) (free, total uint64, err error) {
	name, err := windows.UTF16PtrFromString(filepath.FromSlash(path + "/"))
	if err != nil {
		return 0, 0, err
	}
	err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	return free, total, err
}

func portHolder(_ *machine, port int) holder {
	if pid := listenerProcesses()[port]; pid != 0 {
		return processNumbered(pid)
	}
	return holder{}
}

// listenerProcesses maps ports to process IDs, from MIB_TCPTABLE_OWNER_PID and its IPv6 twin: a count, then rows.
func listenerProcesses() map[int]uint32 {
	processes := map[int]uint32{}
	for _, shape := range []struct {
		family                 uintptr
		rowSize, portAt, pidAt int
	}{{windows.AF_INET6, 56, 20, 52}, {windows.AF_INET, 24, 8, 20}} {
		table := listeningSockets(shape.family)
		for i := range int(binary.LittleEndian.Uint32(table)) {
			row := table[4+i*shape.rowSize:]
			processes[int(binary.BigEndian.Uint16(row[shape.portAt:]))] = binary.LittleEndian.Uint32(row[shape.pidAt:])
		}
	}
	return processes
}

// listeningSockets gives a table with no rows when the call fails.
func listeningSockets(family uintptr) []byte {
	const ownersOfListeners = 3 // TCP_TABLE_OWNER_PID_LISTENER
	table := make([]byte, 1<<20)
	size := uint32(len(table))
	call := windows.NewLazySystemDLL("iphlpapi.dll").NewProc("GetExtendedTcpTable")
	if failed, _, _ := call.Call(uintptr(unsafe.Pointer(&table[0])), uintptr(unsafe.Pointer(&size)), 0, family, ownersOfListeners, 0); failed != 0 {
		clear(table)
	}
	return table
}

func processNumbered(pid uint32) holder {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return holder{}
	}
	defer func() { _ = windows.CloseHandle(snapshot) }()
	var entry windows.ProcessEntry32
	entry.Size = uint32(unsafe.Sizeof(entry))
	for err := windows.Process32First(snapshot, &entry); err == nil; err = windows.Process32Next(snapshot, &entry) {
		if entry.ProcessID == pid {
			return holder{pid: int(pid), name: windows.UTF16ToString(entry.ExeFile[:])}
		}
	}
	return holder{}
}
