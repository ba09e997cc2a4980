package kubelet

import (
	"maps"
	"path/filepath"
	"testing"

	"slipway/internal/atomicfile"
	"slipway/internal/layout"
	"slipway/internal/node/nodetest"
	"slipway/internal/plan"
)

func TestCredentialsThatAPowerCutEmptiedAreForgotten(t *testing.T) {
	const client = "kubelet-client-current.pem"
	for name, c := range map[string]struct {
		left    map[string]string
		foreign bool
		removed string
	}{
		"nothing lost":       {},
		"serving key":        {left: map[string]string{"kubelet.key": ""}, removed: "kubelet.crt kubelet.key"},
		"zeros":              {left: map[string]string{client: "\x00\x00"}, removed: "kubelet.conf " + client},
		"kubeconfig":         {left: map[string]string{layout.KubeletConf: ""}, removed: "kubelet.conf " + client},
		"someone else's run": {left: map[string]string{client: "", "kubelet.crt": ""}, foreign: true},
	} {
		t.Run(name, func(t *testing.T) {
			n := nodetest.NewFiles(t)
			n.Must(n.Run(func(plan.View) ([]plan.Change, error) { return PlanFiles(n.Spec) }))
			if c.foreign {
				n.Forget()
			}
			files := map[string]string{client: "whole", "kubelet.crt": "whole", "kubelet.key": "whole", layout.KubeletConf: "whole"}
			maps.Copy(files, c.left)
			conf := n.Path(layout.KubeletConf)
			for file, content := range files {
				path := filepath.Join(filepath.Dir(RotatingCert(n.Spec)), file)
				if file == layout.KubeletConf {
					path = conf
				}
				n.Must(atomicfile.Write(path, []byte(content), 0o600))
			}
			n.WantChanged(n.Run(func(v plan.View) ([]plan.Change, error) {
				return append(PlanForgetIdentity(v, n.Spec, nil, conf), PlanForgetServingPair(v, n.Spec)...), nil
			}), c.removed)
		})
	}
}
