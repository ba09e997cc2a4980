package agent

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"

	"slipway/internal/node/virtualip"
)

// kind is how one type of task is read and served.
type kind struct {
	name   string
	decode func(json.RawMessage) (Task, error)
	serve  func(context.Context, Task, env) (any, error)
}

// kinds has every task by its name.
var kinds = sync.OnceValue(func() map[string]kind {
	all := []kind{
		query(Hold{}), query(Look{}), query(Inspect{}), query(Describe{}), query(ReadPlaced{}), query(Examine{}),
		query(Preflight{}), query(PreviewInstall{}), query(CompareBundle{}), query(PreviewConfigure{}), query(PreviewUpgrade{}),
		query(PreviewBalancer{}), query(LookAhead{}), query(PreviewFirewall{}), query(CheckEnforcement{}),
		query(ReadEtcd{}), query(MeasureEtcd{}), query(ReadMember{}), query(CheckDefragment{}),
		query(NewKeys{}), query(ReadKeys{}), query(CountSecrets{}), query(ReadExpiries{}), query(AddUser{}), query(Backup{}),
		query(ListBackups{}), query(SendBackups{}), query(PlanKey{}),
		query(CheckNewMember{}), query(CheckLeavingMember{}), query(ReadEtcdCA{}), query(PreviewEtcdHost{}),
		query(ReadKubelet{}), query(PreviewConversion{}), change(MarkConversion{}), change(MoveKubelet{}), change(RemoveProxy{}),
		query(CheckProxyMode{}), change(SettleProxyMode{}),
		query(ReadControlPlane{}), query(BackupFor{}),
		query(CompareExtras{}), query(FindImages{}),
		query(TryPulls{}), query(TryBackup{}), query(ProveServices{}),
		query(CheckStop{}), query(ListRunning{}), query(ListExpired{}), query(PreviewDestroy{}), query(ListStrayCopies{}),

		query(CheckFamily{}), change(PrepareFamily{}), change(ClearFamily{}),
		change(Stop{}), change(Start{}), change(Destroy{}),
		change(Install{}), change(Place{}), change(Init{}), change(UploadCerts{}), change(Join{}), change(Reset{}), change(Tidy{}),
		change(Configure{}), change(Upgrade{}), change(RestartKubelet{}), change(SetBalancer{}), change(RehearseChange{}), change(RehearseUpgrade{}),
		change(RunCommand{}), change(Reboot{}), change(OpenFirewall{}), change(CloseFirewall{}),
		change(Rotate{}), change(RewriteSecrets{}), change(Renew{}), change(SetAutoRenewal{}),
		change(RemoveMember{}), change(Defragment{}),
		change(SaveAside{}), change(CopyMember{}), change(PrepareRecovery{}), change(Recover{}), change(FinishRecovery{}),
		change(AdmitAddresses{}), change(Move{}), change(MoveEtcdHost{}), change(RefreshKubelet{}), change(EndMove{}),
		change(LeaveEtcd{}), change(RejoinEtcd{}), query(ReadMovedMember{}), change(Regroup{}),
		change(JoinEtcd{}), change(RetireMember{}), change(ConfigureEtcdHost{}),
		query(PreviewTakeOver{}), change(PrepareTakeOver{}), change(TakeOverEtcd{}), query(ReadServiceCA{}), change(ShareEtcdCA{}),
		query(ReadPodNetwork{}), change(RenewPodNetwork{}), change(DropOldRoutes{}),
		change(ResumeBackups{}), change(KeepBackups{}), change(BeginPlan{}),
		change(BorrowImages{}), change(ReturnImages{}), change(UnpinExtras{}),
	}
	byName := map[string]kind{}
	for _, k := range all {
		byName[k.name] = k
	}
	return byName
})

// KindOf is the name under which a task travels: that of its type.
func KindOf(task Task) string { return reflect.TypeOf(task).Name() }

func decodeAs[T Task](text json.RawMessage) (Task, error) {
	var task T
	err := json.Unmarshal(text, &task)
	return task, err
}

func query[Out any, Q Query[Out]](example Q) kind {
	return kind{KindOf(example), decodeAs[Q], func(ctx context.Context, task Task, e env) (any, error) {
		return task.(Q).answer(ctx, e)
	}}
}

// A change waits for its turn, since that of a run which was killed goes on to its end.
func change[C Change](example C) kind {
	return kind{KindOf(example), decodeAs[C], func(ctx context.Context, task Task, e env) (any, error) {
		unlock, err := takeTurn(ctx, e)
		if err != nil {
			return nil, err
		}
		defer unlock()
		effects := task.(C).Effects()
		if effects.StopsMember && effects.ReplacesPods {
			stepDown(ctx)
		}
		if effects.StopsAPIServer || effects.StopsMember {
			if err := virtualip.StepAside(ctx); err != nil {
				return nil, err
			}
		}
		return None{}, task.(C).carryOut(ctx, e)
	}}
}
