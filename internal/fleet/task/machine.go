package task

import (
	"context"
	"os"
	"slices"
	"time"

	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/install"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
	"slipway/internal/plan"
	"slipway/internal/rotation"
)

// Condition is what status and reboot ask of a host. It takes longer to tell than Facts.
type Condition struct {
	BootID string `json:"bootID"`
	// RebootOwed reports that the host's packages ask for one.
	RebootOwed bool `json:"rebootOwed"`
	// Expiry is the certificate that ends first, and nil on a host with none.
	Expiry *Expiry `json:"expiry"`
	// Unfinished names the operations that stopped half way.
	Unfinished []node.Operation `json:"unfinished"`
	// Rotating names the keys of a rotation that is under way.
	Rotating []rotation.Subject `json:"rotating"`
}

// Expiry is the end of a certificate.
type Expiry struct {
	Certificate string    `json:"certificate"`
	Time        time.Time `json:"time"`
}

func (r Request) inspect(ctx context.Context) (c Condition, err error) {
	l := host.Layout()
	if c.BootID, err = host.BootID(); err != nil {
		return c, err
	}
	c.RebootOwed, c.Expiry = host.RebootOwed(ctx), nearestExpiry(l)
	c.Unfinished, err = node.UnfinishedOperations(l)
	if progress, _ := rotation.Read(os.ReadFile, node.CertificatesDir(l)); progress.Underway() { // Look has reported a damaged record
		c.Rotating = progress.Subjects()
	}
	return c, err
}

func nearestExpiry(l layout.Layout) (nearest *Expiry) {
	leaves, authorities, _ := creds.NewInventory(nil, "").Expiries() // doctor reports what cannot be read
	kubelet, _ := pki.ReadFile(os.ReadFile).Leaf(pki.KubeletCredential(l))
	for _, e := range slices.Concat(leaves, authorities, []creds.Expiry{{Name: layout.KubeletConf, Cert: kubelet}}) {
		if e.Cert != nil && (nearest == nil || e.Cert.NotAfter.Before(nearest.Time)) {
			nearest = &Expiry{e.Name, e.Cert.NotAfter}
		}
	}
	return nearest
}

// runCommand passes the command's output on line by line. It has no input, so a question fails and does not hang.
func (r Request) runCommand(ctx context.Context, report func(plan.Event)) error {
	const quoted = 10
	var last []string
	err := host.Shell(ctx, r.Command, func(line string) {
		report(plan.Event{Kind: plan.Noted, Step: "run", Text: line})
		last = append(last[max(0, len(last)-quoted+1):], line)
	})
	if err != nil {
		return finding.Errorf("RunFailed", "the command of --run failed (%v), so the host was not rebooted", err).Quoting(last...).
			Next("mend the cause, and run the same command again; the node stays out of service until then")
	}
	return nil
}

// reboot ends one boot and no other, however often it is asked.
func (r Request) reboot(ctx context.Context) error {
	if current, err := host.BootID(); err != nil || current != r.BootID {
		return err
	}
	return host.Reboot(ctx)
}

func putOnPath(options node.Options) {
	if err := install.PutOnPath(); err != nil {
		_ = judge(options, finding.List{finding.Warnf("", "slipway could not be put on the PATH").Quoting(err.Error())}) // a warning is no error
	}
}
