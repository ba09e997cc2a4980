package diagnose

import (
	"strings"
	"testing"
)

// The logs are as the 1.34 components and etcd 3.6 print them, cut down.
func TestTellingLine(t *testing.T) {
	for _, c := range []struct{ name, log, want string }{
		{"after the usage text", "Usage:\n  kube-scheduler [flags]\n\nMisc flags:\n      --config string  invalid value here\n\nError: unknown flag: --nope", "unknown flag: --nope"},
		{"before the usage text", "flag provided but not defined: -nope\nUsage:\n\n  etcd [flags]\n    Start an etcd server.", "flag provided but not defined: -nope"},
		{"klog", `I1225 07:17:26.022806 1 serving.go:386] Generated self-signed cert in-memory
E1225 07:17:26.022806   11657 run.go:72] "command failed" err="\"nonesuch\" is not in the list of known controllers"`, `"nonesuch" is not in the list of known controllers`},
		{"klog's block", "E1225 07:17:26.022806 1 run.go:72] \"command failed\" err=<\n\tfailed to load config:\n\tline 3: bad\n >", "failed to load config: line 3: bad"},
		{"klog as JSON", `{"ts":1.7e12,"caller":"cli/run.go:72","msg":"command failed","err":"unrecognized feature gate: Foo"}`, "unrecognized feature gate: Foo"},
		{"zap", `{"level":"warn","msg":"Running http and grpc server on single port."}
{"level":"warn","msg":"failed to verify flags","error":"unknown auto-compaction-mode \"x\""}`, `failed to verify flags: unknown auto-compaction-mode "x"`},
		{"panic", "panic: unrecognized level: \"loud\"\n\ngoroutine 1 [running]:\nmain.main()\n\tmain.go:31 +0x28", `panic: unrecognized level: "loud"`},
		{"fatal before a stack", "F1225 07:17:26.022806 1 instance.go:232] Error creating leases: context deadline exceeded\ngoroutine 1 [running]:", "Error creating leases: context deadline exceeded"},
		{"systemd's lines", "Started kubelet.service - kubelet.\nsomething odd\nkubelet.service: Failed with result 'exit-code'.", "something odd"},
		{"a dump of the config", `E1225 07:17:26.022806 1 run.go:72] "command failed" err="invalid configuration: maxPods, path: &TypeMeta{Kind:,APIVersion:,}"`, "invalid configuration: maxPods"},
		{"nothing wrong", "I1225 07:17:26.022806 1 server.go:150] Version: v1.34.3", ""},
	} {
		if got := tellingLine(strings.Split(c.log, "\n")); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
