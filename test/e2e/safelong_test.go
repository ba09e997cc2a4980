//go:build e2e && long && linux

package e2e

import (
	"strings"
	"testing"

	"slipway/test/harness"
)

// smallFleet is a control plane and a worker. A subtest that applies a change leaves it in the file, so each finds the fleet settled.
type smallFleet struct {
	*fleetFile
	cp, worker *harness.Host
}

const (
	smallQuota   = 32
	staticToken  = "static-word-of-the-robot"
	ownKeysDir   = pkiDir + "own/"
	flagsOfFiles = `controllerManager:
  extraArgs:
  - {name: tls-cert-file, value: ` + ownKeysDir + `serving.crt}
  - {name: tls-private-key-file, value: ` + ownKeysDir + `serving.key}
apiServer:
  extraArgs:
  - {name: token-auth-file, value: ` + ownKeysDir + `tokens.csv}
`
)

func buildSmallFleet(t *testing.T) smallFleet {
	lab := harness.New(t)
	hosts := lab.Hosts([]string{"cp1", "w1"}, harness.SSH(), harness.Version(prebuiltFrom), harness.AlsoVersions(prebuiltTo))
	cp, worker := hosts[0], hosts[1]
	cp.WriteFile(ownKeysDir+"tokens.csv", staticToken+",robot,1\n")
	cp.Run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=cp1", "-keyout", ownKeysDir+"serving.key", "-out", ownKeysDir+"serving.crt")
	f := &fleetFile{
		lab:     lab,
		hosts:   []string{fleetLine(cp, "control-plane", "taints: []"), fleetLine(worker, "worker")},
		fleet:   "rollout: {skipDrain: true}\n",
		cluster: withQuota(smallQuota) + flagsOfFiles,
	}
	f.apply(t)
	lab.PodNetwork(cp)
	lab.WaitReady(cp, worker)
	return smallFleet{f, cp, worker}
}

// TestNothingIsLostOrLeaked gives a running fleet wrong inputs, secrets, and too little room.
func TestNothingIsLostOrLeaked(t *testing.T) {
	f := buildSmallFleet(t)
	run := func(name string, test func(*testing.T, smallFleet)) {
		t.Run(name, func(t *testing.T) { test(t, smallFleet{f.fleetFile, f.cp.For(t), f.worker.For(t)}) })
	}
	run("a second file is not dropped", testSecondFile)
	run("a pipe or a huge file is refused at once", testUnreadableInputs)
	run("settings on which a component exits are an error", testClashesInAFleet)
	run("an anchor of another document is named", testLostAnchor)
	run("a revoked host key is refused", testRevokedHostKey)
	run("a renewal refuses before it writes", testRenewalRefusesFirst)
	run("adopt gives git no secret and other hosts no key", testAdoptedSecrets)
	run("a Secret in a second document is not shown", testSecretInASecondDocument)
	run("a removed secret leaves the history", testRemovedSecret)
	run("a command's output is fit to show", testOutputOfACommand)
	run("prune leaves what is shared and what holds data", testPruneKeeps)
	run("a backup folder without room is refused", testFullBackupFolder)
	run("a schedule works in GMT", testScheduleInGMT)
	run("skipDrain does not cover a reboot", testRebootDrains)
	// The worker is gone after this one.
	run("skipDrain does not cover a removal", testRemovalDrains)
	run("Secrets are stored again only if they fit", testSecretsAndTheQuota)
	run("an upgrade's copy is a real backup", testCopyOfAnUpgrade)
}

func wantAbsent(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, text)
		}
	}
}
