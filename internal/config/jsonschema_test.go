package config

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	validator "github.com/santhosh-tekuri/jsonschema/v6"

	"slipway/internal/usertext"
)

func compiledSchema(t *testing.T) *validator.Schema {
	t.Helper()
	data, err := JSONSchema()
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := validator.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	const name = "config.schema.json"
	compiler := validator.NewCompiler()
	if err := compiler.AddResource(name, parsed); err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile(name)
}

// schemaVerdict checks each document of a file, as an editor does.
func schemaVerdict(t *testing.T, schema *validator.Schema, data []byte) error {
	t.Helper()
	read, unread := usertext.Reader{}.Read("file", data)
	var verdict error
	for _, c := range read {
		roots, err := c.Roots, unread.Err()
		if err != nil {
			t.Fatal(err)
		}
		for _, root := range roots {
			verdict = errors.Join(verdict, schema.Validate(untyped(root)))
		}
	}
	return verdict
}

// Each key of each good example is misspelt in turn. Load decides which of those are mistakes: a map takes any key.
func TestJSONSchemaAcceptsExamplesAndRefusesMisspeltKeys(t *testing.T) {
	schema := compiledSchema(t)
	names, _ := filepath.Glob("testdata/configs/ok-*.yaml")
	key := regexp.MustCompile(`(?m)^[ -]*\w+:\s`)
	refused := 0
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		if err := schemaVerdict(t, schema, data); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		for _, at := range key.FindAllIndex(data, -1) {
			colon := at[1] - 2
			misspelt := []byte(string(data[:colon]) + "x" + string(data[colon:]))
			_, findings := Load(name, misspelt)
			verdict := schemaVerdict(t, schema, misspelt)
			if (verdict == nil) != (findings.Err() == nil) {
				t.Errorf("%s with %q misspelt: Load says %v, and the schema %v", name, data[at[0]:colon], findings.Err(), verdict)
			}
			if verdict != nil {
				refused++
			}
		}
	}
	t.Logf("%d examples, %d misspellings refused", len(names), refused)
	if len(names) < 10 || refused < 200 {
		t.Error("too few were tried")
	}
}

func TestJSONSchemaAgreesWithLoad(t *testing.T) {
	schema := compiledSchema(t)
	for _, c := range []struct {
		apiVersion, kind, body string
		// mention is what the refusal names; empty for a good document.
		mention string
	}{
		{V1beta4, ClusterKind, "apiServer: {extraArgs: {v: '2'}}", "extraArgs"},
		{V1beta3, ClusterKind, "apiServer: {extraArgs: [{name: v, value: '2'}]}", "extraArgs"},
		{V1beta4, ClusterKind, "apiServer: {extraArgs: [{name: v, value: 2}]}", "value"},
		{V1beta3, ClusterKind, "apiServer: {timeoutForControlPlane: 4m0s}", ""},
		{V1beta4, ClusterKind, "apiServer: {timeoutForControlPlane: 4m0s}", "timeoutForControlPlane"},
		{V1beta3, JoinKind, "discovery: {timeout: 1.5h}", ""},
		{V1beta3, InitKind, "timeouts: {}", "timeouts"},
		{V1beta4, ClusterKind, "certificateValidityPeriod: 365d", "certificateValidityPeriod"},
		{V1beta4, InitKind, "localAPIEndpoint: {bindPort: '6443'}", "bindPort"},
		{V1beta4, ResetKind, "force: true", ""},
		{V1beta3, ResetKind, "force: true", "apiVersion"},
		{V1beta4, UpgradeKind, "apply: {etcdUpgrade: 'no'}", "etcdUpgrade"},
		{V1beta4, "ClusterConfig", "", "kind"},
		{KubeletAPIVersion, KubeletKind, "logging: {flushFrequency: 0, options: {json: {infoBufferSize: '0'}}}", ""},
		{SettingsAPIVersion, SettingsKind, "clusterKubeletArgs: [{name: v, value: '2'}]", ""},
		{SettingsAPIVersion, FleetKind, "rollout: {drainTimeout: 5m}\nhosts: [{address: a, role: worker, ssh: {port: 22}, taints: []}]", ""},
		{SettingsAPIVersion, FleetKind, "hosts: [{address: a, rol: worker}]", "rol"},
		{SettingsAPIVersion, SettingsKind, "clusterKubeletArg: []", "clusterKubeletArg"},
	} {
		data := []byte("apiVersion: " + c.apiVersion + "\nkind: " + c.kind + "\n" + c.body)
		_, findings := Load("config.yaml", data)
		if (findings.Err() == nil) != (c.mention == "") {
			t.Errorf("%s\nLoad says %v", data, findings.Err())
		}
		if err := schemaVerdict(t, schema, data); (err == nil) != (c.mention == "") || err != nil && !strings.Contains(err.Error(), c.mention) {
			t.Errorf("%s\nthe schema says %v; want a mention of %q", data, err, c.mention)
		}
	}
}
