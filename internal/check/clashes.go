package check

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/patch"
)

// ClashCheck names settings that are each right alone, and that a component refuses together.
const ClashCheck = "ConfigClash"

// clashes are errors where the component exits, and warnings where it runs badly.
func (p inspectedPod) clashes(spec *config.Spec) (found finding.List) {
	args := p.args()
	placeOf := func(name string) (place string) {
		for _, flag := range p.flags {
			if flag.Name == name {
				place = flag.place
			}
		}
		return place
	}
	value := func(name string) string { text, _ := config.ArgValue(args, name); return text }
	has := func(name string) bool { return value(name) != "" }
	warn := func(applies bool, flag, summary, remedy string) {
		if applies {
			found = append(found, finding.Warnf(ClashCheck, "%s", summary).At(placeOf(flag)).Next("%s", remedy))
		}
	}
	exits := func(applies bool, flag, when, remedy string) {
		if applies {
			found = append(found, finding.Errorf(ClashCheck, "kube-apiserver exits when %s", when).At(placeOf(flag)).Next("%s", remedy))
		}
	}
	if p.component == layout.ControllerManager {
		for _, off := range BootstrapSigner(args) {
			found = append(found, off.At(placeOf("controllers")))
		}
	}
	if p.component != layout.APIServer || p.foreign {
		return found
	}
	for _, arg := range args {
		exits(strings.HasPrefix(arg.Name, "oidc-") && has("authentication-config") && len(found) == 0, arg.Name,
			"--authentication-config comes with --"+arg.Name, "move the oidc flags into that file's jwt list")
	}
	for _, flag := range []string{"oidc-issuer-url", "oidc-client-id"} {
		exits(has(flag) && has("oidc-issuer-url") != has("oidc-client-id"), flag, "it has only one of --oidc-issuer-url and --oidc-client-id", "give both")
	}
	for _, flag := range []string{"authorization-mode", "authorization-webhook-config-file"} {
		exits(has("authorization-config") && has(flag), flag, "--authorization-config comes with --"+flag, "list every authorizer in that file, and remove the flag")
	}
	for mode, flag := range map[string]string{"Webhook": "authorization-webhook-config-file", "ABAC": "authorization-policy-file"} {
		chosen := slices.Contains(listIn(args, "authorization-mode"), mode)
		exits(chosen && !has(flag), "authorization-mode", "--authorization-mode has "+mode+" without --"+flag, "add that flag")
		exits(!chosen && has(flag) && !has("authorization-config"), flag, "it has --"+flag+" without "+mode+" in --authorization-mode", "set authorization-mode to Node,RBAC,"+mode)
	}
	for _, plugin := range listIn(args, "disable-admission-plugins") {
		exits(slices.Contains(listIn(args, "enable-admission-plugins"), plugin), "disable-admission-plugins",
			plugin+" is both enabled and disabled", "set enable-admission-plugins to a list without it; by default that has NodeRestriction")
	}
	probe := p.container.LivenessProbe
	anonymous, err := strconv.ParseBool(value("anonymous-auth"))
	warn(err == nil && !anonymous && probe != nil && probe.HTTPGet != nil && len(probe.HTTPGet.HTTPHeaders) == 0, "anonymous-auth",
		"with --anonymous-auth=false the API server refuses the kubelet's probes, and is restarted again and again",
		"allow anonymous requests to /livez, /readyz and cluster-info only, in an --authentication-config; or patch the probes")
	warn(value("advertise-address") != spec.Endpoint.AdvertiseAddress && spec.Endpoint.AdvertiseAddress != "" && placeOf("advertise-address") != "", "advertise-address",
		"the API server advertises "+value("advertise-address")+", but its certificate, its probes and etcd go by "+spec.Endpoint.AdvertiseAddress,
		"remove the flag, and set localAPIEndpoint.advertiseAddress")
	slices.SortStableFunc(found, func(a, b finding.Finding) int { return strings.Compare(a.Summary, b.Summary) })
	return found
}

// listIn joins the items of every use of a flag, as the components do.
func listIn(args []config.Arg, name string) (items []string) {
	for _, arg := range args {
		if arg.Name == name && arg.Value != "" {
			items = append(items, strings.Split(arg.Value, ",")...)
		}
	}
	return items
}

// BootstrapSigner warns of a controller manager whose flags turn off the signing of tokens, which * does not cover.
func BootstrapSigner(args []config.Arg) finding.List {
	chosen := listIn(args, "controllers")
	if chosen == nil || slices.Contains(chosen, "bootstrapsigner") || slices.Contains(chosen, "bootstrap-signer-controller") {
		return nil
	}
	return finding.List{finding.Warnf("BootstrapSigner", "the controller manager's --controllers leaves out bootstrapsigner, so nodes can join only with tokens that slipway makes").
		Next("add bootstrapsigner and tokencleaner to that list; * does not include them")}
}

func kubeletClashes(k *kubeletSettings) (found finding.List) {
	has := func(flag, field string) bool { _, set := k.lookup(flag, field); return set }
	reservesCPU := func(flag, field string) bool {
		list, _ := config.ArgValue(k.args, flag)
		return strings.Contains(list, "cpu=") || k.document.String(field, "cpu") != ""
	}
	exits := func(applies bool, flag, field, summary, remedy string) {
		if applies {
			found = append(found, finding.Errorf(ClashCheck, "the kubelet exits when %s", summary).
				At(cmp.Or(patchPlace(k.spec, patch.KubeletConfiguration, field), k.place(flag, field))).Next("%s", remedy))
		}
	}
	listed := k.text("reserved-cpus", "reservedSystemCPUs") != ""
	exits(k.text("cpu-manager-policy", "cpuManagerPolicy") == "static" && !listed && !reservesCPU("kube-reserved", "kubeReserved") && !reservesCPU("system-reserved", "systemReserved"),
		"cpu-manager-policy", "cpuManagerPolicy", "cpuManagerPolicy is static and no CPU is reserved", "set reservedSystemCPUs, or cpu in kubeReserved or systemReserved")
	exits(k.text("memory-manager-policy", "memoryManagerPolicy") == "Static" && !has("reserved-memory", "reservedMemory"),
		"memory-manager-policy", "memoryManagerPolicy", "memoryManagerPolicy is Static and no memory is reserved", "set reservedMemory")
	for _, part := range []string{"system", "kube"} {
		cgroup := k.text(part+"-reserved-cgroup", part+"ReservedCgroup")
		enforced := slices.Contains(append(k.document.Strings("enforceNodeAllocatable"), listIn(k.args, "enforce-node-allocatable")...), part+"-reserved")
		exits(enforced && cgroup == "", "enforce-node-allocatable", "enforceNodeAllocatable", "it is to enforce "+part+"-reserved without "+part+"ReservedCgroup", "name that cgroup")
		exits(listed && cgroup != "", "reserved-cpus", "reservedSystemCPUs", "reservedSystemCPUs comes with "+part+"ReservedCgroup", "remove one of the two")
	}
	parallel, _ := k.document.Int("maxParallelImagePulls")
	exits(parallel > 1 && k.text("serialize-image-pulls", "serializeImagePulls") == "true", "", "maxParallelImagePulls",
		"maxParallelImagePulls is above 1 and serializeImagePulls is true", "set serializeImagePulls: false")
	return found
}
