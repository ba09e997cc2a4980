//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// listLeads has, for each flag that takes its values from a list, the words after which its help gives them.
func listLeads() map[string]string {
	const plugins = `Comma-delimited list of admission plugins: `
	return map[string]string{
		"enable-admission-plugins": plugins, "disable-admission-plugins": plugins, "authorization-mode": `Comma-delimited list of: `,
		"tls-min-version": `Possible values: `, "tls-cipher-suites": `(?:Preferred|Insecure) values: `, "controllers": `All controllers: `,
		"audit-log-format": `Known formats are `, "audit-log-mode": `Known modes are `, "audit-webhook-mode": `Known modes are `,
	}
}

// oldControllerNames are still taken, though no help lists them. The binary says which of these it knows.
const oldControllerNames = `attachdetach bootstrapsigner cloud-node-lifecycle clusterrole-aggregation cronjob csrapproving csrcleaner csrsigning daemonset
	deployment disruption endpoint endpointslice endpointslicemirroring ephemeral-volume garbagecollector horizontalpodautoscaling job
	legacy-service-account-token-cleaner namespace nodeipam nodelifecycle persistentvolume-binder persistentvolume-expander podgc pv-protection
	pvc-protection replicaset replicationcontroller resource-claim-controller resourcequota root-ca-cert-publisher route service serviceaccount
	serviceaccount-token statefulset storage-version-gc tokencleaner ttl ttl-after-finished cloud-node`

func valuesOf(components ...string) func([]string) ([]survey, error) {
	return func(dirs []string) ([]survey, error) {
		surveys := make([]survey, len(dirs))
		for i, dir := range dirs {
			surveys[i].cells = map[entry]string{}
			for _, component := range components {
				b, err := open(filepath.Join(dir, component))
				if err == nil {
					surveys[i].version, err = b.version()
				}
				if err == nil {
					err = listValues(b, component, surveys[i])
				}
				if err != nil {
					return nil, err
				}
			}
		}
		return surveys, nil
	}
}

var flagStart = regexp.MustCompile(`(?m)^ {2,6}(?:-., )?--`)

func listValues(b binary, component string, s survey) error {
	help, err := b.says("--help")
	for _, text := range flagStart.Split(help, -1) {
		flag, _, _ := strings.Cut(text, " ")
		lead, listed := listLeads()[flag]
		if !listed || err != nil {
			continue
		}
		var values []string
		for list := range matches(lead+`(\w[\w.-]*\w(?:, ?\w[\w.-]*\w)*)`, text) {
			values = append(values, strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })...)
		}
		if flag == "controllers" {
			values, err = knownControllers(b, values)
		}
		for _, value := range values {
			s.cells[entry{"value", flag + "=" + value, component}] = "open"
		}
	}
	return err
}

func knownControllers(b binary, listed []string) ([]string, error) {
	candidates := slices.Concat(listed, strings.Fields(oldControllerNames))
	for _, name := range listed {
		short := strings.TrimSuffix(name, "-controller")
		candidates = append(candidates, short, strings.ReplaceAll(short, "-", ""))
	}
	said, err := b.says("--secure-port=-1", "--controllers="+strings.Join(candidates, ","))
	unknown := matches(`"([\w-]+)\\?" is not in the list of known controllers`, said)
	if err == nil && len(unknown) == 0 {
		err = fmt.Errorf("%s refuses no controller: %s", b.file.Name(), said)
	}
	return slices.DeleteFunc(candidates, func(name string) bool { return unknown[name] != "" }), err
}
