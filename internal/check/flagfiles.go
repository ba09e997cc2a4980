package check

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/yaml"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/finding"
	"slipway/internal/layout"
	"slipway/internal/render"
)

const flagFileCheck = "ComponentFile"

// FlagFiles checks the files that the operator's flags name: that the host has them, and that the API server
// would accept those whose format is known. read gives the files as they will be, and coming tells those that the run makes.
func FlagFiles(spec *config.Spec, read func(string) ([]byte, error), coming func(string) bool) (found finding.List) {
	for _, component := range spec.Components() {
		inspected, err := inspect(spec, component)
		if err != nil { // Config reports it
			continue
		}
		pod := &corev1.Pod{Spec: corev1.PodSpec{Volumes: inspected.volumes}}
		for _, flag := range inspected.usersFlags() {
			if useOf(flag.Name) != needed {
				continue
			}
			for _, inside := range pathsIn(flag.Arg) {
				file := render.HostPath(pod, inspected.container, inside)
				if file == "" || coming(file) {
					continue
				}
				switch content, err := read(file); {
				case errors.Is(err, fs.ErrNotExist):
					found = append(found, finding.Errorf(flagFileCheck, "%s's --%s needs %s, which this host lacks", component, flag.Name, file).
						At(flag.place).Next("put it there; in a fleet, list it under files"))
				case err == nil && component == layout.APIServer:
					if problem := serverFile(flag.Name, content); problem != nil {
						found = append(found, finding.Errorf(flagFileCheck, "%s would not accept %s (--%s)", component, file, flag.Name).
							Quoting(problem.Error()).At(file).Next("correct the file"))
					}
				}
			}
		}
	}
	return found
}

// serverFile knows the files by the flags that name them. No error quotes a value, which may be a key.
func serverFile(flag string, content []byte) error {
	const group = apiserverv1.GroupName
	switch flag {
	case "audit-policy-file":
		return decoded(content, auditv1.GroupName, "Policy", auditPolicy)
	case "encryption-provider-config":
		if config.ParseDocument(content).String("kind") == "EncryptionConfig" { // the name from before 1.13, which is still read
			return nil
		}
		return decoded(content, group, "EncryptionConfiguration", encryptionConfig)
	case "admission-control-config-file":
		if config.ParseDocument(content).String("kind") == "" { // a lone plugin's settings are still read too
			return yaml.Unmarshal(content, new(struct{}))
		}
		return decoded(content, "apiserver.", "AdmissionConfiguration", admission)
	case "authentication-config":
		return decoded(content, group, "AuthenticationConfiguration", authentication)
	case "authorization-config":
		return decoded(content, group, "AuthorizationConfiguration", authorization)
	}
	return nil
}

func decoded[T any](content []byte, group, kind string, check func(T) error) error {
	var head metav1.TypeMeta
	if err := yaml.Unmarshal(content, &head); err != nil {
		return err
	}
	if head.Kind != kind || !strings.HasPrefix(head.APIVersion, group) {
		return fmt.Errorf("its kind must be %s, with that kind's apiVersion", kind)
	}
	var document T
	if err := yaml.UnmarshalStrict(content, &document); err != nil {
		return err
	}
	return check(document)
}

func auditPolicy(policy auditv1.Policy) error {
	levels := []auditv1.Level{auditv1.LevelNone, auditv1.LevelMetadata, auditv1.LevelRequest, auditv1.LevelRequestResponse}
	stages := []auditv1.Stage{auditv1.StageRequestReceived, auditv1.StageResponseStarted, auditv1.StageResponseComplete, auditv1.StagePanic}
	if len(policy.Rules) == 0 {
		return errors.New("it has no rules")
	}
	for i, rule := range policy.Rules {
		switch {
		case !slices.Contains(levels, rule.Level):
			return fmt.Errorf("rules[%d].level must be one of %v", i, levels)
		case slices.ContainsFunc(slices.Concat(policy.OmitStages, rule.OmitStages), func(stage auditv1.Stage) bool { return !slices.Contains(stages, stage) }):
			return fmt.Errorf("omitStages may list only %v", stages)
		case len(rule.NonResourceURLs) > 0 && len(rule.Resources)+len(rule.Namespaces) > 0:
			return fmt.Errorf("rules[%d] has nonResourceURLs beside resources or namespaces, and needs a rule for each", i)
		}
	}
	return nil
}

func encryptionConfig(settings apiserverv1.EncryptionConfiguration) error {
	if len(settings.Resources) == 0 {
		return errors.New("it lists no resources")
	}
	for i, entry := range settings.Resources {
		if len(entry.Resources) == 0 || len(entry.Providers) == 0 {
			return fmt.Errorf("resources[%d] needs both resources and providers", i)
		}
		for j, provider := range entry.Providers {
			name, keys := encryption.KeysOf(provider)
			sizes := []int{16, 24, 32}
			if provider.Secretbox != nil {
				sizes = []int{32}
			}
			if name == "" || len(keys) == 0 && provider.Identity == nil && provider.KMS == nil {
				return fmt.Errorf("resources[%d].providers[%d] is empty, or has no keys", i, j)
			}
			for k, key := range keys {
				if secret, err := base64.StdEncoding.DecodeString(key.Secret); err != nil || key.Name == "" || !slices.Contains(sizes, len(secret)) {
					return fmt.Errorf("resources[%d].providers[%d].%s.keys[%d] needs a name, and a secret in base64 whose length in bytes is one of %v", i, j, name, k, sizes)
				}
			}
		}
	}
	return nil
}

func admission(settings apiserverv1.AdmissionConfiguration) error {
	for i, plugin := range settings.Plugins {
		if plugin.Name == "" {
			return fmt.Errorf("plugins[%d] has no name", i)
		}
	}
	return nil
}

func authentication(settings apiserverv1.AuthenticationConfiguration) error {
	for i, jwt := range settings.JWT {
		switch user := jwt.ClaimMappings.Username; {
		case !strings.HasPrefix(jwt.Issuer.URL, "https://"):
			return fmt.Errorf("jwt[%d].issuer.url must start with https://", i)
		case len(jwt.Issuer.Audiences) == 0:
			return fmt.Errorf("jwt[%d].issuer.audiences is empty", i)
		case (user.Claim == "") == (user.Expression == ""):
			return fmt.Errorf("jwt[%d].claimMappings.username needs either a claim or an expression", i)
		case user.Claim != "" && user.Prefix == nil:
			return fmt.Errorf(`jwt[%d].claimMappings.username needs a prefix beside its claim, which may be ""`, i)
		}
	}
	return nil
}

func authorization(settings apiserverv1.AuthorizationConfiguration) error {
	types := []string{"Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny"}
	if len(settings.Authorizers) == 0 {
		return errors.New("it lists no authorizers")
	}
	for i, authorizer := range settings.Authorizers {
		if !slices.Contains(types, authorizer.Type) || authorizer.Name == "" {
			return fmt.Errorf("authorizers[%d] needs a name, and a type that is one of %v", i, types)
		}
	}
	return nil
}
