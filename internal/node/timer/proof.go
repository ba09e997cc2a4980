package timer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
	"slipway/internal/host"
)

// Finding is the name of every finding about a service.
const Finding = "SlipwayService"

// ProveFlag is the hidden flag with which a service's command changes nothing, and only shows that it could work. Its value is a Depth.
// It is a flag because a program that does not know it then fails, and does not do its real work.
const ProveFlag = "prove"

// Depth is how far a proof goes.
type Depth string

const (
	// Starts needs only the host: the program runs, and has the files and folders that it needs.
	// An API server or a store that is down must not hold up an apply, which may be what mends it.
	Starts Depth = "start"
	// Works also reads what the service reads from the cluster and from the store of backups.
	Works Depth = "work"
)

const (
	runtimeUnitDir = "/run/systemd/system/"
	proofTimeout   = 90 * time.Second
	quotedLines    = 6
)

// Proof is the outcome for one service.
type Proof struct {
	// Service is the unit's name without a suffix, such as slipway-backup.
	Service string `json:"service"`
	// Findings is empty for a service that works.
	Findings finding.List `json:"findings,omitempty"`
}

// ProveAll has systemd run each of slipway's services on this host, in a way that changes nothing.
// It also checks that systemd keeps each one going. A host without services gives no proofs.
func ProveAll(ctx context.Context) []Proof {
	var proofs []Proof
	for _, s := range installed() {
		proof := Proof{Service: s.name}
		if !s.keptGoing(ctx) {
			proof.Findings = finding.List{finding.Errorf(Finding, "%s is not both enabled and active", s.started()).
				Next("run `systemctl enable --now %s`", s.started())}
		}
		if err := s.prove(ctx, Works); err != nil {
			proof.Findings = append(proof.Findings, finding.From(err)...)
		}
		proofs = append(proofs, proof)
	}
	return proofs
}

// Failed reports each of this host's services whose last run failed. It runs nothing.
func Failed(ctx context.Context) (found finding.List, err error) {
	for _, s := range installed() {
		for _, name := range slices.Compact([]string{s.name + ".service", s.started()}) {
			unit, err := host.ServiceNamed(name)
			if err != nil {
				return found, err
			}
			status, err := unit.Status(ctx)
			if err != nil {
				return found, err
			}
			if status.Failed {
				found = append(found, finding.Warnf(Finding, "%s has failed", name).Quoting(lastWords(ctx, name, status.Since)...).
					Next("see `%s`; mend the cause, and run `%s`", unit.Hints().Log, unit.Hints().Restart))
			}
		}
	}
	return found, nil
}

// prove runs a short-lived copy of the unit. The unit itself may be at work, and starting it would do that work.
func (s service) prove(ctx context.Context, depth Depth) error {
	failure := finding.Errorf(Finding, "systemd cannot run %s.service", s.name).
		Next("mend the cause, and run `%s`; `systemctl cat %s` shows the unit and its drop-ins", s.installedBy(), s.name)
	original, err := host.Systemctl(ctx, "cat", s.name+".service")
	if err != nil {
		return failure.Quoting(err.Error())
	}
	text, err := proofUnit(s.name, original, depth)
	if err != nil {
		return failure.Quoting(err.Error())
	}
	name := "slipway-proof-" + strings.ToLower(rand.Text()[:10]) + ".service"
	if err := atomicfile.Write(runtimeUnitDir+name, []byte(text), 0o600); err != nil { // a drop-in may hold a secret
		return failure.Quoting(err.Error())
	}
	defer os.Remove(runtimeUnitDir + name)
	_, err = host.Systemctl(ctx, "start", name)
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	said := lastWords(ctx, name, time.Time{})
	if len(said) == 0 {
		said = []string{err.Error()}
	}
	return failure.Quoting(said...)
}

var (
	execStart = regexp.MustCompile(`(?m)^ExecStart=(.+)$`)
	// otherSection starts settings that are not about the process, such as an OnFailure that pages someone.
	otherSection = regexp.MustCompile(`(?m)^[ \t]*\[(Unit|Install)\]`)
)

// proofSettings follow the unit's own. The empty ones drop the commands that a drop-in has added.
const proofSettings = `

[Unit]
Description=Proof of %s
CollectMode=inactive-or-failed

[Service]
Type=oneshot
Restart=no
RemainAfterExit=no
RuntimeDirectoryPreserve=yes
StandardOutput=journal
StandardError=journal
TimeoutStartSec=%.0f
ExecCondition=
ExecStartPre=
ExecStartPost=
ExecStop=
ExecStopPost=
ExecStart=
ExecStart=%s --%s=%s
`

// proofUnit keeps the environment and the confinement of a unit and its drop-ins, as `systemctl cat` prints them.
// The command is the first, which slipway wrote: a drop-in's own might ignore the flag, and do real work.
func proofUnit(name, original string, depth Depth) (string, error) {
	command := execStart.FindStringSubmatch(original)
	if command == nil {
		return "", errors.New("the unit has no command")
	}
	kept := otherSection.ReplaceAllString(original, "[X-$1]") // systemd passes over a section with such a name
	return kept + fmt.Sprintf(proofSettings, name, proofTimeout.Seconds(), command[1], ProveFlag, depth), nil
}

// lastWords are the last lines that a unit's program, and systemd about it, have logged.
func lastWords(ctx context.Context, name string, since time.Time) []string {
	unit, err := host.ServiceNamed(name)
	if err != nil {
		return nil
	}
	host.SyncJournal(ctx)
	lines, _ := unit.Log(ctx, since) // the failure is reported all the same
	lines = slices.DeleteFunc(lines, routineLine.MatchString)
	for i := range lines {
		lines[i] = strings.TrimSpace(strings.TrimPrefix(lines[i], name+": "))
	}
	return lines[max(0, len(lines)-quotedLines):]
}

// routineLine matches what systemd says of any unit that fails, and of a proof's file.
var routineLine = regexp.MustCompile(`^(Starting|Started|Stopped|Failed to start) |Failed with result|Consumed .* CPU|` + runtimeUnitDir)
