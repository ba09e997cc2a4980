package timer

import (
	"os"
	"strings"
	"testing"

	"slipway/internal/config"
	"slipway/internal/layout"
	"slipway/internal/plan"
)

func TestAProofKeepsTheConfinementAndRunsOnlyOurCommand(t *testing.T) {
	const dropIn = "\n# override.conf\n[Unit]\nOnFailure=page.service\n[Service]\nProtectSystem=strict\nExecStart=\nExecStart=/wrapper\n"
	own := renewal("name", "/slipway", "daily").files(layout.Layout{})[0].Content
	unit, err := proofUnit("name", string(own)+dropIn, Starts)
	const command = "\nExecStart=\n" + `ExecStart="/slipway" "certs" "renew" "all" "--restart" "--if-due" --prove=start` + "\n"
	if err != nil || !strings.HasSuffix(unit, command) || !strings.Contains(unit, "[X-Unit]\nOnFailure=page.service\n[Service]\nProtectSystem=strict\n") {
		t.Errorf("got %v and\n%s", err, unit)
	}
}

func TestOnlyRootReadsTheProxy(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasSuffix(strings.ToLower(name), "_proxy") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("HTTPS_PROXY", `http://me:p"$\@proxy:3128`)
	t.Setenv("FTP_PROXY", "unused")
	spec := &config.Spec{ControlPlane: true}
	spec.Settings.Backups = &config.Backups{To: "s3://backups"}
	file := planProxy(plan.Disk(), spec)[0].(plan.File)
	if want := `HTTPS_PROXY="http://me:p\"\$\\@proxy:3128"` + "\n"; string(file.Content) != want || file.Mode != 0o600 || !file.Secret {
		t.Errorf("got %+v with %s", file, file.Content)
	}
	wanted, _ := servicesOf(spec)
	if unit := string(wanted[0].files(spec.Layout)[0].Content); !strings.Contains(unit, "\nEnvironmentFile=-"+file.Path+"\n") {
		t.Errorf("the unit is\n%s", unit)
	}
}
