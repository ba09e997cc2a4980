package rehearsal

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/finding"
	"slipway/internal/kube"
	"slipway/internal/wait"
)

// Kind is the objects of one resource.
type Kind struct {
	// Name is as kubectl takes it, such as secrets or deployments.apps.
	Name    string `json:"name"`
	Objects int    `json:"objects"`
}

// Gone is an API that would no longer be served.
type Gone struct {
	Name       string `json:"name"`
	APIVersion string `json:"apiVersion"`
	// Objects are those that no other version would serve either.
	Objects []string `json:"objects"`
}

func (g Gone) String() string {
	const shown = 5
	text := g.Name + " in " + g.APIVersion
	if len(g.Objects) == 0 {
		return text
	}
	return fmt.Sprintf("%s, with %d object(s), such as %s", text, len(g.Objects), strings.Join(g.Objects[:min(shown, len(g.Objects))], ", "))
}

// resource is one version of what can be listed.
type resource struct{ group, version, plural string }

func (r resource) name() string       { return strings.TrimSuffix(r.plural+"."+r.group, ".") }
func (r resource) apiVersion() string { return path.Join(r.group, r.version) }

func (r resource) path() kube.Path {
	if r.group == "" {
		return kube.Path(path.Join("/api", r.version, r.plural))
	}
	return kube.Path(path.Join("/apis", r.group, r.version, r.plural))
}

type apiService struct {
	Spec struct {
		Group, Version string
		// Service is nil for an API that the server has itself.
		Service *struct{ Name string }
	}
}

type definition struct {
	Spec struct {
		Group      string
		Names      struct{ Plural string }
		Conversion struct{ Strategy string }
		Versions   []struct {
			Name            string
			Served, Storage bool
		}
	}
}

// catalogue is what an API server serves.
type catalogue struct {
	builtIn []resource
	// custom has each definition once, in the version that it is stored in if that is served.
	custom []resource
	// converted names the custom resources with a conversion webhook, and aggregated the APIs of other servers.
	converted, aggregated []string
}

// settling covers the moment in which a new server does not serve every definition yet.
const settling = 20 * time.Second

func readCatalogue(ctx context.Context, api *kube.Client) (c catalogue, err error) {
	services, err := kube.List[apiService](ctx, api, "/apis/apiregistration.k8s.io/v1/apiservices")
	if err != nil {
		return c, err
	}
	definitions, err := kube.List[definition](ctx, api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
	if err != nil {
		return c, err
	}
	groups, err := kube.Get[metav1.APIGroupList](ctx, api, "/apis")
	if err != nil {
		return c, err
	}
	for _, service := range services {
		if service.Spec.Service != nil {
			c.aggregated = append(c.aggregated, service.Spec.Group+"/"+service.Spec.Version)
		}
	}
	var defined []string
	for _, d := range definitions {
		chosen := resource{group: d.Spec.Group, plural: d.Spec.Names.Plural}
		for _, version := range d.Spec.Versions {
			if version.Served && (version.Storage || chosen.version == "") {
				chosen.version = version.Name
			}
		}
		if defined = append(defined, chosen.name()); chosen.version != "" {
			c.custom = append(c.custom, chosen)
		}
		if d.Spec.Conversion.Strategy == "Webhook" {
			c.converted = append(c.converted, chosen.name())
		}
	}
	versions := []resource{{version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			if !slices.Contains(c.aggregated, version.GroupVersion) {
				versions = append(versions, resource{group: group.Name, version: version.Version})
			}
		}
	}
	for _, version := range versions {
		list, err := kube.Get[metav1.APIResourceList](ctx, api, version.path())
		if apierrors.IsNotFound(err) { // the data names one that this release has dropped
			continue
		} else if err != nil {
			return c, err
		}
		for _, listed := range list.APIResources {
			// Component statuses are not stored.
			if version.plural = listed.Name; slices.Contains(listed.Verbs, "watch") && !strings.Contains(listed.Name, "/") && !slices.Contains(defined, version.name()) {
				c.builtIn = append(c.builtIn, version)
			}
		}
	}
	return c, nil
}

func (t *attempt) readAll(ctx context.Context) (found finding.List, err error) {
	var served catalogue
	if err := kube.Retry(ctx, settling, func(ctx context.Context) (err error) {
		served, err = readCatalogue(ctx, t.api)
		return err
	}); err != nil {
		return nil, finding.Errorf(Finding, "the copy cannot tell which APIs it serves").Quoting(err.Error())
	}
	for _, api := range served.aggregated {
		t.skip("the aggregated API %s", api)
	}
	for _, name := range served.converted {
		t.skip("the conversion webhook of %s", name)
	}
	var done []string
	for _, r := range slices.Concat(served.builtIn, served.custom) {
		if slices.Contains(done, r.name()) || r.name() == "events.events.k8s.io" { // another view of the same objects
			continue
		}
		done = append(done, r.name())
		switch count, err := t.count(ctx, r); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil:
			t.result.Kinds = append(t.result.Kinds, Kind{r.name(), count})
			if strings.HasSuffix(r.plural, "webhookconfigurations") && count > 0 {
				t.skip("the admission webhooks")
			}
		case slices.Contains(served.converted, r.name()) && strings.Contains(err.Error(), "conversion webhook"),
			t.usesKMS() && aboutDecryption.MatchString(err.Error()):
			t.skip("the objects of %s", r.name())
		default:
			found = append(found, unreadable(r, err))
		}
	}
	slices.SortFunc(t.result.Kinds, func(a, b Kind) int { return strings.Compare(a.Name, b.Name) })
	return append(found, t.compare(ctx, served)...), nil
}

// count has the server decrypt and decode each object.
func (t *attempt) count(ctx context.Context, r resource) (count int, err error) {
	began := time.Now()
	err = wait.Often.Try(ctx, func(ctx context.Context) error {
		count = 0
		err := kube.Pages(ctx, t.api, r.path(), func(page []struct{}) error { count += len(page); return nil })
		early := time.Since(began) < settling && (apierrors.IsNotFound(err) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err))
		if err != nil && !early {
			return wait.Stop(err)
		}
		return err
	})
	return count, err
}

var undecrypted = regexp.MustCompile(`transform|no matching (key|prefix)|encrypted data|invalid padding|message authentication failed`)

func unreadable(r resource, cause error) finding.Finding {
	const longest = 400
	says := cause.Error()
	if len(says) > longest {
		says = strings.ToValidUTF8(says[:longest], "") + "..."
	}
	if undecrypted.MatchString(cause.Error()) {
		return finding.Errorf(Finding, "the copy cannot decrypt its %s", r.name()).Quoting(says).
			Next("the encryption config lacks the key that they were written with; put it back, and take a new backup")
	}
	return finding.Errorf(Finding, "the copy cannot read its %s", r.name()).Quoting(says).Next("mend or delete that object in the real cluster, and rehearse again")
}

// compare finds what the real cluster serves and the copy does not.
func (t *attempt) compare(ctx context.Context, coming catalogue) (found finding.List) {
	if t.live == nil {
		return nil
	}
	present, err := readCatalogue(ctx, t.live)
	if err != nil {
		t.skip("which APIs would be gone, since the cluster does not tell its own: %v", err)
		return nil
	}
	for _, r := range present.builtIn {
		if slices.Contains(coming.builtIn, r) {
			continue
		}
		gone := Gone{Name: r.name(), APIVersion: r.apiVersion(), Objects: []string{}}
		if !slices.ContainsFunc(coming.builtIn, func(other resource) bool { return other.name() == r.name() }) {
			if err := kube.Pages(ctx, t.live, r.path(), func(page []metav1.PartialObjectMetadata) error {
				for _, object := range page {
					gone.Objects = append(gone.Objects, path.Join(object.Namespace, object.Name))
				}
				return nil
			}); err != nil {
				t.skip("which objects of %s would be gone: %v", r.name(), err)
			}
		}
		if t.result.Gone = append(t.result.Gone, gone); len(gone.Objects) > 0 {
			found = append(found, finding.Errorf(Finding, "no API would serve %s", gone).Next("move away from them and delete them first, or keep their API with --runtime-config"))
		}
	}
	return found
}

var aboutDecryption = regexp.MustCompile(`(?i)transform|decrypt|kms`)
