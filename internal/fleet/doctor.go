package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"slipway/internal/check"
	"slipway/internal/cis"
	"slipway/internal/config"
	"slipway/internal/doctor"
	"slipway/internal/finding"
)

const examinationVersion = 1

// Examination is doctor's result for a fleet.
type Examination struct {
	Version int           `json:"version"`
	Status  doctor.Status `json:"status"`
	Hosts   []HostHealth  `json:"hosts"`
	// Findings are all the hosts', and those of the fleet as a whole.
	Findings finding.List `json:"findings"`
}

// HostHealth is one host's part of an Examination.
type HostHealth struct {
	Host   string        `json:"host"`
	Role   config.Role   `json:"role"`
	Status doctor.Status `json:"status"`
	Areas  []doctor.Area `json:"areas,omitempty"`
	CIS    []cis.Check   `json:"cis,omitempty"`
}

// Extras are the parts of an examination that must be asked for.
type Extras struct {
	// NetworkImage, if set, runs the pods that prove the pod network.
	NetworkImage string
	CIS          bool
}

// Examine runs doctor on every host that is to be present, and compares the list with the cluster.
func Examine(ctx context.Context, file *config.File, options Options, extras Extras) (Examination, error) {
	options.DryRun = true
	r, err := newRun(file, options)
	if err == nil {
		err = r.readInputs()
	}
	if err != nil {
		return Examination{}, err
	}
	defer r.disconnect()
	found := r.connect(ctx)
	if err := r.sendSlipway(ctx); err != nil {
		return Examination{}, err
	}
	present := r.present()
	result := Examination{Version: examinationVersion, Hosts: make([]HostHealth, len(present))}
	ofHosts := make([]finding.List, len(present))
	each(present, atOnce, func(h *host) {
		i := slices.Index(present, h)
		result.Hosts[i] = HostHealth{Host: h.label(), Role: h.Role, Status: doctor.NotExamined}
		if h.unreachable != nil {
			return
		}
		var own doctor.Result
		args := []string{"doctor", "--output=json", "--ignore=" + strings.Join(append([]string{check.EndOfLifeCheck}, r.Ignored...), ",")}
		if extras.CIS {
			args = append(args, "--cis")
		}
		if err := h.ask(ctx, nil, &own, args...); err != nil {
			ofHosts[i] = finding.List{finding.Errorf(hostFinding, "it cannot be examined").Quoting(err.Error()).At(h.place).
				Next("if it is not a node yet, `slipway apply -f %s` makes it one", file.Name)}
			return
		}
		result.Hosts[i].Status, result.Hosts[i].Areas, result.Hosts[i].CIS, ofHosts[i] = own.Status, own.Areas, own.CIS, own.Findings
	})
	for _, shared := range gather(present, ofHosts) {
		found = append(found, about(shared.Finding, shared.hosts...))
	}
	found = append(found, r.examineList(ctx)...)
	r.adviceForOperator(found)
	if extras.NetworkImage != "" {
		found = append(found, doctor.PodTraffic(ctx, cmp.Or(r.cluster, new(cluster)).api, extras.NetworkImage)...)
	}
	found = filter(found, func(f finding.Finding) bool { return !finding.Ignored(r.Ignored, f.Name) })
	result.Findings = slices.Concat(finding.List{}, found.With(finding.Error), found.With(finding.Warning))
	result.Status = doctor.StatusOf(found)
	return result, ctx.Err()
}

// examineList leaves a cluster that does not answer to the hosts' own findings.
func (r *run) examineList(ctx context.Context) finding.List {
	if err := r.survey(ctx); err != nil {
		return finding.From(err)
	}
	if r.running() == "" {
		return nil
	}
	// The end of life is the cluster's, so the hosts were told to leave it out.
	found := append(check.EndOfLife(r.cluster.spec.Release, time.Now()), slices.Concat(check.PlacementOn(r.cluster.nodes, r.manifests), r.unequalFiles())...)
	if !slices.ContainsFunc(r.present(), func(h *host) bool { return h.unreachable != nil }) {
		found = slices.Concat(r.refuseHosts(), r.refuseNodes(), found)
	}
	return found
}
