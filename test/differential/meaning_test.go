//go:build e2e && linux

package differential

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"slipway/internal/render"
)

// meaning is all that a run left behind, as one value for each fact, such as
// "/etc/kubernetes/pki/ca.crt: subject". Keys, serial numbers and times are replaced by what they stand for.
type meaning map[string]string

// reader builds the meaning of one run.
type reader struct {
	t       *testing.T
	started time.Time
	// files are by their path in the root.
	files map[string][]byte
	facts meaning
}

func newReader(t *testing.T, started time.Time) *reader {
	return &reader{t: t, started: started, files: map[string][]byte{}, facts: meaning{}}
}

func (r *reader) readMachine(m *machine) {
	must(r.t, filepath.Walk(m.root, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, m.root)
		if err != nil || name == "" || strings.HasPrefix(name, "/opt/") {
			return err
		}
		owner := info.Sys().(*syscall.Stat_t)
		r.facts[name+": mode"] = fmt.Sprintf("%v %d:%d", info.Mode(), owner.Uid, owner.Gid)
		if info.Mode().IsRegular() {
			r.files[name], err = os.ReadFile(path)
		}
		return err
	}))
	for name, data := range r.files {
		if filepath.Base(name) != "kubeadm-flags.env" {
			r.add(name+":", string(data))
			continue
		}
		for _, arg := range render.ParseKubeletFlags(data) {
			r.facts[name+": --"+arg.Name] += fmt.Sprintf("%q", arg.Value)
		}
	}
}

// add records a value, opening up the YAML and PEM inside its texts.
func (r *reader) add(key string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for field, inner := range value {
			switch {
			case field == "command":
				r.addCommand(key, inner)
			case field == "env":
				r.addEnv(key, inner)
			case field == "apiVersion" && strings.HasSuffix(key, " fieldRef") && inner == "v1": // the API's default
			case strings.HasSuffix(field, "-data"):
				r.add(key+" "+field, string(r.decode(inner)))
			default:
				r.add(key+" "+field, inner)
			}
		}
	case []any:
		for i, inner := range value {
			r.add(fmt.Sprintf("%s[%d]", key, i), inner)
		}
	case string:
		r.addText(key, value)
	case bool, float64:
		r.facts[key] = fmt.Sprint(value)
	default:
		data, err := json.Marshal(value)
		must(r.t, err)
		var generic any
		must(r.t, json.Unmarshal(data, &generic))
		r.add(key, generic)
	}
}

// addCommand files each flag under its name, so that one more flag is one difference.
func (r *reader) addCommand(key string, command any) {
	words, _ := command.([]any)
	for _, word := range words {
		name, value, _ := strings.Cut(fmt.Sprint(word), "=")
		r.facts[key+" "+name] += fmt.Sprintf("%q", value)
	}
}

// addEnv files each variable under its name: kubeadm 1.31 gives them no fixed order.
func (r *reader) addEnv(key string, env any) {
	variables, _ := env.([]any)
	for _, variable := range variables {
		r.add(fmt.Sprint(key, " env ", variable.(map[string]any)["name"]), variable)
	}
}

func (r *reader) addText(key, text string) {
	if block, rest := pem.Decode([]byte(text)); block != nil {
		r.addPEM(key, block)
		if len(bytes.TrimSpace(rest)) > 0 {
			r.addText(key+" next", string(rest))
		}
		return
	}
	var doc map[string]any
	if !strings.Contains(text, "\n") || yaml.Unmarshal([]byte(text), &doc) != nil || len(doc) == 0 {
		r.facts[key] = text
		return
	}
	// The components' own types make "1m" and "1m0s", or a zero and an absent field, the same.
	var typed any
	switch doc["kind"] {
	case "KubeletConfiguration":
		typed = &kubelet.KubeletConfiguration{}
	case "KubeProxyConfiguration":
		typed = &kubeproxy.KubeProxyConfiguration{}
	case "Pod":
		pod, err := render.ParseManifest([]byte(text))
		must(r.t, err)
		r.add(key, render.Canonical(pod))
		return
	default:
		r.add(key, doc)
		return
	}
	must(r.t, yaml.UnmarshalStrict([]byte(text), typed))
	r.add(key, typed)
}

func (r *reader) addPEM(key string, block *pem.Block) {
	r.facts[key+" PEM"] = block.Type
	switch block.Type {
	case "CERTIFICATE":
		cert, err := x509.ParseCertificate(block.Bytes)
		must(r.t, err)
		r.addKey(key, cert.PublicKey)
		r.facts[key+" subject"] = cert.Subject.String()
		r.facts[key+" names"] = sorted(cert.DNSNames) + sorted(cert.IPAddresses) + sorted(cert.EmailAddresses) + sorted(cert.URIs)
		r.facts[key+" usage"] = fmt.Sprint(int(cert.KeyUsage), sorted(cert.ExtKeyUsage))
		r.facts[key+" constraints"] = fmt.Sprint(cert.BasicConstraintsValid, cert.IsCA, cert.MaxPathLen)
		r.facts[key+" valid"] = r.when(cert.NotBefore) + " to " + r.when(cert.NotAfter)
		r.facts[key+" signed"] = cert.SignatureAlgorithm.String() + " by " + r.certificatesWhere(func(ca *x509.Certificate) bool {
			return cert.CheckSignatureFrom(ca) == nil
		})
	case "CERTIFICATE REQUEST":
		request, err := x509.ParseCertificateRequest(block.Bytes)
		must(r.t, err)
		r.addKey(key, request.PublicKey)
		r.facts[key+" subject"] = request.Subject.String()
		r.facts[key+" names"] = sorted(request.DNSNames) + sorted(request.IPAddresses)
	default:
		r.addKey(key, publicKey(pem.EncodeToMemory(block)))
	}
}

// addKey records a key's algorithm and which files hold the same key.
func (r *reader) addKey(key string, public crypto.PublicKey) {
	switch public := public.(type) {
	case *rsa.PublicKey:
		r.facts[key+" algorithm"] = fmt.Sprint("RSA-", public.N.BitLen())
	case *ecdsa.PublicKey:
		r.facts[key+" algorithm"] = public.Params().Name
	default:
		r.t.Fatalf("%s holds no key that this test knows", key)
	}
	var holders []string
	for name, data := range r.files {
		if filepath.Ext(name) == ".key" && public.(interface{ Equal(crypto.PublicKey) bool }).Equal(publicKey(data)) {
			holders = append(holders, name)
		}
	}
	r.facts[key+" key in"] = sorted(holders)
}

func publicKey(data []byte) crypto.PublicKey {
	if keys, err := keyutil.ParsePublicKeysPEM(data); err == nil {
		return keys[0]
	}
	return nil
}

func (r *reader) certificatesWhere(match func(*x509.Certificate) bool) string {
	var names []string
	for name, data := range r.files {
		if block, _ := pem.Decode(data); block != nil {
			if cert, err := x509.ParseCertificate(block.Bytes); err == nil && match(cert) {
				names = append(names, name)
			}
		}
	}
	return sorted(names)
}

// when is a moment's distance from the run, coarse enough not to depend on how long the run took.
func (r *reader) when(moment time.Time) string {
	return moment.Sub(r.started).Round(5 * time.Minute).String()
}

func sorted[T any](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	slices.Sort(texts)
	return fmt.Sprint(texts)
}

func (r *reader) decode(value any) []byte {
	text, _ := value.(string)
	data, err := base64.StdEncoding.DecodeString(text)
	must(r.t, err)
	return data
}
