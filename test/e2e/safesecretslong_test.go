//go:build e2e && long && linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"slipway/test/harness"
)

func (f fleetFile) read(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(f.path(name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func testAdoptedSecrets(t *testing.T, f smallFleet) {
	git := func(args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir = f.path("site")
		return harness.Start(t, cmd).Succeed()
	}
	if err := os.Mkdir(f.path("site"), 0o700); err != nil {
		t.Fatal(err)
	}
	adopted := f.lab.Slipway("adopt", f.cp.IP, "-o", "site/fleet.yaml").Wait()
	wantStatus(t, adopted, 0, "Left "+ownKeysDir+"serving.key out", "Left "+ownKeysDir+"serving.crt out")
	wantAbsent(t, f.read(t, "site/fleet.yaml"), "path: "+ownKeysDir+"serving")
	wantStatus(t, harness.Start(t, exec.Command("grep", "-r", "BEGIN", f.path("site"))).Wait(), 1)
	wantContains(t, f.read(t, "site/fleet.files"+ownKeysDir+"tokens.csv"), staticToken)

	git("init")
	git("add", "--all")
	staged := git("diff", "--cached")
	wantContains(t, staged, "kind: Fleet")
	wantAbsent(t, staged, staticToken)
	wantStatus(t, f.lab.Slipway("diff", "-f", "site/fleet.yaml").Wait(), 0, "Nothing differs")
}

const objectsWithASecret = `apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Secret
metadata: {name: database, namespace: shop}
stringData: {word: %s}
`

func testSecretInASecondDocument(t *testing.T, f smallFleet) {
	f.fleet += "files: [{source: objects.yaml, path: /etc/objects.yaml, mode: 644}, {source: motd, path: /etc/greeting, mode: 644}]\n"
	// The first round makes the file, and the second changes it.
	words := []string{"abracadabra", "opensesame"}
	for round, word := range words {
		greeting := fmt.Sprint("welcome to round ", round)
		f.write(t, "motd", greeting+"\n")
		f.write(t, "objects.yaml", fmt.Sprintf(objectsWithASecret, word))
		for _, format := range []string{"text", "json"} {
			diff := f.start(t, "diff", "-o", format).Wait()
			wantStatus(t, diff, 1, "/etc/objects.yaml", greeting)
			wantAbsent(t, diff.Stdout+diff.Stderr, words...)
		}
		wantAbsent(t, f.apply(t), words...)
		wantContains(t, f.worker.ReadFile("/etc/objects.yaml"), word)
	}
}

// The worker takes its turn after the control plane has stored the change, so it must know its old secret by the history's mark.
func testRemovedSecret(t *testing.T, f smallFleet) {
	const variable, header = "word-in-a-variable", "word-in-a-header"
	stored := func() string { return f.cp.Kubectl("-n", "kube-system", "get", "configmaps", "-o", "json") }
	f.run(t, "config", "validate")
	withSecrets := strings.NewReplacer(
		"kind: ClusterConfiguration\n", "kind: ClusterConfiguration\nscheduler: {extraEnvs: [{name: CLOUD, value: "+variable+"}]}\n",
		"kind: KubeletConfiguration\n", "kind: KubeletConfiguration\nstaticPodURLHeader: {X-Key: ["+header+"]}\n",
	)
	f.write(t, "secrets.yaml", withSecrets.Replace(f.read(t, "fleet.yaml")))
	wantAbsent(t, f.lab.Slipway("apply", "--yes", "-f", "secrets.yaml").Succeed(), variable, header)
	wantContains(t, stored(), variable, header)

	wantAbsent(t, f.apply(t), variable, header)
	left := stored()
	wantContains(t, left, "History", "hidden-")
	wantAbsent(t, left, variable, header)
	wantAbsent(t, f.worker.ReadFile("/var/lib/kubelet/config.yaml"), header)
	wantStatus(t, f.start(t, "diff").Wait(), 0, "Nothing differs")
}

const noisyCommand = `head -c 100000 /dev/zero | tr '\0' x
echo
echo "joining with $(cat /root/token)"
printf '\033]0;a new title\007\033[2J\033[31min red\033[0m\n'
cat /root/key.pem
echo the last line
test -e /root/mended
`

func testOutputOfACommand(t *testing.T, f smallFleet) {
	token := strings.TrimSpace(f.cp.Run("slipway", "token", "create"))
	_, tokenSecret, _ := strings.Cut(token, ".")
	key := f.cp.Run("openssl", "genpkey", "-algorithm", "ed25519")
	f.worker.WriteFile("/root/token", token)
	f.worker.WriteFile("/root/key.pem", key)
	f.worker.WriteFile("/root/noisy", noisyCommand)
	wantFitToShow := func(status int) {
		t.Helper()
		result := f.start(t, "reboot", "--yes", "--hosts", "w1", "--if-required", "--run", "sh /root/noisy").Wait()
		wantStatus(t, result, status, "xxx [cut]", "joining with", "[w1] in red\n", "[w1] the last line\n")
		wantAbsent(t, result.Stdout+result.Stderr, tokenSecret, "\x1b", "\a", "a new title", strings.Split(key, "\n")[1])
	}
	// A failure quotes the last lines once more.
	wantFitToShow(1)
	f.worker.WriteFile("/root/mended", "")
	wantFitToShow(0)
}
