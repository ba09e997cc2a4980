package restore

import (
	"os"
	"path/filepath"
	"testing"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/node/nodetest"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/rotation"
)

// restoreFiles runs the step that writes the backup's files, and returns the folder with what it replaced.
func restoreFiles(t *testing.T, n *nodetest.Files, held backup.Files, patchesDir string) string {
	n.Forget()
	spec := *n.Spec
	spec.ControlPlane = false // no manifests, whose folders would be made
	r := &run{spec: &spec, files: held, node: &node.Node{Runner: n.Runner}, state: node.State{PatchesDir: patchesDir}}
	n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return r.planFiles(t.Context(), v) }))
	saved, err := r.replacedDir(n.Runner.View(""))
	n.Must(err)
	return saved
}

func TestARestoreLeavesNoKeyOrRecordOfALaterTime(t *testing.T) {
	n, patchesDir := nodetest.WithPKI(t), t.TempDir()
	dir := n.Spec.Cluster.CertificatesDir
	oldCA, err := pki.ParseCerts(n.Read("ca.crt"))
	n.Must(err)
	held := backedUp(n)
	delete(held, n.Path(layout.SuperAdminConf))
	delete(held, n.Path("front-proxy-ca.key"))

	n.Must(n.Make(false))
	patches := files.Set{{Path: filepath.Join(patchesDir, files.PoolPatch), Content: []byte("maxPods: 9")}}
	n.Must(n.Run(func(v plan.View) ([]plan.Change, error) { return patches.Plan(v, n.Spec) },
		func(v plan.View) ([]plan.Change, error) { return patches.PlanRecord(v, n.Spec.Layout) }))
	finished := rotation.Progress{Rotation: rotation.Rotation{ID: "r"}, Done: rotation.Finished, FormerCAs: pki.Pins(oldCA)}
	later := map[string][]byte{
		config.EncryptionFile(dir):    []byte("a later key"),
		render.SignerFile(n.Spec):     n.Read("ca.crt"),
		rotation.Path(dir):            finished.Encode(),
		n.Path("front-proxy-ca.key"):  n.Read("front-proxy-ca.key"),
		n.Path(layout.SuperAdminConf): n.Read(layout.SuperAdminConf),
		patches[0].Path:               patches[0].Content,
	}
	own := n.Path("oidc.crt")
	n.Must(os.WriteFile(own, []byte("the operator's"), 0o600))
	for path, content := range later {
		n.Must(os.WriteFile(path, content, 0o600))
	}

	saved := restoreFiles(t, n, held, patchesDir)
	for path, content := range later {
		kept, err := os.ReadFile(saved + path)
		if host.Exists(path) || string(kept) != string(content) {
			t.Errorf("%s is still there: %t; its copy: %v", path, host.Exists(path), err)
		}
	}
	if !host.Exists(own) {
		t.Error("the operator's file is gone")
	}
}

func TestARestoreKeepsWhatGoesWithTheBackup(t *testing.T) {
	n := nodetest.WithPKI(t)
	dir := n.Spec.Cluster.CertificatesDir
	n.Must(os.WriteFile(config.EncryptionFile(dir), []byte("the backup's key"), 0o600))
	held, findings := backup.Collect("/", n.Spec.Layout, dir)
	n.Must(findings.Err())
	delete(held, n.Path(layout.SuperAdminConf))
	delete(held, n.Path("ca.key"))
	earlier := rotation.Progress{Rotation: rotation.Rotation{ID: "r"}, Done: rotation.Finished, FormerCAs: []string{"sha256:00"}}
	n.Must(os.WriteFile(rotation.Path(dir), earlier.Encode(), 0o600))

	restoreFiles(t, n, held, "")
	for _, path := range []string{config.EncryptionFile(dir), rotation.Path(dir), n.Path("ca.key"), n.Path(layout.SuperAdminConf)} {
		if !host.Exists(path) {
			t.Errorf("%s is gone", path)
		}
	}
}
