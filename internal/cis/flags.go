package cis

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
)

// want judges a setting's value, which is empty when it is not set.
type want struct {
	holds func(value string) bool
	// mend takes the setting's name.
	mend string
}

func (w want) fault(name, value string) string {
	if w.holds(value) {
		return ""
	}
	return name + " is " + cmp.Or(value, "not set")
}

func (w want) advice(name string) string { return fmt.Sprintf(w.mend, name) }

var (
	isSet   = want{func(value string) bool { return value != "" }, "set %s"}
	isUnset = want{func(value string) bool { return value == "" }, "remove %s"}
)

func equals(wanted string) want {
	return want{func(value string) bool { return value == wanted }, "set %s to " + wanted}
}

func has(item string) want {
	return want{func(value string) bool { return slices.Contains(strings.Split(value, ","), item) }, "add " + item + " to %s"}
}

func lacks(item string) want {
	return want{func(value string) bool { return !has(item).holds(value) }, "take " + item + " out of %s"}
}

func atLeast(least int) want {
	return want{func(value string) bool { number, _ := strconv.Atoi(value); return number >= least }, fmt.Sprintf("set %%s to %d or more", least)}
}

type flagRule struct {
	number, title string
	// flags must each be as wanted.
	flags string
	want  want
	// inProfile marks what kubeadm's defaults fail.
	inProfile bool
}

func serverRules() []flagRule {
	return []flagRule{
		{"1.2.2", "the API server takes no static tokens", "token-auth-file", isUnset, false},
		{"1.2.4", "the API server proves itself to the kubelets", "kubelet-client-certificate kubelet-client-key", isSet, false},
		{"1.2.5", "the API server verifies the kubelets", config.KubeletCAFlag, isSet, true},
		{"1.2.6", "the API server does not allow everything", "authorization-mode", lacks("AlwaysAllow"), false},
		{"1.2.7", "nodes are authorized as nodes", "authorization-mode", has("Node"), false},
		{"1.2.8", "RBAC is on", "authorization-mode", has("RBAC"), false},
		{"1.2.10", "admission does not pass everything", "enable-admission-plugins", lacks("AlwaysAdmit"), false},
		{"1.2.12", "pods get service accounts", "disable-admission-plugins", lacks("ServiceAccount"), false},
		{"1.2.13", "nothing is made in a namespace that is going", "disable-admission-plugins", lacks("NamespaceLifecycle"), false},
		{"1.2.14", "a node can change only its own objects", "enable-admission-plugins", has("NodeRestriction"), false},
		{"1.2.15", "the API server serves no profiles", "profiling", equals("false"), true},
		{"1.2.16", "there is an audit log", "audit-log-path", isSet, true},
		{"1.2.17", "audit logs are kept for 30 days", "audit-log-maxage", atLeast(30), true},
		{"1.2.18", "ten old audit logs are kept", "audit-log-maxbackup", atLeast(10), true},
		{"1.2.19", "an audit log holds 100 MB", "audit-log-maxsize", atLeast(100), true},
		{"1.2.21", "a deleted service account's tokens stop working", "service-account-lookup", lacks("false"), false},
		{"1.2.22", "tokens are verified with a key of their own", "service-account-key-file", isSet, false},
		{"1.2.23", "the API server proves itself to etcd", "etcd-certfile etcd-keyfile", isSet, false},
		{"1.2.24", "the API server has a certificate", "tls-cert-file tls-private-key-file", isSet, false},
		{"1.2.25", "the API server verifies its clients", "client-ca-file", isSet, false},
		{"1.2.26", "the API server verifies etcd", "etcd-cafile", isSet, false},
		{"1.2.30", "a pod's token ends when it says", "service-account-extend-token-expiration", equals("false"), true},
	}
}

func (c *checks) components(l layout.Layout) {
	local := want{func(value string) bool { return value == "127.0.0.1" || value == "::1" }, "set %s to 127.0.0.1"}
	c.flags(l, layout.APIServer, "apiServer", serverRules()...)
	c.flags(l, layout.ControllerManager, "controllerManager",
		flagRule{"1.3.2", "the controller manager serves no profiles", "profiling", equals("false"), true},
		flagRule{"1.3.3", "each controller has its own account", "use-service-account-credentials", equals("true"), false},
		flagRule{"1.3.4", "the controller manager has the key for tokens", "service-account-private-key-file", isSet, false},
		flagRule{"1.3.5", "pods are given the cluster's CA", "root-ca-file", isSet, false},
		flagRule{"1.3.6", "kubelets may renew their serving certificates", "feature-gates", lacks("RotateKubeletServerCertificate=false"), false},
		flagRule{"1.3.7", "the controller manager listens only on its own host", "bind-address", local, false})
	c.flags(l, layout.Scheduler, "scheduler",
		flagRule{"1.4.1", "the scheduler serves no profiles", "profiling", equals("false"), true},
		flagRule{"1.4.2", "the scheduler listens only on its own host", "bind-address", local, false})
	c.flags(l, layout.Etcd, "etcd.local",
		flagRule{"2.1", "etcd has a certificate for its clients", "cert-file key-file", isSet, false},
		flagRule{"2.2", "etcd verifies its clients", "client-cert-auth", equals("true"), false},
		flagRule{"2.3", "etcd does not sign that certificate itself", "auto-tls", lacks("true"), false},
		flagRule{"2.4", "etcd has a certificate for its peers", "peer-cert-file peer-key-file", isSet, false},
		flagRule{"2.5", "etcd verifies its peers", "peer-client-cert-auth", equals("true"), false},
		flagRule{"2.6", "etcd does not sign the peers' certificate itself", "peer-auto-tls", lacks("true"), false})
}

// flags passes over a component that the node does not run.
func (c *checks) flags(l layout.Layout, component, section string, rules ...flagRule) {
	pod := node.Manifest(plan.Disk(), l, component)
	if pod == nil {
		return
	}
	for _, rule := range rules {
		var fault, remedy string
		for flag := range strings.FieldsSeq(rule.flags) {
			if found := rule.want.fault("--"+flag, valueOf(pod, flag)); found != "" {
				fault, remedy = found, "in "+section+".extraArgs, "+rule.want.advice(flag)
			}
		}
		if rule.inProfile {
			remedy = profile + "; or, " + remedy
		}
		c.add(rule.number, rule.title, fault, remedy)
	}
}

// valueOf finds the authorization modes in their config file too, and takes none as the API server does.
func valueOf(pod *corev1.Pod, flag string) string {
	file := render.FlagValue(pod, "authorization-config")
	switch {
	case flag != "authorization-mode":
		return render.FlagValue(pod, flag)
	case file == "":
		return cmp.Or(render.FlagValue(pod, flag), "AlwaysAllow")
	}
	var settings apiserverv1.AuthorizationConfiguration
	content, _ := os.ReadFile(render.HostPath(pod, render.MainContainer(pod), file)) // without it no mode is found
	_ = yaml.Unmarshal(content, &settings)
	var modes []string
	for _, authorizer := range settings.Authorizers {
		modes = append(modes, authorizer.Type)
	}
	return strings.Join(modes, ",")
}
