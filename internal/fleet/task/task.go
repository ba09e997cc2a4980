// Package task is a fleet's half on the host. The operator's slipway starts the host's, and sends it
// one Request on standard input, which keeps secrets out of command lines and off the disk.
package task

import (
	"context"
	"encoding/json"
	"io"
	"slices"

	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/host"
	"slipway/internal/node"
	"slipway/internal/node/files"
	"slipway/internal/op/apply"
	"slipway/internal/op/restore"
	"slipway/internal/op/rotate"
	"slipway/internal/op/save"
	"slipway/internal/op/upgrade"
	"slipway/internal/release"
	"slipway/internal/rotation"
)

// Command is the hidden command that serves a Request.
const Command = "fleet-task"

// A bundle may bring an older slipway, so a Request has the lowest version that says all it must.
const (
	FirstVersion = 1
	// Version added files, pools, registries and the pod network, and the kinds from Place on.
	Version = 2
)

// Kind says what is asked of a host.
type Kind string

// The kinds. Look gives Facts, Configure an apply.Result, Inspect a Condition, Describe a Description,
// Backup a backup.Manifest, AddUser a kubeconfig, and BeginRotation a rotation.Rotation.
const (
	Hold           Kind = "hold"
	Look           Kind = "look"
	Preflight      Kind = "preflight"
	Init           Kind = "init"
	UploadCerts    Kind = "upload-certs"
	Join           Kind = "join"
	Configure      Kind = "configure"
	Upgrade        Kind = "upgrade"
	RestartKubelet Kind = "restart-kubelet"
	Reset          Kind = "reset"

	Place           Kind = "place"
	PutOnPath       Kind = "put-on-path"
	Inspect         Kind = "inspect"
	Describe        Kind = "describe"
	RunCommand      Kind = "run-command"
	Reboot          Kind = "reboot"
	Backup          Kind = "backup"
	AddUser         Kind = "add-user"
	BeginRotation   Kind = "begin-rotation"
	Rotate          Kind = "rotate"
	RewriteSecrets  Kind = "rewrite-secrets"
	SaveAside       Kind = "save-aside"
	ReadMember      Kind = "read-member"
	CopyMember      Kind = "copy-member"
	CheckRecovery   Kind = "check-recovery"
	Recover         Kind = "recover"
	RehearseChange  Kind = "rehearse-change"
	RehearseUpgrade Kind = "rehearse-upgrade"
	LookAhead       Kind = "look-ahead"
)

// Request is one task.
type Request struct {
	Version int      `json:"version"`
	Kind    Kind     `json:"kind"`
	DryRun  bool     `json:"dryRun"`
	Ignored []string `json:"ignored"`
	// Operator is who asks, for the message that a second one gets.
	Operator string `json:"operator"`

	// The file goes as it was written, so that findings have its lines.
	FileName string           `json:"fileName"`
	FileText []byte           `json:"fileText"`
	Host     config.FleetHost `json:"host"`
	// Files are the host's share of the fleet's.
	Files files.Set `json:"files,omitempty"`
	// Cluster and Settings stand in for the file's documents where they are set.
	Cluster  *config.ClusterConfiguration `json:"cluster"`
	Settings *config.Settings             `json:"settings"`
	// Stored is the cluster's config, for the tasks that do not read it themselves: Preflight and UploadCerts.
	Stored config.Stored `json:"stored"`

	// Kubernetes is the version that the fleet is to run.
	Kubernetes string `json:"kubernetes"`
	// BundledTags are those of the host's bundle, which is not installed yet when the plan is made.
	BundledTags release.BundledTags `json:"bundledTags,omitempty"`
	// Trial and EtcdTag are as in upgrade.Options.
	Trial   upgrade.Trial `json:"trial,omitempty"`
	EtcdTag string        `json:"etcdTag,omitempty"`
	// Approved is the preview of Configure that the operator agreed to. It is nil when there was none.
	Approved *apply.Result `json:"approved,omitempty"`
	// First marks the host that founds the cluster, or that leads its upgrade.
	First          bool             `json:"first"`
	Edits          apply.EditPolicy `json:"edits"`
	Discovery      config.Discovery `json:"discovery"`
	CertificateKey string           `json:"certificateKey"`

	// Command is for RunCommand's shell.
	Command string `json:"command,omitempty"`
	// BootID is the boot that Reboot is to end.
	BootID          string        `json:"bootID,omitempty"`
	WithoutSnapshot bool          `json:"withoutSnapshot,omitempty"`
	User            User          `json:"user,omitzero"`
	Choice          rotate.Choice `json:"choice,omitzero"`
	Rotation        rotate.Task   `json:"rotation,omitzero"`
	// Log is the survivor's, and Leaving has the peer URLs of the other survivors.
	Log     etcd.Log `json:"log,omitzero"`
	Leaving []string `json:"leaving,omitempty"`
	// Path is where SaveAside and Recover leave their backup.
	Path string `json:"path,omitempty"`
	// KeepFiles has Configure leave a fleet's files alone, for a run that has no fleet's file.
	KeepFiles bool `json:"keepFiles,omitempty"`
}

// Serve reads a Request and carries it out. The result is nil for a kind that has none. data takes a backup.
func Serve(ctx context.Context, input io.Reader, data io.Writer, options node.Options) (result any, err error) {
	var r Request
	if err := json.NewDecoder(input).Decode(&r); err != nil || r.Version < FirstVersion || r.Version > Version {
		return nil, finding.Errorf("", "this host's slipway does not understand the operator's").
			Next("create the bundle again, with the slipway that runs apply")
	}
	if err := host.Privileged().Err(); err != nil {
		return nil, err
	}
	options.DryRun = r.DryRun
	if r.Kind == Hold {
		return nil, hold(ctx, input, r.Operator, options.Report)
	}
	if !r.DryRun && !slices.Contains([]Kind{Inspect, Describe, Backup, AddUser}, r.Kind) {
		unlock, err := takeTurn(ctx, options.Report)
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	switch r.Kind {
	case Look:
		return r.look(ctx, options.Program)
	case Preflight:
		return nil, r.preflight(ctx, options)
	case Place:
		return nil, r.place(ctx, options)
	case Init:
		return nil, r.init(ctx, options)
	case UploadCerts:
		return nil, r.uploadCerts(ctx, options)
	case Join:
		return nil, r.join(ctx, options)
	case Configure:
		return r.configure(ctx, options)
	case Upgrade:
		return nil, r.upgrade(ctx, options)
	case RehearseChange:
		return nil, r.rehearseChange(ctx, options)
	case RehearseUpgrade:
		return nil, r.rehearseUpgrade(ctx, options)
	case LookAhead:
		return nil, r.lookAhead(ctx, options)
	case RestartKubelet:
		return nil, restartKubelet(ctx)
	case Reset:
		return nil, r.reset(ctx, options)
	case PutOnPath:
		putOnPath(options)
		return nil, nil
	case Inspect:
		return r.inspect(ctx)
	case Describe:
		return r.describe(ctx, options.Program)
	case RunCommand:
		return nil, r.runCommand(ctx, options.Report)
	case Reboot:
		return nil, r.reboot(ctx)
	case Backup:
		return save.Run(ctx, func(fill func(io.Writer) error) error { return fill(data) }, save.Options{Options: options, WithoutSnapshot: r.WithoutSnapshot})
	case SaveAside:
		return nil, r.saveAside(ctx, options)
	case ReadMember:
		return readMember(ctx, options.Program)
	case CopyMember:
		return nil, r.copyMember(ctx)
	case CheckRecovery:
		return nil, restore.CheckRecovery(ctx, r.Path, r.Leaving, restore.Options{Options: options, Ignored: r.Ignored})
	case Recover:
		return nil, restore.Recover(ctx, restore.Recovery{Path: r.Path, Log: r.Log}, host.Layout(), restore.Options{Options: options, Ignored: r.Ignored})
	case BeginRotation:
		return rotate.Begin(ctx, r.Choice, options)
	case Rotate:
		return nil, rotate.Run(ctx, r.Rotation, options)
	case RewriteSecrets:
		return nil, rotate.Rewrite(ctx, r.Rotation.Rotation.Pairs[rotation.Encryption].New.Provider, options)
	case AddUser:
		return r.addUser(ctx, options.Program)
	}
	return nil, finding.Errorf("", "there is no task %q", r.Kind)
}
