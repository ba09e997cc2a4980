//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"time"
)

// component is a Kubernetes program, with an argument that makes it give up once it has read its flags and gates.
type component struct {
	name, stop string
	// standsAlone is set for programs that serve their metrics with no cluster around them.
	standsAlone bool
}

func components() []component {
	return []component{
		{name: "kube-apiserver", stop: "--secure-port=-1"},
		{name: "kube-controller-manager", stop: "--secure-port=-1", standsAlone: true},
		{name: "kube-scheduler", stop: "--secure-port=-1", standsAlone: true},
		{name: "kubelet", stop: "--max-pods=-1"},
		{name: "kube-proxy", stop: "--proxy-mode=none"},
	}
}

func surveyKubernetes(dirs []string) ([]survey, error) {
	surveys := make([]survey, len(dirs))
	binaries := make([]map[string]binary, len(dirs))
	named := make([]map[string]string, len(dirs)) // the gates that a release names anywhere
	everNamed := map[string]string{}
	for i, dir := range dirs {
		surveys[i].cells, binaries[i], named[i] = map[entry]string{}, map[string]binary{}, map[string]string{}
		for _, c := range components() {
			b, err := open(filepath.Join(dir, c.name))
			if err != nil {
				return nil, err
			}
			binaries[i][c.name] = b
			if surveys[i].version, err = b.version(); err != nil {
				return nil, err
			}
			if err := c.describe(b, surveys[i], named[i]); err != nil {
				return nil, err
			}
		}
		maps.Copy(everNamed, named[i])
	}
	for i := range dirs {
		// The API server links the most code, so it alone is tried with the gates of other releases.
		candidates := everNamed
		for _, c := range components() {
			gates, err := probeGates(binaries[i][c.name], candidates, c.stop)
			if err != nil {
				return nil, err
			}
			for name, state := range gates {
				surveys[i].cells[entry{"gate", name, c.name}] = state
			}
			maps.Copy(named[i], gates)
			candidates = named[i]
		}
	}
	return surveys, nil
}

// describe records a program's flags, and collects the gates that it names.
// Help hides deprecated flags and graduated gates; the start-up log and the metrics do not.
func (c component) describe(b binary, s survey, gates map[string]string) error {
	help, err := b.says("--help")
	if err != nil {
		return err
	}
	log, err := b.says("--v=1", c.stop)
	if err != nil {
		return err
	}
	flags := matches(`FLAG: --([\w.-]+)=`, log)
	if len(flags) == 0 {
		return fmt.Errorf("%s did not log its flags: %s", b.file.Name(), log)
	}
	types := matches(`(?m)^  (?:-., |    )--([\w.-]+) (\S*)`, help)
	maps.Copy(flags, types)
	for name := range flags {
		kind, documented := types[name]
		switch {
		case documented && kind == "":
			kind = "bool"
		case !slices.Contains([]string{"duration", "float", "float32", "int", "int32", "uint", "ip", "quantity", "mapStringBool"}, kind):
			kind = "text"
		}
		s.cells[entry{"flag", name, c.name}] = kind
	}
	maps.Copy(gates, gatesInHelp(help))
	if !c.standsAlone {
		return nil
	}
	metrics, err := serveMetrics(b)
	maps.Copy(gates, matches(`kubernetes_feature_enabled\{name="(\w+)"`, metrics))
	return err
}

func serveMetrics(b binary) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := b.command(ctx, "--master=http://127.0.0.1:1", "--bind-address=127.0.0.1", "--secure-port=10259", "--authorization-always-allow-paths=/metrics")
	defer func() {
		cancel()
		_ = cmd.Wait() // it was killed
	}()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// The server is our own child, with a certificate that it made up.
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	for {
		response, err := client.Get("https://127.0.0.1:10259/metrics")
		if err != nil && ctx.Err() == nil {
			time.Sleep(200 * time.Millisecond)
			continue
		}
		if err != nil {
			return "", fmt.Errorf("%s served no metrics: %w", b.file.Name(), err)
		}
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return "", fmt.Errorf("%s served no metrics: %s", b.file.Name(), response.Status)
		}
		return string(body), err
	}
}
