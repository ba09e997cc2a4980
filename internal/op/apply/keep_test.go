package apply

import (
	"slices"
	"testing"

	"slipway/internal/config"
	"slipway/internal/encryption"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/node/staticpod"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func TestOnlyWhatTheOldServerCannotReadEndsTheWayBack(t *testing.T) {
	const firstIssuer, oldIssuer, lastIssuer = "https://a", "https://m", "https://z" // some releases sort them
	key, other, identity := encryption.NewKey(), encryption.NewKey(), encryption.Identity()
	type server struct {
		file      string
		providers []encryption.Provider
		issuers   []string
	}
	with := func(file string, providers ...encryption.Provider) server {
		return server{file: file, providers: providers}
	}
	for name, test := range map[string]struct {
		old, next server
		kept      bool
	}{
		"a config with no key yet":    {server{}, with("a", identity), false},
		"a key that only reads":       {server{}, with("a", identity, key), false},
		"a key that writes":           {server{}, with("a", key, identity), true},
		"a config that has moved":     {with("a", key), with("b", key), false},
		"a known key that goes first": {with("a", key, other), with("a", other, key), false},
		"a new key that goes first":   {with("a", key), with("a", other, key), true},
		"a keyless config that goes":  {with("a", identity), server{}, false},
		"an issuer that only accepts": {server{issuers: []string{oldIssuer}}, server{issuers: []string{oldIssuer, lastIssuer}}, false},
		"an issuer that signs":        {server{issuers: []string{oldIssuer}}, server{issuers: []string{firstIssuer, oldIssuer}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			c, _ := changeCase{}.resolved(t)
			dir := t.TempDir()
			filesOf := func(s server) (files []plan.Change) {
				spec := *c.wanted
				if s.file != "" {
					spec.Cluster.APIServer.ExtraArgs = []config.Arg{{Name: staticpod.EncryptionFlag, Value: dir + "/" + s.file}}
					files = append(files, plan.File{Path: dir + "/" + s.file, Content: encryption.Config{}.With(s.providers...), Mode: 0o600})
				}
				for _, issuer := range s.issuers {
					spec.Cluster.APIServer.ExtraArgs = append(spec.Cluster.APIServer.ExtraArgs, config.Arg{Name: staticpod.IssuerFlag, Value: issuer})
				}
				pod, err := render.StaticPod(&spec, layout.APIServer)
				if err != nil {
					t.Fatal(err)
				}
				manifest, err := staticpod.File(spec.Layout, pod)
				if err != nil {
					t.Fatal(err)
				}
				return append(files, manifest)
			}
			if err := new(plan.Runner).Run(t.Context(), []plan.Step{{Name: "old", Plan: plan.Always(filesOf(test.old)...)}}); err != nil {
				t.Fatal(err)
			}
			live := &node.Node{Runner: new(plan.Runner)}
			steps := []plan.Step{{Name: "next", Plan: plan.Always(filesOf(test.next)...)}}
			phase := node.PodPhase(layout.APIServer) + "/"
			for _, step := range c.newPass(live).rolloutSteps() {
				if step.Name == phase+staticpod.EncryptionFlag || step.Name == phase+staticpod.IssuerFlag {
					steps = append(steps, step)
				}
			}
			if err := live.Run(t.Context(), plan.InOrder(steps)); err != nil {
				t.Fatal(err)
			}
			if kept := !live.CanRollBack(); kept != test.kept {
				t.Errorf("the new manifest is kept: %t", kept)
			}
		})
	}
}

func TestOldFilesGoOnlyAfterTheirReadersHaveChanged(t *testing.T) {
	for _, worker := range []bool{false, true} {
		c, _ := changeCase{worker: worker}.resolved(t)
		var names []string
		for _, step := range c.newPass(&node.Node{Runner: &plan.Runner{DryRun: true}}).steps() {
			names = append(names, step.Name)
		}
		removal := slices.Index(names, stepFiles+"/old")
		for _, earlier := range []string{"registries", "kubelet/service", node.PodPhase(layout.APIServer) + "/health", "upload-config"} {
			if removal < slices.Index(names, earlier) || removal < 0 {
				t.Errorf("files are removed before %s: %v", earlier, names)
			}
		}
	}
}
