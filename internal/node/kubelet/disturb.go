package kubelet

import (
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/config"
	"slipway/internal/plan"
)

// A kubelet that restarts leaves containers running, but it admits their pods again and rebuilds their cgroups.
// These settings bear on neither, nor on evictions. Any other setting counts as one that may end a pod.
// Fields of the config and flags are both written in lower case, without dashes.
var harmless = strings.Fields(`
	address anonymousauth authentication authenticationtokenwebhook authorization authorizationmode clientcafile
	containerlogmaxfiles containerlogmaxsize containerlogmaxworkers containerlogmonitorinterval
	enablecontentionprofiling enabledebugflagshandler enabledebugginghandlers enableprofilinghandler enablesystemloghandler enablesystemlogquery
	eventburst eventqps eventrecordqps filecheckfrequency healthzbindaddress healthzport httpcheckfrequency
	imagecredentialproviderbindir imagecredentialproviderconfig
	imagegchighthreshold imagegchighthresholdpercent imagegclowthreshold imagegclowthresholdpercent imagemaximumgcage imageminimumgcage
	kubeapiburst kubeapiqps logging loggingformat makeiptablesutilchains maxopenfiles maxparallelimagepulls
	nodelabels nodeleasedurationseconds nodestatusmaximages nodestatusreportfrequency nodestatusupdatefrequency
	podpidslimit podmaxpids protectkerneldefaults readonlyport registerwithtaints registryburst registrypullqps registryqps
	rotatecertificates rotateservercertificates runtimerequesttimeout seccompdefault serializeimagepulls servertlsbootstrap
	shutdowngraceperiod shutdowngraceperiodbypodpriority shutdowngraceperiodcriticalpods streamingconnectionidletimeout syncfrequency
	tlscertfile tlsciphersuites tlsminversion tlsprivatekeyfile v vmodule volumestatsaggperiod`)

// defaultMaxPods is the kubelet's own.
const defaultMaxPods = 110

// KeepsPods reports whether the node's pods will run on when the kubelet restarts with what this operation has written
// to its config and flags.
func KeepsPods(v plan.View, spec *config.Spec) bool {
	if v.Wrote(spec.Layout.KubeletInstanceConfig()) { // it names the runtime
		return false
	}
	pods, err := os.ReadDir(path.Join(spec.Layout.KubeletDir(), "pods"))
	return err == nil && keepsPods(settingsIn(spec, original(v)), settingsIn(spec, v.ReadFile), len(pods))
}

// settingsIn maps the path of each setting to its value. A flag wins over the field of the same name, as it does in the kubelet.
func settingsIn(spec *config.Spec, read func(file string) ([]byte, error)) map[string]string {
	given, settings := filesOf(spec, read), map[string]string{}
	for field, value := range given.settings {
		settings[strings.ToLower(field)] = value
	}
	for name, values := range given.flags {
		settings[strings.ReplaceAll(name, "-", "")] = strings.Join(values, ",")
	}
	return settings
}

func keepsPods(before, after map[string]string, pods int) bool {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for setting := range all {
		top, _, _ := strings.Cut(setting, ".")
		switch {
		case before[setting] == after[setting] || slices.Contains(harmless, top):
		case setting == "nodeip" && changesSecondFamily(before[setting], after[setting]):
		case setting == "maxpods" && maxPods(after) >= min(pods, maxPods(before)):
		default:
			return false
		}
	}
	return true
}

// changesSecondFamily reports a node-ip that only gains or loses the address of a second IP family.
func changesSecondFamily(before, after string) bool {
	had, _, hadTwo := strings.Cut(before, ",")
	gets, _, getsTwo := strings.Cut(after, ",")
	return hadTwo != getsTwo && (had == gets || had == "")
}

func maxPods(settings map[string]string) int {
	limit, err := strconv.Atoi(settings["maxpods"])
	if err != nil {
		return defaultMaxPods
	}
	return limit
}
