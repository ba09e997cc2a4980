package cis

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/userfile"
)

// runningKubelet is what a kubelet's process was started with.
type runningKubelet struct {
	flags []config.Arg
	// files are its config and its drop-ins, the weakest first.
	files     []string
	documents []config.Document
}

func readKubelet(args []string) (k runningKubelet, err error) {
	k.flags = kubeletsetup.ParseFlags(args)
	if file := kubeletsetup.ConfigFile(k.flags); file != "" {
		k.files = []string{file}
	}
	dropIns, err := kubeletsetup.DropIns(kubeletsetup.Through(userfile.Read), k.flags)
	if err != nil {
		return k, err
	}
	k.files = append(k.files, dropIns...)
	for _, file := range k.files {
		content, err := userfile.Read(file)
		if err != nil {
			return k, err
		}
		k.documents = append(k.documents, config.ParseDocument(content))
	}
	return k, nil
}

// kubeletSetting has a default of its own for a kubelet without --config, which is the older and more open one.
type kubeletSetting struct{ flag, field, byDefault, withoutConfig string }

// value also gives the setting's name, and where to change it.
func (k runningKubelet) value(s kubeletSetting) (value, name, place string) {
	if value, set := config.ArgValue(k.flags, s.flag); set {
		if on, err := strconv.ParseBool(value); err == nil {
			value = strconv.FormatBool(on)
		}
		return value, "--" + s.flag, "the kubelet's flags (kubeletExtraArgs, its service or /etc/default/kubelet)"
	}
	value, place = s.byDefault, "the KubeletConfiguration"
	file, _ := config.ArgValue(k.flags, "config")
	if file == "" {
		value = s.withoutConfig
	}
	for i, document := range k.documents {
		if inFile, has := document.Get(strings.Split(s.field, ".")...); has {
			value = fmt.Sprint(inFile)
			if i > 0 || file == "" {
				place = k.files[i]
			}
		}
	}
	return value, s.field, place
}

// askAnonymously gives the status with which the kubelet answers a stranger, or 0 if it does not answer.
func (k runningKubelet) askAnonymously(ctx context.Context) int {
	address, _, _ := k.value(kubeletSetting{flag: "address", field: "address"})
	port, _, _ := k.value(kubeletSetting{flag: "port", field: "port"})
	if ip := net.ParseIP(address); ip == nil || ip.IsUnspecified() {
		address = "127.0.0.1"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+net.JoinHostPort(address, cmp.Or(port, "10250"))+"/pods", nil)
	if err != nil {
		return 0
	}
	// The request holds no secret, and most kubelets sign their own certificate.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: 5 * time.Second}).Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// kubeletSettings judges a kubelet. unknown says why nothing can be told of it, and fails every check.
func (c *checks) kubeletSettings(ctx context.Context, k runningKubelet, unknown error) {
	// The files may have changed since the kubelet read them, so its answer counts too.
	var answer int
	if unknown == nil {
		answer = k.askAnonymously(ctx)
	}
	for _, rule := range []struct {
		number, title string
		setting       kubeletSetting
		want          want
		disproved     bool
	}{
		{"4.2.1", "the kubelet refuses anonymous requests", kubeletSetting{"anonymous-auth", "authentication.anonymous.enabled", "false", "true"},
			equals("false"), answer == http.StatusOK || answer == http.StatusForbidden},
		{"4.2.2", "the kubelet asks who may do what", kubeletSetting{"authorization-mode", "authorization.mode", "Webhook", "AlwaysAllow"},
			equals("Webhook"), answer == http.StatusOK},
		{"4.2.3", "the kubelet verifies its clients", kubeletSetting{flag: "client-ca-file", field: "authentication.x509.clientCAFile"},
			isSet, false},
		{"4.2.6", "the kubelet keeps its iptables chains", kubeletSetting{flag: "make-iptables-util-chains", field: "makeIPTablesUtilChains"},
			lacks("false"), false},
		{"4.2.10", "the kubelet renews its client certificate", kubeletSetting{"rotate-certificates", "rotateCertificates", "false", "false"},
			equals("true"), false},
	} {
		value, name, place := k.value(rule.setting)
		fault, remedy := rule.want.fault(name, value), "in "+place+", "+rule.want.advice(name)
		switch {
		case unknown != nil:
			fault, remedy = "it cannot be told: "+unknown.Error(), "see that the kubelet runs, and run this again"
		case fault == "" && rule.disproved:
			fault = fmt.Sprintf("it answers an anonymous request with %d, though its files say otherwise", answer)
			remedy = "restart the kubelet"
		}
		c.add(rule.number, rule.title, fault, remedy)
	}
}
