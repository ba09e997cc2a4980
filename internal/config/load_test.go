package config

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/usertext"
)

const (
	initHead    = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
	clusterHead = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
	joinHead    = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n"
	kubeletHead = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	oldCluster  = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\n"
)

func mustLoad(t *testing.T, text string) *File {
	t.Helper()
	f, findings := Load("c.yaml", []byte(text))
	if err := findings.Err(); err != nil {
		t.Fatal(err)
	}
	return f
}

// everything runs all that a file goes through.
func everything(data []byte) (*File, finding.List) {
	f, all := Load("c.yaml", data)
	facts := Facts{Offline: true}
	_, findings := f.InitSpec(facts)
	all = append(all, findings...)
	if f.Join != nil {
		_, findings = f.JoinConfig(facts)
		all = append(all, findings...)
	}
	_, ofReset := f.ResetConfig(facts)
	_, ofUpgrade := f.UpgradeConfig()
	return f, append(append(all, ofReset...), ofUpgrade...)
}

func asUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	first, second := clusterHead+"clusterName: lab\n", kubeletHead+"failSwapOn: false\nmaxPods: 200\n"
	clean := first + "---\n" + second
	want := mustLoad(t, clean)
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"joined with BOMs": "\ufeff" + first + "\ufeff---\n\ufeff" + second,
		"Ctrl-Z":           clean + "\x1a",
		"UTF-16LE":         asUTF16(binary.LittleEndian, "\ufeff"+clean),
		"UTF-16BE":         asUTF16(binary.BigEndian, "\ufeff"+clean),
		"empty documents":  "# a\n---\n---\n" + first + "--- # b\n\n---\nnull\n---\n" + second + "---\n# c",
		"directives":       "%YAML 1.1\n---\n" + first + "...\n---\n" + second + "...\n",
		"YAML 1.1":         first + "---\n" + kubeletHead + "failSwapOn: no\nmaxPods: 200.0\n",
		"merge and nulls":  clusterHead + "<<: {clusterName: other}\nclusterName: lab\netcd:\n---\n" + second + "clusterDNS: ~\n",
		"JSON":             "{\n\t\"apiVersion\": \"kubeadm.k8s.io/v1beta4\",\n\t\"kind\": \"ClusterConfiguration\",\n\t\"clusterName\": \"lab\"\n}\n---\n" + second,
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustLoad(t, text), cmpopts.IgnoreUnexported(File{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAMistakeInTheTextIsReportedOnceAtItsLine(t *testing.T) {
	for _, c := range []struct {
		text    string
		line    int
		mention string
	}{
		{clusterHead + "networking:\n\tpodSubnet: a\n", 4, "tabs"},
		{clusterHead + "networking:\n  podSubnet: a\n  dnsDomain: b\n serviceSubnet: c\nclusterName: d\n", 6, "indentation"},
		{initHead + "---\n" + clusterHead + "clusterName: \"a\nproxy: {}\n", 6, "quotes"},
		{clusterHead + "apiServer:\n  certSANs:\n  - *.example.com\n", 5, "in quotes"},
		{clusterHead + "clusterName: {{ name }}\n", 3, "template"},
		{"```yaml\n" + clusterHead + "```\n", 1, "Markdown"},
		{clusterHead + "clusterName:\u00a0a\nproxy: {}\n", 3, "non-breaking"},
		{clusterHead + "# caf\xe9\n", 3, "UTF-8"},
		{initHead + clusterHead, 3, "three dashes"},
		{clusterHead + "---\n" + clusterHead, 5, "second ClusterConfiguration"},
		{"apiversion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n", 1, `did you mean "apiVersion"`},
		{strings.Replace(clusterHead, "v1beta4", "v1beta2", 1), 1, "older kubeadm"},
		{strings.Replace(clusterHead, "Cluster", "Clustr", 1), 2, `did you mean "ClusterConfiguration"`},
		{"apiVersion: audit.k8s.io/v1\nkind: Policy\n---\n" + clusterHead, 2, "is ignored"},
		{"- a\n", 1, "is a list"},
		{oldCluster + "encryptionAlgorithm: RSA-4096\n", 3, "needs apiVersion"},
		{oldCluster + "scheduler:\n  extraArgs:\n  - {name: v, value: \"2\"}\n", 4, "in v1beta3"},
		{oldCluster + "scheduler:\n  extraArgs:\n    v: \"2\"\n    --profiling: \"false\"\n", 6, "dashes"},
		// The unread document may well hold the IPv6 range that this address needs.
		{initHead + "localAPIEndpoint: {advertiseAddress: \"2001:db8::1\"}\n---\n" + clusterHead + "a: b: c\n", 7, "not valid YAML"},
	} {
		_, findings := everything([]byte(c.text))
		if strings.HasPrefix(c.text, oldCluster) { // the default release warns of v1beta3 itself, last
			if last := findings[len(findings)-1]; last.Name != DeprecatedAPI {
				t.Errorf("%q: want a warning of v1beta3, got %#v", c.text, last)
			}
			findings = findings[:len(findings)-1]
		}
		if len(findings) != 1 || !strings.HasPrefix(findings[0].SetBy+" ", fmt.Sprintf("c.yaml:%d ", c.line)) ||
			!strings.Contains(findings[0].Summary+findings[0].Remedy, c.mention) {
			t.Errorf("%q: want %q at line %d, got %#v", c.text, c.mention, c.line, findings)
		}
	}
}

func TestSecretsStayOutOfFindings(t *testing.T) {
	const secret = "s3cr3tvalue0abcd"
	key := strings.Repeat("0a1b2c3d", 8)
	for _, text := range []string{
		initHead + "bootstrapTokens: [{token: ABCDEF." + secret + "}]",
		initHead + "bootstrapTokens: [" + secret + "]",
		initHead + "bootstrapTokens: " + secret,
		initHead + "bootstrapTokens:\n- token:abcdef." + secret,
		initHead + "bootstrapTokens: [{abcdef." + secret + ": 1}]",
		initHead + "bootstrapTokens: [{ttl: abcdef." + secret + "}]",
		initHead + "certificateKey: " + key[1:],
		initHead + "certificateKey: *" + key,
		initHead + "certificateKey: \"" + key,
		initHead + key + ": 1",
		joinHead + "discovery: {bootstrapToken: " + secret + "}",
		joinHead + "discovery: {bootstrapToken: {caCertHashes: [" + key + "], apiServerEndpoint: abcdef." + secret + "}}",
		joinHead + "discovery: {file: {kubeConfigPath: 'http://me:" + secret + "@a/b?key=" + secret + "'}}",
		joinHead + "controlPlane: " + key,
		clusterHead + "apiServer: {extraArgs: [{name: --password=" + secret + "}, " + secret + "]}",
		clusterHead + "apiServer: {extraEnvs: [{name: PASSWORD=" + secret + "}, PASSWORD=" + secret + "]}",
		kubeletHead + "staticPodURLHeader: {Authorization: " + secret + "}",
	} {
		_, findings := everything([]byte(text))
		if said := fmt.Sprintf("%#v", findings); findings.Err() == nil || strings.Contains(said, secret[2:12]) || strings.Contains(said, key[:16]) {
			t.Errorf("%q: %s", text, said)
		}
	}
}

func pastLimits() map[string][2]string {
	bomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	return map[string][2]string{
		"size":         {clusterHead + strings.Repeat("#", usertext.MaxSize), "larger than 4 MiB"},
		"nesting":      {clusterHead + "a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nested"},
		"deep nesting": {clusterHead + "a: " + strings.Repeat("[", 50_000), "nested"},
		"cycle":        {clusterHead + "a: &a [*a]", "nested"},
		"aliases":      {clusterHead + bomb, "aliases"},
		"long aliases": {clusterHead + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [*a, *a, *a, *a, *a]", "aliases"},
		"values":       {clusterHead + "a: [" + strings.Repeat("x,", 2_000_000) + "]", "values"},
		"documents":    {strings.Repeat("---\na\n", 1000), "documents"},
	}
}

func TestLimits(t *testing.T) {
	for name, c := range pastLimits() {
		if _, findings := Load("c.yaml", []byte(c[0])); len(findings) != 1 || !strings.Contains(findings.Err().Error(), c[1]) {
			t.Errorf("%s: %.300v", name, findings)
		}
	}
	mustLoad(t, clusterHead+strings.Repeat("# a, b\n", (usertext.MaxSize-len(clusterHead))/7))
	var keys strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&keys, "k%d: 1\n", i)
	}
	if _, findings := Load("c.yaml", []byte(clusterHead+keys.String())); len(findings) != maxFindings+1 {
		t.Errorf("%d findings", len(findings))
	}
}

func BenchmarkRefusal(b *testing.B) {
	for name, c := range pastLimits() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _ = Load("c.yaml", []byte(c[0]))
			}
		})
	}
}

func TestPlace(t *testing.T) {
	f := mustLoad(t, initHead+"---\n"+clusterHead+"featureGates:\n  PublicKeysECDSA: true\nscheduler:\n  extraArgs:\n  - {name: v, value: \"1\"}\n  - {name: v, value: \"2\"}\n")
	for path, want := range map[string]string{
		"":                              "c.yaml:5  ClusterConfiguration",
		"featureGates[PublicKeysECDSA]": "c.yaml:7  featureGates[PublicKeysECDSA]",
		"scheduler.extraArgs[0]":        "c.yaml:10  scheduler.extraArgs[0]",
		"scheduler.extraArgs[v]":        "c.yaml:11  scheduler.extraArgs[v]",
		"clusterName":                   "",
	} {
		if got := f.Place(ClusterKind, path); got != want {
			t.Errorf("%q: got %q, want %q", path, got, want)
		}
	}
	if got := (*File)(nil).Place(ClusterKind, ""); got != "" {
		t.Errorf("a nil File gives %q", got)
	}
}

// FuzzLoad checks that no file panics, that every finding has a remedy, and that a good file migrates to a good one.
func FuzzLoad(f *testing.F) {
	paths, err := filepath.Glob("testdata/configs/*.yaml")
	if err != nil || len(paths) == 0 {
		f.Fatal("no seeds", err)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Add([]byte(kubeletHead + "a: &a {<<: [{b: .inf}], ? [c] : !!binary YQ==}\nlogging: {options: {json: {infoBufferSize: 1e999999999}}}\nevictionHard: *a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, findings := everything(data)
		for _, found := range findings {
			if found.Summary == "" || found.Remedy == "" {
				t.Errorf("%#v", found)
			}
		}
		if findings.Err() != nil {
			return
		}
		migrated, err := file.Migrate(layout.Layout{})
		if _, again := everything(migrated); err != nil || again.Err() != nil {
			t.Errorf("%v %v\n%s", err, again, migrated)
		}
	})
}

// FuzzStored checks that whatever is in a cluster's ConfigMaps gives either a Spec or an error.
func FuzzStored(f *testing.F) {
	f.Add(clusterHead+"kubernetesVersion: v1.34.3\n", kubeletHead+"future: [1, {a: b}]\n")
	f.Add(oldCluster+"networking: {serviceSubnet: x}\n", "")
	f.Fuzz(func(t *testing.T, cluster, kubelet string) {
		spec, findings := StoredSpec(Facts{Offline: true}, Stored{Cluster: cluster, Kubelet: kubelet}, NodeRegistrationOptions{}, &APIEndpoint{})
		if (spec == nil) != (findings.Err() != nil) {
			t.Errorf("spec %v with %v", spec != nil, findings)
		}
	})
}

func TestUTF16ThatCannotBeReadIsNamed(t *testing.T) {
	const text = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nclusterName: name"
	marked := asUTF16(binary.LittleEndian, "\ufeff"+text)
	for data, want := range map[string]string{
		asUTF16(binary.LittleEndian, text): "UTF-16 without a byte-order mark",
		asUTF16(binary.BigEndian, text):    "UTF-16 without a byte-order mark",
		marked[:len(marked)-1]:             "ends in the middle of a character",
	} {
		if _, found := Load("cluster.yaml", []byte(data)); found.Err() == nil || !strings.Contains(found.Error(), want) {
			t.Errorf("got %v, want %q", found, want)
		}
	}
}
