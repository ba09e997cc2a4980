package cli

import (
	"io"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/userfile"
	"slipway/internal/usertext"
)

// loadConfig reads the file that --config names and prints its warnings. No path gives an empty file.
func (a *app) loadConfig(path string, ignored ...string) (*config.File, error) {
	file, findings := a.readConfig(path)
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

// readConfig leaves every finding as severe as the file's reader made it. The file is never nil. "-" is standard input.
func (a *app) readConfig(path string) (*config.File, finding.List) {
	if path == "" {
		return &config.File{}, nil
	}
	unread := func(err error) (*config.File, finding.List) {
		return &config.File{}, finding.List{finding.Errorf(config.Invalid, "cannot read the config file %s", path).
			Quoting(err.Error()).Next("check the path and its permissions")}
	}
	source := a.stdin
	if path == "-" {
		path = "stdin"
	} else {
		file, err := userfile.Open(path)
		if err != nil {
			return unread(err)
		}
		defer file.Close()
		source = file
	}
	// One byte past the limit is enough for Load to refuse it.
	data, err := io.ReadAll(io.LimitReader(source, usertext.MaxSize+1))
	if err != nil {
		return unread(err)
	}
	return config.Load(path, data)
}

// loadConfigFor is loadConfig for a command that uses only some fields. A mistake in another is only a warning.
func (a *app) loadConfigFor(path string, fields ...string) (*config.File, error) {
	file, findings := a.readConfig(path)
	return file, a.judge(config.Beyond(a.tolerate(findings, nil), fields))
}

// judge prints the warnings among findings and returns the errors.
func (a *app) judge(findings finding.List) error {
	a.ui.Findings(findings.With(finding.Warning)...)
	return findings.Err()
}
