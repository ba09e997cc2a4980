// Package serverfile judges the API server's config files with the server's own decoders and validators. It does no I/O.
package serverfile

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/apis/audit"
	auditvalidation "k8s.io/apiserver/pkg/apis/audit/validation"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	authorizationcel "k8s.io/apiserver/pkg/authorization/cel"
	tracing "k8s.io/component-base/tracing/api/v1"

	"slipway/internal/config"
	"slipway/internal/release"
)

// ErrUnknown is what Server.Read gives for a file whose content cannot be told yet. Such a file passes.
var ErrUnknown = errors.New("the file's content is not known")

// Server is the API server that is to read the files.
type Server struct {
	Release release.Release
	Flags   []config.Arg
	// Read gives a file that another one names, by its path in the server's container.
	Read func(path string) ([]byte, error)
}

// Judge returns the error with which the server would exit on the file of a flag, and the mistakes that it would pass over.
// Files of other formats pass. No error quotes a value of a file that may hold keys.
func (s Server) Judge(flag, file string, content []byte) (passedOver []string, err error) {
	j := &judge{Server: s}
	switch flag {
	case "audit-policy-file":
		err = j.auditPolicy(content)
	case "encryption-provider-config":
		err = j.encryption(content)
	case "authentication-config":
		err = j.authentication(content)
	case "authorization-config":
		err = j.authorization(content)
	case "admission-control-config-file":
		err = j.admission(file, content)
	case "tracing-config-file":
		err = j.tracing(content)
	case "egress-selector-config-file":
		_, err = decode[*apiserver.EgressSelectorConfiguration](j, content, s.Release.ServerFilesStrict())
	}
	return j.passedOver, err
}

// judge gathers what is said of one flag's file.
type judge struct {
	Server
	passedOver []string
}

// values lists every value that the server has for a flag.
func (j *judge) values(flag string) (values []string) {
	for _, arg := range j.Flags {
		if arg.Name == flag {
			values = append(values, arg.Value)
		}
	}
	return values
}

func (j *judge) auditPolicy(content []byte) error {
	policy, err := decode[*audit.Policy](j, content, false)
	if err != nil {
		return err
	}
	if len(policy.Rules) == 0 {
		return errors.New("it has no rules")
	}
	return auditvalidation.ValidatePolicy(policy).ToAggregate()
}

func (j *judge) encryption(content []byte) error {
	settings, err := decode[*apiserver.EncryptionConfiguration](j, content, true)
	if err != nil {
		return err
	}
	reloads := slices.Contains(j.values("encryption-provider-config-automatic-reload"), "true")
	problems := validation.ValidateEncryptionConfiguration(settings, reloads)
	for _, problem := range problems {
		problem.BadValue = field.OmitValueType{} // it may be a whole provider, with its keys
	}
	return problems.ToAggregate()
}

func (j *judge) authentication(content []byte) error {
	settings, err := decode[*apiserver.AuthenticationConfiguration](j, content, true)
	if err != nil {
		return err
	}
	if settings.Anonymous != nil && j.values("anonymous-auth") != nil {
		return errors.New("it sets anonymous, and the server has --anonymous-auth too")
	}
	ownIssuers := j.values("service-account-issuer")
	return validation.ValidateAuthenticationConfiguration(authenticationcel.NewDefaultCompiler(), settings, ownIssuers).ToAggregate()
}

func (j *judge) authorization(content []byte) error {
	settings, err := decode[*apiserver.AuthorizationConfiguration](j, content, true)
	if err != nil {
		return err
	}
	// The validator looks for each kubeconfig on this machine, so it is given a connection that needs none.
	for i, authorizer := range settings.Authorizers {
		if authorizer.Webhook == nil {
			continue
		}
		connection := &authorizer.Webhook.ConnectionInfo
		if connection.Type != apiserver.AuthorizationWebhookConnectionInfoTypeKubeConfigFile || connection.KubeConfigFile == nil {
			continue
		}
		if err := j.kubeconfig(*connection.KubeConfigFile); err != nil {
			return fmt.Errorf("authorizers[%d].webhook.connectionInfo: %w", i, err)
		}
		*connection = apiserver.WebhookConnectionInfo{Type: apiserver.AuthorizationWebhookConnectionInfoTypeInCluster}
	}
	types, repeatable := sets.New("Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny"), sets.New("Webhook")
	return validation.ValidateAuthorizationConfiguration(authorizationcel.NewDefaultCompiler(), nil, settings, types, repeatable).ToAggregate()
}

// kubeconfig reports a webhook's file that the server could not open.
func (j *judge) kubeconfig(file string) error {
	if !path.IsAbs(file) {
		return errors.New("kubeConfigFile must be an absolute path")
	}
	if _, err := j.Read(file); !errors.Is(err, ErrUnknown) {
		return err
	}
	return nil
}

func (j *judge) tracing(content []byte) error {
	settings, err := decode[*apiserver.TracingConfiguration](j, content, j.Release.ServerFilesStrict())
	if err != nil {
		return err
	}
	return tracing.ValidateTracingConfiguration(&settings.TracingConfiguration, nil, nil).ToAggregate()
}
