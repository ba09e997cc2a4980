package cli

import (
	"io"
	"os"

	"slipway/internal/config"
	"slipway/internal/finding"
)

// loadConfig reads the file that --config names and prints its warnings. No path gives an empty file.
func (a *app) loadConfig(path string, ignored ...string) (*config.File, error) {
	file, findings := readConfig(path)
	return file, a.judge(a.tolerate(findings, ignored))
}

// tolerate turns unknown keys into warnings when the Config check is among those ignored,
// and under the name kubeadm, whose callers send such keys and expect it to go on.
func (a *app) tolerate(findings finding.List, ignored []string) finding.List {
	if a.asKubeadm() || finding.Ignored(ignored, config.Invalid) || finding.Ignored(ignored, config.UnknownKey) {
		return findings.Ignoring([]string{config.UnknownKey})
	}
	return findings
}

// readConfig leaves every finding as severe as the file's reader made it. The file is never nil.
func readConfig(path string) (*config.File, finding.List) {
	if path == "" {
		return &config.File{}, nil
	}
	source, err := os.Open(path)
	var data []byte
	if err == nil {
		// One byte past the limit is enough for Load to refuse it.
		data, err = io.ReadAll(io.LimitReader(source, config.MaxSize+1))
		_ = source.Close()
	}
	if err != nil {
		return &config.File{}, finding.List{finding.Errorf(config.Invalid, "cannot read the config file %s", path).
			Quoting(err.Error()).Next("check the path and its permissions")}
	}
	return config.Load(path, data)
}

// judge prints the warnings among findings and returns the errors.
func (a *app) judge(findings finding.List) error {
	a.ui.Findings(findings.With(finding.Warning)...)
	return findings.Err()
}
