package install

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"slipway/internal/plan"
)

func TestAnEarlierReleasesRecordOfPlugins(t *testing.T) {
	stored, err := os.ReadFile("../../test/stored/testdata/4d71735/cni-plugins.json")
	if err != nil {
		t.Fatal(err)
	}
	h := newHost(t)
	h.write(h.root+"/var/lib/slipway/cni-plugins.json", string(stored))
	record, err := (&installer{root: h.root}).readPluginRecord(plan.Disk())
	again, _ := json.Marshal(record)
	if err != nil || !bytes.Equal(again, stored) {
		t.Errorf("it stored\n%s\nand that reads as\n%s\n%v", stored, again, err)
	}
}
