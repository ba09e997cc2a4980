//go:build e2e && linux

package differential

import (
	"fmt"
	"strings"
	"testing"

	"slipway/internal/fleet/workloads"
	"slipway/internal/kube"
)

const claims kube.Path = "/api/v1/persistentvolumeclaims"

// planPruning empties the manifests.
func (s space) planPruning() (pruning workloads.Pruning, warnings string) {
	s.t.Helper()
	s.apply("")
	pruning, found := s.read().PreviewPruning(s.t.Context(), s.api)
	must(s.t, found.Err())
	return pruning, strings.ReplaceAll(found.Error(), s.name, "NS")
}

func (s space) prune(pruning workloads.Pruning) (warnings string) {
	s.t.Helper()
	kept, err := pruning.Delete(s.t.Context(), s.api, func(string) {})
	must(s.t, err)
	return kept.Error()
}

func (s space) wantLeft(kinds, want string) {
	s.t.Helper()
	if got := s.run("-n NS get " + kinds + " -o jsonpath={.items[*].metadata.name}"); got != want {
		s.t.Errorf("of %s there are %q, want %q", kinds, got, want)
	}
}

func testPruning(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	settings := func(name string) string { return object("v1 ConfigMap", name, "data: {a: b}") }
	s.write(settings("adopted"))
	s.run("apply -f FILE")
	s.apply(settings("adopted") + settings("alone") + settings("applied") + settings("labelled") + settings("shared") +
		object("v1 ServiceAccount", "bare", "") + object("v1 ServiceAccount", "default", "") +
		deployment("restarted", "replicas: 0", "") + deployment("repeats", "replicas: 0", twoPorts))
	s.write(settings("shared"))
	s.run("apply --server-side --field-manager=helm -f FILE")
	s.write(settings("applied"))
	s.run("apply -f FILE")
	s.run("-n NS label configmap/labelled team=a")
	s.run("-n NS rollout restart deployment/restarted")
	s.run("-n NS scale --replicas=1 deployment/restarted")
	s.await(kube.Deployments, "restarted", "observedGeneration")

	pruning, warnings := s.planPruning()
	wantText(t, warnings, "ConfigMap NS/shared has left the manifests, and stays because helm manages it too", "NS/applied", "NS/labelled")
	s.prune(pruning)
	s.wantLeft("configmaps,serviceaccounts,deployments", "applied labelled shared default")
}

func testPruningKeepsClaims(t *testing.T, c *cluster) {
	const claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	workload := func(kind, name, spec, pod string) string {
		return object("apps/v1 "+kind, name, fmt.Sprintf(`spec: {selector: {matchLabels: {app: %[1]s}}, %[2]s
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: a, image: a}], %[3]s}}}`, name, spec, pod))
	}
	set := func(name, whenDeleted string) string {
		return workload("StatefulSet", name, "persistentVolumeClaimRetentionPolicy: {whenDeleted: "+whenDeleted+"}, "+
			"volumeClaimTemplates: [{metadata: {name: data}, "+claim+"}],", "")
	}
	s := c.newSpace(t)
	s.apply(set("deletes", "Delete") + set("retains", "Retain") + object("v1 PersistentVolumeClaim", "listed", claim) +
		workload("Deployment", "scratch", "", "volumes: [{name: a, ephemeral: {volumeClaimTemplate: {"+claim+"}}}]") +
		object("NS.example.com/v1 Thing", "database", "size: 1") + things)
	s.write(fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolumeClaim, %s, metadata: {name: owned, namespace: NS,
  ownerReferences: [{apiVersion: NS.example.com/v1, kind: Thing, name: database, uid: %s}]}}`,
		claim, s.run("-n NS get things.NS.example.com/database -o jsonpath={.metadata.uid}")))
	s.run("create -f FILE")
	s.await(claims, "data-deletes-0", "ownerReferences")
	s.await(claims, "data-retains-0", "")
	s.awaitAt(claims.In(s.name), "scratch-")

	pruning, warnings := s.planPruning()
	wantText(t, warnings,
		"StatefulSet NS/deletes has left the manifests, and stays because the PersistentVolumeClaim NS/data-deletes-0 would go with it",
		"Deployment NS/scratch has left the manifests, and stays because the PersistentVolumeClaim NS/scratch-",
		"Thing NS/database has left the manifests, and stays because the PersistentVolumeClaim NS/owned")
	s.prune(pruning)
	s.wantLeft("statefulsets,deployments,things.NS.example.com", "deletes scratch database")
	if kept := s.run("-n NS get pvc -o jsonpath={.items[*].status.phase}{.items[*].metadata.deletionTimestamp}"); kept != strings.TrimSpace(strings.Repeat("Pending ", 5)) {
		t.Errorf("the five claims are %q", kept)
	}
}

func testPruningLooksAgain(t *testing.T, c *cluster) {
	s := c.newSpace(t)
	shared, remade := object("v1 ConfigMap", "shared", "data: {a: b}"), object("v1 ServiceAccount", "remade", "")
	s.apply(shared + remade + object("v1 ConfigMap", "unwanted", "data: {a: b}"))
	pruning, _ := s.planPruning()
	s.write(shared)
	s.run("apply --server-side --field-manager=helm -f FILE")
	s.write(remade)
	s.run("replace --force -f FILE")
	wantText(t, s.prune(pruning), "helm manages it too")
	s.wantLeft("configmaps,serviceaccounts", "shared default remade")
}
