package inventory

import (
	"slipway/internal/bundle"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/signing"
)

func (f *Fleet) readBundleKey() {
	if f.BundleKey == "" {
		return
	}
	keys, err := signing.ReadPublicKeys(f.LocalPath(f.BundleKey))
	if err != nil {
		f.keysErr = f.noteUnread(err, f.Place("bundleKey"))
	}
	f.keys = keys
}

// loadSupply is the only place where a fleet opens a bundle that its file names, so no verb gets one that lacks the signature.
// The manifest that was verified stays in memory, and each host holds the files that it is sent to that manifest's checksums.
func (f *Fleet) loadSupply(name, place string) Supply {
	if f.keysErr != nil {
		return Supply{Name: name, Refused: f.keysErr}
	}
	loaded, err := bundle.LoadSigned(f.LocalPath(name), f.keys)
	if err != nil {
		return Supply{Name: name, Refused: f.noteUnread(err, place)}
	}
	return SupplyOf(loaded, name, place)
}

// ProbeImage is the BusyBox of the pods that prove the cluster: the bundles', or else the one that the cluster's config leads to.
func (f *Fleet) ProbeImage(cluster config.ClusterConfiguration) string {
	for _, line := range f.Lines {
		if line.Supply.Bundle != nil && line.Supply.Bundle.HasProbeImage() {
			return config.DefaultProbeImage
		}
	}
	return cluster.Mirrored(config.DefaultProbeImage)
}

// noteUnread keeps an error for ReadInputs, and returns it with its place.
func (f *Fleet) noteUnread(err error, place string) error {
	placed := finding.From(err)[0].At(place)
	f.unread = append(f.unread, placed)
	return placed
}

// checkLock only reports a bad lock file early. bundle.Ensure reads it again, and refuses by itself.
func (f *Fleet) checkLock() finding.List {
	if f.UpgradePath == nil || f.UpgradePath.Lock == "" {
		return nil
	}
	if err := bundle.CheckLock(f.LocalPath(f.UpgradePath.Lock)); err != nil {
		return finding.List{finding.From(err)[0].At(f.Place("upgradePath.lock"))}
	}
	return nil
}
