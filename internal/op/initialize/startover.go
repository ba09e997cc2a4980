package initialize

import (
	"context"
	"slices"
	"strconv"
	"time"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/cri"
	"slipway/internal/etcd"
	"slipway/internal/host"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
)

const stepStartOver = "start-over"

// etcdStartedEmpty reports whether all that is in etcd's folder came from this unfinished init.
func etcdStartedEmpty(v plan.View, spec *config.Spec) (bool, error) {
	dir := spec.Cluster.Etcd.Local.DataDir
	empty, err := v.Remember("empty:"+dir, func() (string, error) { return strconv.FormatBool(!host.Exists(dir + "/member")), nil })
	return empty == "true", err
}

// planStartOver sets aside the first attempt's data when etcd cannot start from it, or when it contradicts a corrected config:
// etcd remembers its member's name and address, and the API server its Services' range.
func planStartOver(_ context.Context, v plan.View, spec *config.Spec) ([]plan.Change, error) {
	if spec.ExternalEtcd() || !v.Wrote(spec.Layout.Manifest(layout.Etcd)) {
		return nil, nil
	}
	data := spec.Cluster.Etcd.Local.DataDir + "/member"
	if ours, err := etcdStartedEmpty(v, spec); err != nil || !ours || !host.Exists(data) {
		return nil, err
	}
	contradicts := func(component string, flags ...string) bool {
		old := node.Manifest(v, spec.Layout, component)
		next, err := render.StaticPod(spec, component)
		return old != nil && err == nil && slices.ContainsFunc(flags, func(flag string) bool { return render.FlagValue(old, flag) != render.FlagValue(next, flag) })
	}
	var why string
	switch {
	case contradicts(layout.Etcd, "name", "initial-advertise-peer-urls") || contradicts(layout.APIServer, "service-cluster-ip-range"):
		why = "made for another name, address or service range"
	case etcd.LogIsEmpty(spec.Cluster.Etcd.Local.DataDir):
		why = "cut off before its first entry"
	default:
		return nil, nil
	}
	aside := data + ".before-" + time.Now().UTC().Format("20060102T150405")
	return []plan.Change{plan.Action{
		Name:         "move the first attempt's etcd data, " + why + ", to " + aside,
		Irreversible: true,
		Do: func(ctx context.Context) error {
			service, err := host.Kubelet()
			if err != nil {
				return err
			}
			if err := service.Stop(ctx); err != nil {
				return err
			}
			if err := cri.With(spec.Node.CRISocket, func(runtime *cri.Runtime) error { return runtime.RemovePods(ctx) }); err != nil {
				return err
			}
			return atomicfile.Rename(data, aside)
		},
	}}, nil
}
