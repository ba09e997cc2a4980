package host

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

const servicesKey = `SYSTEM\CurrentControlSet\Services\`

// HasService reports whether a service is registered.
func HasService(name string) bool { return serviceSetting(name, "ImagePath") != "" }

func startsAtBoot(service string) bool {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, servicesKey+service, registry.QUERY_VALUE)
	if err != nil {
		return false
	}
	defer func() { _ = key.Close() }()
	start, _, err := key.GetIntegerValue("Start")
	return err == nil && start <= windows.SERVICE_AUTO_START
}

// serviceSetting is "" when the value is not there.
func serviceSetting(subkey, name string) string {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, servicesKey+subkey, registry.QUERY_VALUE)
	if err != nil {
		return ""
	}
	defer func() { _ = key.Close() }()
	value, _, _ := key.GetStringValue(name)
	if expanded, err := registry.ExpandString(value); err == nil {
		return expanded
	}
	return value
}

// logFile looks where NSSM and kube-log-runner were told to write, and in the customary folder.
// Windows itself keeps no output of a service.
func (w *windowsService) logFile() string {
	if file := newestFile(serviceSetting(w.name+`\Parameters`, "AppStderr"), logFileFlag(serviceSetting(w.name, "ImagePath"))); file != "" {
		return file
	}
	// The pattern is well formed, which rules out Glob's only error.
	files, _ := filepath.Glob(filepath.Join(Layout().Path("/var/log"), w.name, "*.log"))
	return newestFile(files...)
}

func logFileFlag(commandLine string) string {
	args, _ := windows.DecomposeCommandLine(commandLine)
	for i, arg := range args {
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if name == "log-file" && hasValue {
			return value
		}
		if name == "log-file" && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

func (w *windowsService) Log(_ context.Context, since time.Time) ([]string, error) {
	return logFileSince(w.logFile(), since)
}

func (w *windowsService) Hints() Hints {
	hints := Hints{
		Restart: "Restart-Service " + w.name,
		Enable:  "Set-Service " + w.name + " -StartupType Automatic",
		Log:     "Get-WinEvent -ProviderName 'Service Control Manager' -MaxEvents 20",
	}
	if file := w.logFile(); file != "" {
		hints.Log = "Get-Content -Tail 50 '" + strings.ReplaceAll(file, "'", "''") + "'"
	}
	return hints
}
