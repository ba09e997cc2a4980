package inventory

import (
	"errors"
	"io/fs"

	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/remote"
	"slipway/internal/userfile"
)

// CheckLogins reports the keys and known_hosts files that no login could use. It dials no host.
func (f *Fleet) CheckLogins() (found finding.List) {
	keys, lists := map[string]bool{"": true}, map[string]bool{"": true}
	for i, line := range f.Lines {
		target := f.Target(line)
		if !keys[target.KeyPath] {
			if err := remote.CheckKey(target.KeyPath); err != nil {
				place := f.inheritedPlace(i, "ssh.keyPath", func(p config.Pool) string { return p.SSH.KeyPath })
				found = append(found, finding.Errorf(config.Invalid, "cannot use %s as an SSH key", target.KeyPath).Quoting(err.Error()).
					At(place).Next("name a private key on this machine, relative to the fleet's file"))
			}
		}
		if !lists[target.KnownHosts] {
			// A missing list is made when the first key is accepted.
			if _, err := userfile.ReadList(target.KnownHosts); err != nil && !errors.Is(err, fs.ErrNotExist) {
				place := f.inheritedPlace(i, "ssh.knownHostsPath", func(p config.Pool) string { return p.SSH.KnownHostsPath })
				found = append(found, finding.Errorf(config.Invalid, "cannot use %s as known_hosts", target.KnownHosts).Quoting(err.Error()).
					At(place).Next("name a plain file on this machine, which need not exist yet"))
			}
		}
		keys[target.KeyPath], lists[target.KnownHosts] = true, true
	}
	return found
}
