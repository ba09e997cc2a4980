package check

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"slipway/internal/config"
	"slipway/internal/kube"
)

// apiServer answers the given paths, and every other with the fallback: a body, or else "not found".
func apiServer(t *testing.T, bodies map[string]string, fallback string) *kube.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, known := bodies[r.URL.Path]
		if !known {
			body = fallback
		}
		if body == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func kubeletCertificate(node string) func(*fakeHost) {
	return func(h *fakeHost) {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "system:node:" + node}}
		der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
		if err != nil {
			h.t.Fatal(err)
		}
		h.write("/var/lib/kubelet/pki/kubelet-client-current.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	}
}

func clockOff(by time.Duration) func(*fakeHost) {
	return func(h *fakeHost) { h.now = func() time.Time { return time.Now().Add(by) } }
}

func TestJoinCluster(t *testing.T) {
	node := func(machineID, ready string) string {
		return fmt.Sprintf(`{"metadata":{"name":"cp1"},"status":{"nodeInfo":{"machineID":%q,"bootID":"b"},"conditions":[{"type":"Ready","status":%q}],
			"addresses":[{"type":"InternalIP","address":"192.0.2.77"}]}}`, machineID, ready)
	}
	const controlPlane = "controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.11}}"
	started, external := wrote{"/var/lib/kubelet/config.yaml"}, flagOf("controllerManager", "cloud-provider", "external")
	for name, c := range map[string]struct {
		join, cluster, node string
		spoil               func(*fakeHost)
		own                 Own
		want                []string
	}{
		"worker":                {spoil: func(h *fakeHost) { h.cpus = 1 }},
		"control plane":         {join: controlPlane, spoil: func(h *fakeHost) { h.cpus = 1 }, want: []string{"error NumCPU"}},
		"swap":                  {spoil: (*fakeHost).swapOn, want: []string{"error Swap"}},
		"name taken":            {node: node("other", "True"), want: []string{"error NodeName ... 192.0.2.77 ... kubectl delete node cp1"}},
		"taken despite our run": {node: node("other", "True"), own: started, spoil: kubeletCertificate("cp1"), want: []string{"error NodeName"}},
		"taken by a clone":      {node: node("mine", "True"), own: started, want: []string{"error NodeName"}},
		"another's certificate": {node: node("mine", "True"), own: started, spoil: kubeletCertificate("w9"), want: []string{"error NodeName"}},
		"joined by someone":     {node: node("mine", "True"), spoil: kubeletCertificate("cp1"), want: []string{"error NodeName"}},
		"ours by certificate":   {node: node("mine", "True"), own: started, spoil: kubeletCertificate("cp1")},
		"ours by boot":          {node: node("mine", "True"), own: started, spoil: writing("/proc/sys/kernel/random/boot_id", "b")},
		"alive and not Ready":   {node: node("other", "False"), want: []string{"error NodeName ... still reports"}},
		"a dead node's name":    {node: node("other", "Unknown"), want: []string{"warning NodeName ... takes over"}},
		"clock behind":          {join: controlPlane, spoil: clockOff(-time.Hour), want: []string{"warning ClockSkew ... behind"}},
		"worker's clock ahead":  {spoil: clockOff(time.Hour), want: []string{"warning ClockSkew ... ahead"}},
		"issuer's clock ahead":  {join: controlPlane, spoil: clockOff(time.Hour), want: []string{"error ClockSkew"}},
		"cloud":                 {cluster: external, want: []string{"warning CloudProvider"}},
		"cloud on both":         {cluster: external, join: "nodeRegistration: {kubeletExtraArgs: [{name: cloud-provider, value: external}]}"},
	} {
		t.Run(name, func(t *testing.T) {
			h := soundHost(t)
			if c.spoil != nil {
				c.spoil(h)
			}
			spec, found := load(t, joinFile+c.join).JoinSpec(testFacts(), config.Stored{
				Cluster: header + "ClusterConfiguration\nkubernetesVersion: v1.34.3\ncontrolPlaneEndpoint: api.example.com\n" + c.cluster,
			})
			if found.Err() != nil {
				t.Fatal(found)
			}
			client := apiServer(t, map[string]string{"/api/v1/nodes/cp1": c.node}, "")
			expect(t, h.joinCluster(t.Context(), spec, client, c.own), c.want...)
		})
	}
}

func TestExternalEtcd(t *testing.T) {
	etcd := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(map[string]string{"/version": `{"etcdserver":"3.6.5"}`, "/old/version": `{"etcdserver":"3.5.9"}`}[r.URL.Path]))
	}))
	defer etcd.Close()
	h := soundHost(t)
	h.write("/ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: etcd.Certificate().Raw})))
	check := func(path, files string, want ...string) {
		t.Helper()
		spec := initSpec(t, initFile("etcd: {external: {endpoints: ['"+etcd.URL+path+"'], "+files+"}}", ""), testFacts())
		expect(t, h.init(t.Context(), spec, nil), want...)
	}
	check("", "caFile: /ca.crt")
	check("/old", "caFile: /ca.crt", "error ExternalEtcdVersion ... 3.5.9 ... 3.5.24")
	check("", "caFile: /ca.crt, certFile: /c.crt, keyFile: /c.key", "error ExternalEtcdClientCertificates ... /c.crt", "error ExternalEtcdClientCertificates ... /c.key")
	check("", "caFile: /etc/machine-id", "error ExternalEtcdClientCertificates ... no certificate")
	h.patience = 100 * time.Millisecond
	check("/other", "caFile: /ca.crt", "error ExternalEtcdVersion ... does not tell")
}

func TestPlacementLoadsTheClusterAndFiles(t *testing.T) {
	const addon = `"metadata":{"name":"addon"},"spec":{"replicas":1,"template":{"spec":{"nodeSelector":{"node-role.kubernetes.io/master":""}}}}`
	client := apiServer(t, map[string]string{
		"/api/v1/nodes":             `{"items":[{"metadata":{"name":"cp1"}}]}`,
		"/apis/apps/v1/deployments": `{"items":[{` + addon + `}]}`,
	}, `{"items":[]}`)
	found, err := Placement(t.Context(), client)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, found, "warning Placement: Deployment addon fits no node ... kubectl patch deployment addon")
	if _, err := Placement(t.Context(), apiServer(t, nil, "")); err == nil {
		t.Error("a cluster that cannot be listed passed")
	}

	h := soundHost(t)
	h.write("/m/a.yaml", "\uFEFF# only a comment\r\n---\r\nkind: {{ .Kind }}: x\r\n---\r\n"+`{"apiVersion":"apps/v1","kind":"DaemonSet",`+addon+"}\r\n")
	h.write("/m/below/b.json", `{"kind":"List","items":[{"apiVersion":"apps/v1","kind":"StatefulSet",`+addon+`}]}`)
	h.write("/m/README.md", "text")
	for client, name := range map[*kube.Client]string{client: "Placement", nil: "RetiredNodeLabel"} {
		if found, err = PlacementOfManifests(t.Context(), client, []string{h.root + "/m"}); err != nil {
			t.Fatal(err)
		}
		expect(t, found, "warning Manifest ... a.yaml:3", name+": DaemonSet ... a.yaml:5", name+": StatefulSet ... b.json:1")
	}
	for _, path := range []string{"/nonesuch", "/proc/sys"} {
		if _, err := PlacementOfManifests(t.Context(), nil, []string{h.root + path}); err == nil {
			t.Errorf("%s has no manifests, and passed", path)
		}
	}
}
