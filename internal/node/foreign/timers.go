package foreign

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"slipway/internal/condition"
)

// KubesprayTimer is there with auto_renew_certificates.
const KubesprayTimer = "k8s-certs-renew.timer"

// maxScript is larger than any script that renews certificates, and smaller than any program.
const maxScript = 64 << 10

var (
	renewal      = regexp.MustCompile(`\bcerts\s+renew\b`)
	absolutePath = regexp.MustCompile(`/[\w./-]+`)
)

// Timers lists the enabled systemd timers and the cron jobs below a root that renew certificates without slipway.
func Timers(root string) []condition.Part {
	var parts []condition.Part
	for _, link := range glob(root, "etc/systemd/system/*.wants/*.timer") {
		name := filepath.Base(link)
		service := strings.TrimSuffix(name, ".timer") + ".service"
		units := glob(root, "etc/systemd/system/"+service, "usr/lib/systemd/system/"+service, "lib/systemd/system/"+service)
		if strings.HasPrefix(name, "slipway-") || len(units) == 0 || !runsRenewal(root, units[0]) {
			continue
		}
		part := condition.Part{Kind: condition.RenewalTimer, Name: name}
		if name == KubesprayTimer {
			part.Tool = condition.Kubespray
		}
		parts = append(parts, part)
	}
	for _, job := range glob(root, "etc/crontab", "etc/cron.*/*", "var/spool/cron/root", "var/spool/cron/crontabs/root") {
		if runsRenewal(root, job) {
			parts = append(parts, condition.Part{Kind: condition.RenewalTimer, Name: "cron", Path: filepath.Join("/", strings.TrimPrefix(job, root))})
		}
	}
	return parts
}

func glob(root string, patterns ...string) (found []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(root, pattern)) // a unit's name that is no pattern matches nothing
		found = append(found, matches...)
	}
	return found
}

// runsRenewal looks in a file, and in the scripts that it names.
func runsRenewal(root, file string) bool {
	commands := commandsIn(file)
	for _, script := range absolutePath.FindAllString(commands, -1) {
		commands += commandsIn(filepath.Join(root, script))
	}
	return renewal.MatchString(commands)
}

// commandsIn leaves out comments, and the lines that run slipway, which minds a rotation.
func commandsIn(file string) string {
	info, err := os.Stat(file)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxScript {
		return ""
	}
	content, _ := os.ReadFile(file) // root can read every regular file
	var commands strings.Builder
	for line := range strings.Lines(string(content)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") && !strings.Contains(line, "slipway") {
			commands.WriteString(line)
		}
	}
	return commands.String() + "\n"
}
