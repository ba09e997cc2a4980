package sim

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/helm"
	"slipway/internal/kube"
)

// chart names the values of the file's one chart. It is empty for a file that lists none.
type chart string

const (
	firstChart, secondChart chart = "first", "second"
	// badChart never gets ready. claimChart brings a volume claim, and badClaimChart is both.
	badChart, claimChart, badClaimChart chart = "bad", "claim", "bad-claim"

	settingsPath = "/api/v1/namespaces/default/configmaps/shop"
	claimPath    = "/api/v1/namespaces/default/persistentvolumeclaims/shop"
)

var shopRelease = helm.Name{Namespace: metav1.NamespaceDefault, Name: "shop"}

func (c chart) isBad() bool    { return strings.Contains(string(c), "bad") }
func (c chart) hasClaim() bool { return strings.Contains(string(c), "claim") }

// text is the Fleet's fields for the chart. dir is the folder that writeCharts has filled.
func (c chart) text(dir string) string {
	if c == "" {
		return "prune: true\n"
	}
	return fmt.Sprintf("prune: true\ncharts: [{name: shop, source: %q, values: [%q]}]\n", filepath.Join(dir, "shop.tgz"), filepath.Join(dir, string(c)))
}

func writeCharts(dir string) error {
	const metadata = "{name: shop, version: 1.0.0}"
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	entries := tar.NewWriter(packed)
	// A buffer takes all.
	_ = entries.WriteHeader(&tar.Header{Name: "shop/Chart.yaml", Size: int64(len(metadata))})
	_, _ = entries.Write([]byte(metadata))
	_ = entries.Close()
	_ = packed.Close()
	for _, c := range append([]chart{firstChart, secondChart, badChart, claimChart, badClaimChart}, imageCharts...) {
		if err := os.WriteFile(filepath.Join(dir, string(c)), []byte("kind: "+c), 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "shop.tgz"), archive.Bytes(), 0o600)
}

func chartOf(values map[string]any) chart { return chart(fmt.Sprint(values["kind"])) }

// objects are JSON, by path.
func (c chart) objects() map[string]string {
	objects := map[string]string{settingsPath: fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"shop"},"data":{"kind":%q}}`, c)}
	if c.hasClaim() {
		objects[claimPath] = `{"apiVersion":"v1","kind":"PersistentVolumeClaim","metadata":{"name":"shop"}}`
	}
	if c.image() != "" {
		objects[templatePath] = c.podTemplate()
	}
	return objects
}

func (c chart) manifest() string {
	return "---\n" + strings.Join(slices.Sorted(maps.Values(c.objects())), "\n---\n") + "\n"
}

// modelledHelm makes helm's requests one by one, so a fault can strike between any two. It guards nothing, as helm does not.
type modelledHelm struct{}

func helmSays(text string) error { return helm.Failure{Lines: []string{text}} }

func (modelledHelm) Package(context.Context, string) ([]byte, error) {
	return nil, helmSays("the model has no folders")
}

func (modelledHelm) Pull(context.Context, string, string, string) ([]byte, error) {
	return nil, helmSays("the model has no repositories")
}

func (modelledHelm) Template(_ context.Context, r helm.Request, _ string, _ []string) (string, error) {
	return chartOf(r.Values).manifest(), nil
}

func (modelledHelm) Try(ctx context.Context, api *kube.Client, r helm.Request) (helm.Revision, error) {
	next := helm.Revision{Name: r.Name, Values: r.Values, Inputs: r.Inputs, Manifest: chartOf(r.Values).manifest()}
	next.Chart.Metadata = helm.Metadata{Name: "shop", Version: "1.0.0"}
	history, err := helm.ReadHistory(ctx, api, r.Name)
	if err == nil && len(history) > 0 && history.Last().Pending() {
		err = helmSays("another operation is in progress")
	}
	return next, err
}

func (m modelledHelm) Install(ctx context.Context, api *kube.Client, r helm.Request) error {
	next, err := m.Try(ctx, api, r)
	if err != nil {
		return err
	}
	if !r.History.Installed() {
		return makeRevision(ctx, api, nil, next, "pending-install")
	}
	return makeRevision(ctx, api, r.History.Base(), next, "pending-upgrade")
}

func (modelledHelm) Rollback(ctx context.Context, api *kube.Client, to *helm.Revision, _ time.Duration, _ bool) error {
	history, err := helm.ReadHistory(ctx, api, to.Name)
	if err != nil {
		return err
	}
	return makeRevision(ctx, api, history.Last(), *to, "pending-rollback")
}

func (modelledHelm) Uninstall(ctx context.Context, api *kube.Client, name helm.Name, _ time.Duration, _ bool) error {
	history, err := helm.ReadHistory(ctx, api, name)
	if err != nil || len(history) == 0 {
		return err
	}
	if err := store(ctx, api, *history.Last(), helm.Uninstalling); err != nil {
		return err
	}
	paths := slices.Sorted(maps.Keys(chartOf(history.Last().Values).objects()))
	for _, revision := range slices.Backward(history) {
		paths = append(paths, string(revisionPath(*revision)))
	}
	for _, at := range paths {
		if err := api.Discard(ctx, kube.Path(at)); err != nil {
			return err
		}
	}
	return nil
}

func revisionPath(r helm.Revision) kube.Path {
	return kube.Secrets.In(r.Namespace).Named(r.Secret().Name)
}

func store(ctx context.Context, api *kube.Client, r helm.Revision, status helm.Status) error {
	r.Info.Status = status
	_, err := api.ServerSideApply(ctx, revisionPath(r), must(json.Marshal(r.Secret())), false)
	return err
}

// makeRevision installs, upgrades or rolls back. What from has and that lacks is deleted.
func makeRevision(ctx context.Context, api *kube.Client, from *helm.Revision, next helm.Revision, pending helm.Status) error {
	history, err := helm.ReadHistory(ctx, api, next.Name)
	if err != nil {
		return err
	}
	next.Number, next.Info.Began = 1, time.Now()
	if last := history.Last(); last != nil {
		next.Number = last.Number + 1
	}
	if err := store(ctx, api, next, pending); err != nil {
		return err
	}
	if err := writeObjects(ctx, api, from, chartOf(next.Values)); err != nil {
		_ = store(ctx, api, next, helm.Failed) // it stays pending if the API is gone
		return err
	}
	if old := history.Deployed(); old != nil {
		_ = store(ctx, api, *old, helm.Superseded) // helm only logs it
	}
	return store(ctx, api, next, helm.Deployed)
}

func writeObjects(ctx context.Context, api *kube.Client, from *helm.Revision, next chart) error {
	objects := next.objects()
	for _, at := range slices.Sorted(maps.Keys(objects)) {
		if _, err := api.ServerSideApply(ctx, kube.Path(at), []byte(objects[at]), false); err != nil {
			return err
		}
	}
	if from != nil && chartOf(from.Values).hasClaim() && !next.hasClaim() {
		if err := api.Discard(ctx, claimPath); err != nil {
			return err
		}
	}
	if from != nil && chartOf(from.Values).image() != "" && next.image() == "" {
		if err := api.Discard(ctx, templatePath); err != nil {
			return err
		}
	}
	if next.isBad() {
		time.Sleep(5 * time.Second)
		return helmSays("the Deployment is not ready")
	}
	return nil
}

// serveCharts answers what only the charts ask, and holds slipway to keeping the claim. It gives the code 0 for any other request.
func (w *world) serveCharts(server *machine, request *http.Request, body []byte) (code int, answer []byte) {
	switch at := request.URL.Path; {
	case at == "/api/v1":
		return http.StatusOK, []byte(`{"resources":[{"name":"configmaps","kind":"ConfigMap","namespaced":true},` +
			`{"name":"podtemplates","kind":"PodTemplate","namespaced":true},` +
			`{"name":"persistentvolumeclaims","kind":"PersistentVolumeClaim","namespaced":true}]}`)
	case at == claimPath && request.Method == http.MethodDelete && server.view().has(at):
		w.fail("the volume claim of a release is deleted")
	case at == templatePath && request.Method == http.MethodPatch && !request.URL.Query().Has("dryRun"):
		w.judgeTemplate(body)
	}
	return 0, nil
}

// releaseStatuses are those of the release's revisions.
func (d *dataset) releaseStatuses() (statuses []string) {
	for at, stored := range d.objects {
		var secret corev1.Secret
		if kube.Path(path.Dir(at)) == kube.Secrets.In(shopRelease.Namespace) && json.Unmarshal(stored.json, &secret) == nil {
			statuses = append(statuses, secret.Labels["status"])
		}
	}
	return statuses
}

// chartDifference says how the release is not as the file says, or is "".
func (d *dataset) chartDifference(c chart) string {
	statuses := d.releaseStatuses()
	var settings corev1.ConfigMap
	_ = json.Unmarshal(d.objects[settingsPath].json, &settings) // a missing one has no kind
	running := chart(settings.Data["kind"])
	switch {
	case c == "" && (running != "" || statuses != nil) && !running.hasClaim() && !d.has(claimPath):
		return "the release is still there"
	case c == "":
		return ""
	case running != c:
		return fmt.Sprintf("the release runs %q", running)
	case !slices.Contains(statuses, string(helm.Deployed)):
		return "the release has no deployed revision"
	case slices.ContainsFunc(statuses, func(status string) bool { return strings.HasPrefix(status, "pending") }):
		return "a revision of the release is pending"
	}
	return ""
}

// correctChart is what an operator does about a chart that has failed.
func correctChart(r reading) bool {
	if !r.file.chart.isBad() {
		return false
	}
	if r.file.chart.hasClaim() {
		r.file.chart = claimChart
		return true
	}
	r.file.chart = secondChart
	return true
}

// keepClaim is what an operator does about a chart that would delete its claim.
func keepClaim(r reading) bool {
	had := r.file.chart.hasClaim()
	r.file.chart = claimChart
	return !had
}

func listingChart(c chart) func(*operator) command { return applying(func(f *file) { f.chart = c }) }

// untrueOfFailure holds an apply that has failed to what it says of the release.
func (o *operator) untrueOfFailure(err error) string {
	leader := o.w.leader()
	if leader == nil {
		return ""
	}
	runsBadChart := bytes.Contains(leader.data.objects[settingsPath].json, []byte(badChart))
	if runsBadChart && (strings.Contains(err.Error(), "and was rolled back") || strings.Contains(err.Error(), "and was uninstalled")) {
		return "the bad chart still runs"
	}
	return ""
}
