package timer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/shelf"
)

func TestTheStoreIsTriedUnlessTheClusterIsARestoredOne(t *testing.T) {
	spec := &config.Spec{ControlPlane: true}
	spec.Settings.Backups = &config.Backups{To: filepath.Join(t.TempDir(), "store")}
	folder := spec.Settings.Backups.To

	record, _ := shelf.PauseRecord.Object(new(shelf.Pause))
	text, _ := json.Marshal(record)
	restored, err := etcd.ConfigReader("/registry", func([]string) (etcd.Values, error) {
		return etcd.Values{"/registry/configmaps/kube-system/" + record.Name: text}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	found := TryStore(t.Context(), spec, os.ReadFile, restored)
	if len(found) != 1 || found[0].Name != shelf.PausedFinding || found.Err() != nil || host.Exists(folder) {
		t.Errorf("a restored cluster: %v; the folder was made: %t", found, host.Exists(folder))
	}

	if found := TryStore(t.Context(), spec, os.ReadFile, nil); len(found) > 0 || !host.Exists(folder) {
		t.Errorf("a new cluster: %v", found)
	}

	if err := os.WriteFile(folder+"/file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	spec.Settings.Backups.To = folder + "/file/below"
	if found := TryStore(t.Context(), spec, os.ReadFile, nil); found.Err() == nil || found[0].Name != storeCheck {
		t.Errorf("a folder that cannot be made: %v", found)
	}
}
