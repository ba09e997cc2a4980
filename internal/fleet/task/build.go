package task

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/check"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/op/initialize"
	"slipway/internal/op/join"
	"slipway/internal/op/reset"
	"slipway/internal/plan"
)

// TokenDescription marks the tokens that a fleet makes, and revokes.
const TokenDescription = "Made by slipway apply, for a fleet's hosts to join with."

// TokenTTL bounds a token whose run is killed and never repeated.
const TokenTTL = 15 * time.Minute

// comingSpec describes the node that this host is to become. The host may not have its software or its files yet.
func (r Request) comingSpec(ctx context.Context, options node.Options) (*config.Spec, files.Set, finding.List) {
	file := r.file()
	document, set, err := r.newNode(file)
	if err != nil {
		return nil, nil, finding.From(err)
	}
	file.Init = asInit(document)
	if file.Kubelet == nil && r.Stored.Kubelet != "" {
		stored, _ := config.Load("kubelet-config", []byte(r.Stored.Kubelet))
		file.Kubelet = stored.Kubelet
	}
	facts, err := node.Facts(ctx, node.Need{Program: options.Program, Runtime: true}, document.Registration.CRISocket, "")
	if err == nil {
		facts.Patches, err = set.Patches(plan.Disk(), facts.Layout, document.Patches.Dir())
	}
	if err != nil {
		return nil, nil, finding.From(err)
	}
	if r.Host.Bundle != "" {
		facts.KubeletVersion, facts.BundledTags = r.Kubernetes, r.BundledTags
	}
	spec, found := file.InitSpec(facts)
	if spec != nil {
		spec.ControlPlane = r.Host.ControlPlane()
	}
	return spec, set, node.NeedAddress(found)
}

// preflight checks a host that is not a node yet.
func (r Request) preflight(ctx context.Context, options node.Options) error {
	spec, set, found := r.comingSpec(ctx, options)
	if spec == nil {
		return found
	}
	var ofHost finding.List
	if r.First {
		ofHost = slices.Concat(check.Init(ctx, spec, nil), check.EndOfLife(spec.Release, time.Now()))
	} else {
		found, ofHost = found.With(finding.Error), check.AheadOfJoin(ctx, spec)
	}
	ofHost = slices.DeleteFunc(ofHost, func(f finding.Finding) bool {
		return r.Host.Bundle != "" && mendedByInstall(f) || mendedByFiles(set, f)
	})
	return judge(options, slices.Concat(found, check.Config(spec), checkFiles(ctx, set, spec), ofHost).Ignoring(spec.Node.IgnorePreflightErrors))
}

// mendedByInstall reports what init and join will check again, once the bundle is installed.
func mendedByInstall(f finding.Finding) bool {
	return f.Name == "CRI" || f.Name == "Service-Kubelet" || strings.HasPrefix(f.Name, "FileContent-")
}

func judge(options node.Options, findings finding.List) error {
	return (&plan.Runner{Report: options.Report}).View("preflight").Judge(findings)
}

func (r Request) init(ctx context.Context, options node.Options) error {
	file := r.file()
	if file.Init != nil {
		options.SkipPhases = file.Init.SkipPhases
	}
	document, _, err := r.newNode(file)
	if err != nil {
		return err
	}
	file.Init = asInit(document)
	file.Init.BootstrapTokens = []config.BootstrapToken{{Description: TokenDescription, TTL: &metav1.Duration{Duration: TokenTTL}}}
	spec, findings := node.InitSpec(ctx, file, node.Need{Program: options.Program, Runtime: true})
	if err := judge(options, node.NeedAddress(findings)); err != nil {
		return err
	}
	_, err = initialize.Run(ctx, spec, initialize.Options{Options: options})
	return err
}

func (r Request) uploadCerts(ctx context.Context, options node.Options) error {
	local, err := node.ReadLocal(ctx, options.Program)
	if err != nil {
		return err
	}
	spec, err := local.Spec(r.Stored)
	if err != nil {
		return err
	}
	spec.CertificateKey, options.Phase = r.CertificateKey, "upload-certs"
	_, err = initialize.Run(ctx, spec, initialize.Options{Options: options, UploadCerts: true, Kubeconfig: host.Layout().Kubeconfig(layout.AdminConf)})
	return err
}

func (r Request) join(ctx context.Context, options node.Options) error {
	file := r.file()
	document, _, err := r.newNode(file)
	if err != nil {
		return err
	}
	asked := asJoin(document)
	asked.Discovery = r.Discovery
	if r.Host.ControlPlane() {
		asked.ControlPlane = &config.JoinControlPlane{LocalAPIEndpoint: *document.Endpoint, CertificateKey: r.CertificateKey}
	} else if file.Join != nil {
		asked.CACertPath, options.SkipPhases = file.Join.CACertPath, file.Join.SkipPhases
	}
	// The other documents come from the cluster.
	_, err = join.Run(ctx, &config.File{Name: file.Name, Join: asked}, join.Options{Options: options, FromFile: true})
	return err
}

func (r Request) reset(ctx context.Context, options node.Options) error {
	file := r.file()
	file.Reset = cmp.Or(file.Reset, &config.ResetConfiguration{})
	file.Reset.Force, options.SkipPhases = true, file.Reset.SkipPhases
	return reset.Run(ctx, file, reset.Options{Options: options, Kubeconfig: host.Layout().Kubeconfig(layout.AdminConf)})
}
