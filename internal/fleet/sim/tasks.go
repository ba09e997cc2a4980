package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"slipway/internal/bundle"
	"slipway/internal/condition"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/fleet/agent"
	"slipway/internal/identity"
	"slipway/internal/node"
	nodefiles "slipway/internal/node/files"
	"slipway/internal/op/members"
	"slipway/internal/remote"
	"slipway/internal/ui"
)

// Run decodes a real task, has the modelled host serve it, and answers as the real agent does.
func (c *conn) Run(ctx context.Context, command remote.Command) error {
	if command.Args[1] != agent.Command {
		return nil // it tidies a folder
	}
	asked, ignored, err := agent.Decode(command.Stdin)
	if err != nil {
		return err
	}
	out := json.NewEncoder(command.Stdout)
	if _, holds := asked.(agent.Hold); holds {
		return c.hold(ctx, command.Stdin, func() { _ = out.Encode(ui.Event{Type: "progress"}) })
	}

	if _, fed := asked.(agent.KeepBackups); fed {
		_, _ = io.Copy(io.Discard, command.Stdin) // the sender's call comes first, so that the calls keep their order
	}
	var events []ui.Event
	err = c.call(ctx, describe(asked), func(t *task) error {
		t.ignored = ignored
		result, err := t.serve(asked)
		if err == nil {
			t.events = append(t.events, ui.Event{Type: "result", Result: json.RawMessage(result)})
		}
		events = t.events
		return err
	})
	if errors.As(err, new(errLost)) || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	if err != nil {
		for _, f := range finding.From(err) {
			events = append(events, ui.Event{Type: "finding", Finding: &f})
		}
	}
	for _, event := range events {
		_ = out.Encode(event) // the reader takes all
	}
	return err
}

// Upload notes which bundle is staged, and finds every other file there already.
func (c *conn) Upload(_ context.Context, file remote.File) (sent bool, err error) {
	if file.Path != agent.StagingDir()+"/"+bundle.ManifestName {
		return false, nil
	}
	manifest := must(io.ReadAll(must(file.Open())))
	c.session.w.mu.Lock()
	defer c.session.w.mu.Unlock()
	c.m.staged = manifest
	return true, nil
}

// describe names a task in the story.
func describe(asked agent.Task) string {
	switch asked := asked.(type) {
	case agent.Rotate:
		return fmt.Sprintf("Rotate to stage %d", asked.Stage)
	case agent.Stop:
		return fmt.Sprintf("Stop through part %d", asked.Through)
	case agent.Install:
		return fmt.Sprint("Install ", asked.Parts)
	case agent.Upgrade:
		return fmt.Sprintf("Upgrade to %s (first: %t, trial: %q)", asked.Kubernetes, asked.First, asked.Trial)
	}
	return agent.KindOf(asked)
}

const none = "{}"

func answer[T any](value T, err error) (string, error) { return encode(value), err }

func wishOf(c agent.Config) wish {
	return wish{c.FileText, c.Cluster, c.Settings, c.EtcdPlace, c.PodRangeChange}
}

func moveOf(u agent.Upgrade) move { return move{u.Kubernetes, u.First, u.Trial, u.EtcdTag} }

// serve gives the answer as JSON.
func (t *task) serve(asked agent.Task) (string, error) {
	if change, isChange := asked.(agent.Change); isChange {
		return none, t.carryOut(change)
	}
	t.dryRun = true
	switch asked := asked.(type) {
	case agent.Look:
		facts := t.facts()
		t.m.addServiceFacts(&facts)
		t.m.addAddressFacts(&facts)
		return answer(facts, nil)
	case agent.Inspect:
		return answer(agent.Machine{BootID: t.m.bootID()}, nil)
	case agent.Describe:
		own, _ := specOf(asked.Stored).OwnDocuments()
		return answer(agent.Description{Cluster: own, PatchesDir: nodefiles.DefaultPatchesDir}, nil)
	case agent.PlanKey:
		return answer(agent.PlanFacts{Key: []byte(t.m.name + asked.ID), Begun: t.m.begunPlan == asked.ID}, nil)
	case agent.ReadPlaced:
		return answer(agent.Placed{}, nil)
	case agent.Preflight:
		return none, t.preflight()
	case agent.PreviewInstall:
		return answer(t.installBundle(manifestIn(asked.Manifest), asked.Parts))
	case agent.CompareExtras:
		return answer(t.compareExtras(asked))
	case agent.FindImages:
		return answer(t.findImages(asked.Images), nil)
	case agent.CompareBundle:
		return answer(agent.BundleDifferences{}, nil) // the model's hosts have their own runtimes, and images have no content
	case agent.PreviewConfigure:
		if asked.Move != nil {
			return answer(t.moveNode(asked.Config, ""))
		}
		return answer(t.configure(wishOf(asked.Config), nil))
	case agent.PreviewEtcdHost:
		if asked.Configure.Move != nil {
			return answer(t.moveEtcdHost(asked.Configure, ""))
		}
		return answer(t.configureEtcdHost(asked.Configure))
	case agent.CheckNewMember, agent.CheckLeavingMember:
		return none, nil // the model's hosts have no ports, no folders of strangers and no hand edits
	case agent.ReadEtcdCA:
		return answer(t.readEtcdCA(), nil)
	case agent.PreviewConversion:
		return none, t.moveKubelet(wishOf(asked.Move.Config), asked.Move.Stored)
	case agent.PreviewTakeOver:
		return answer(t.checkTakeOver())
	case agent.ReadServiceCA:
		return none, nil
	case agent.PreviewUpgrade:
		return none, t.upgrade(moveOf(asked.Upgrade))
	case agent.PreviewBalancer:
		return none, t.balance(asked.Set.Backends, asked.Set.Store)
	case agent.PreviewFirewall:
		return answer(t.previewFirewall(asked), nil)
	case agent.CheckEnforcement:
		return answer(t.m.checkEnforcement(), nil)
	case agent.CheckProxyMode:
		return answer(t.m.proxyState(), nil)
	case agent.ReadEtcd:
		t.w.session.lookedAt = time.Now()
		return answer(t.w.health(t.m))
	case agent.MeasureEtcd:
		health, err := t.w.health(t.m)
		return answer(members.Status{Members: health}, err)
	case agent.CheckDefragment:
		_, err := t.w.health(t.m)
		return none, err
	case agent.CheckFamily:
		return answer(finding.List{}, nil) // the model's hosts have both families
	case agent.ReadPodNetwork:
		return answer(t.readPodNetwork(), nil)
	case agent.ReadMember:
		return answer(t.readMember())
	case agent.ReadMovedMember:
		return answer(t.readMovedMember(asked.Move), nil)
	case agent.NewKeys:
		return answer(t.beginRotation(asked.Choice))
	case agent.ReadKeys:
		return answer(t.m.rotation.Rotation, nil)
	case agent.CountSecrets:
		return answer(t.countSecrets())
	case agent.ListBackups:
		return answer(t.listBackups(), nil)
	case agent.TryBackup:
		return answer(t.tryBackup())
	case agent.TryPulls:
		return answer(t.tryPulls(asked.Images), nil)
	case agent.ProveServices:
		return answer(t.proveServices(), nil)
	case agent.SendBackups:
		return none, t.sendBackups()
	case agent.CheckStop:
		return none, nil
	case agent.ListRunning, agent.ListStrayCopies:
		return "null", nil // the model's pod has no containers, and its copies have no keys
	case agent.ListExpired:
		return answer(t.listExpired(), nil)
	case agent.PreviewDestroy:
		return none, t.previewDestroy(asked.Destroy)
	case agent.ReadControlPlane:
		return none, t.readControlPlane()
	case agent.BackupFor:
		return none, t.sendBackupFor()
	case agent.Backup:
		return none, t.sendBackup(asked.NeedQuorum)
	}
	panic(fmt.Sprintf("the simulator does not model the task %T", asked))
}

func (t *task) carryOut(asked agent.Change) error {
	switch asked := asked.(type) {
	case agent.Install:
		_, err := t.installBundle(manifestIn(t.m.staged), asked.Parts)
		return err
	case agent.UnpinExtras:
		return t.unpinExtras(asked.Names)
	case agent.Init:
		return t.found(wishOf(asked.Config))
	case agent.UploadCerts:
		return t.uploadCerts()
	case agent.Join:
		return t.join(*asked.Discovery.BootstrapToken, asked.Host.ControlPlane())
	case agent.Reset:
		return t.leave(asked)
	case agent.BeginPlan:
		return t.run(t.does(func() { t.m.begunPlan = asked.ID }))
	case agent.Tidy:
		t.m.uid = asked.UID
		return nil
	case agent.AdmitAddresses, agent.RefreshKubelet: // the model's certificates have no names, and its static pods no status
		return t.openHost(node.NoJournal, condition.Move)
	case agent.Move:
		t.rescues = asked.Rescues
		_, err := t.moveNode(asked.Config, asked.From)
		return err
	case agent.MoveEtcdHost:
		_, err := t.moveEtcdHost(asked.Configure, asked.From)
		return err
	case agent.Regroup:
		return t.regroup(asked.Goal)
	case agent.EndMove:
		return t.run(t.does(func() { t.m.moving = nil }))
	case agent.Configure:
		if asked.Move != nil {
			return t.followMove(asked)
		}
		_, err := t.configure(wishOf(asked.Config), asked.Approved)
		return err
	case agent.SettleProxyMode:
		return t.settleProxyMode(asked)
	case agent.JoinEtcd:
		return t.joinMember(asked)
	case agent.RetireMember:
		return t.retireMember(asked.Stored)
	case agent.ConfigureEtcdHost:
		_, err := t.configureEtcdHost(asked)
		return err
	case agent.Upgrade:
		return t.upgrade(moveOf(asked))
	case agent.MarkConversion:
		return t.markConversion(asked.Done)
	case agent.MoveKubelet:
		return t.moveKubelet(wishOf(asked.Config), asked.Stored)
	case agent.RemoveProxy:
		return t.removeProxy()
	case agent.PrepareTakeOver:
		return t.prepareTakeOver(asked.Task)
	case agent.ShareEtcdCA:
		return t.shareEtcdCA()
	case agent.TakeOverEtcd:
		return t.takeOver(asked)
	case agent.PrepareFamily:
		return t.prepareFamily()
	case agent.ClearFamily:
		return t.clearFamily(asked.Family)
	case agent.RenewPodNetwork:
		return t.renewPodNetwork()
	case agent.DropOldRoutes:
		return nil // the model has no routes
	case agent.RestartKubelet:
		return t.run(t.does(t.startKubelet))
	case agent.SetBalancer:
		return t.balance(asked.Backends, asked.Store)
	case agent.OpenFirewall:
		return t.openFirewall(asked.Rules)
	case agent.CloseFirewall:
		return t.closeFirewall(asked.Rules)
	case agent.RehearseChange:
		return t.rehearse("")
	case agent.RehearseUpgrade:
		return t.rehearse(asked.Upgrade.Kubernetes)
	case agent.Stop:
		return t.stop(asked)
	case agent.Start:
		return t.start(asked)
	case agent.Destroy:
		return t.destroy(asked)
	case agent.Reboot:
		return t.reboot(asked.BootID)
	case agent.Rotate:
		if asked.Effects().ReplacesCA && !t.w.rotating() {
			t.judgeTimers()
		}
		return t.rotate(asked.Task)
	case agent.RewriteSecrets:
		return t.rewriteSecrets()
	case agent.Renew:
		return t.renew(asked.Restart)
	case agent.RemoveMember:
		return t.removeMember(asked.ID.String(), asked.Force)
	case agent.Defragment:
		return t.defragment()
	case agent.SaveAside:
		return t.saveAside(asked.Path, true)
	case agent.ResumeBackups:
		return t.resumeBackups()
	case agent.BorrowImages:
		return t.borrowImages(true)
	case agent.ReturnImages:
		return t.borrowImages(false)
	case agent.KeepBackups:
		return t.keepBackups(asked.Copies)
	case agent.CopyMember:
		return t.copyMember(asked)
	case agent.PrepareRecovery:
		return t.prepareRecovery(asked)
	case agent.Recover:
		return t.recoverEtcd(asked.Recovery)
	case agent.FinishRecovery:
		return t.finishRecovery()
	case agent.LeaveEtcd:
		return t.leaveEtcd()
	case agent.RejoinEtcd:
		return t.rejoinEtcd(asked.ClientURLs, asked.Servers)
	}
	panic(fmt.Sprintf("the simulator does not model the task %T", asked))
}

func (t *task) facts() agent.Facts {
	m := t.m
	facts := agent.Facts{
		Name: m.name, Address: m.address, OtherAddress: m.ipv6Address(), Joined: m.joined(), Kubelet: m.kubelet,
		Sources: []netip.Addr{netip.MustParseAddr(m.address)}, Firewall: m.firewalled,
		Cluster:    identity.Cluster{UID: m.uid, CAs: m.kubeletKeys.pins(), FormerCAs: m.rotation.FormerCAs},
		Unfinished: m.unfinished, Recovering: m.recovering(), Rejoining: m.held, Regrouping: m.regrouping,
		PinsExtras: len(m.pinned) > 0,
	}
	if !m.hasKubeletConf && m.began(node.Join) {
		facts.Cluster.CAs = m.keys[clusterCA].pins()
	}
	if m.destroying != nil {
		facts.Joined, facts.Cluster, facts.Destroying = false, m.destroying.Cluster, m.destroying
		return facts
	}
	facts.Stopped = m.stopped
	if m.etcdHost {
		facts.EtcdHost, facts.Cluster.CAs, facts.RunningKubelet = true, m.recordedCAs, m.runningKubelet
		m.addEtcdFacts(&facts)
		facts.Rotation = m.rotation
		facts.Rotation.Rotation = m.rotation.WithoutSecrets()
	}
	if !facts.Joined {
		return facts
	}
	facts.Parts, facts.Converting = m.parts(), m.converting
	facts.Backends, facts.Rotation = sorted(m.backends), m.rotation
	facts.Rotation.Rotation = m.rotation.WithoutSecrets()
	if !m.hasServer {
		return facts
	}
	facts.Endpoint = &config.APIEndpoint{AdvertiseAddress: m.address, BindPort: config.DefaultBindPort}
	facts.APIServer, facts.Emulates, facts.Encrypts = m.programs, m.emulates, m.encrypts()
	facts.ChangesPodRanges = m.flags.changesPodRanges
	facts.AdminConf = m.keys[clusterCA].kubeconfig()
	m.addEtcdFacts(&facts)
	return facts
}
