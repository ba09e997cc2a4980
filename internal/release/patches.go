package release

import "fmt"

// newestPatch is the last patch release of a minor whose image tags are known: one that was compared with its kubeadm, or a later row.
func newestPatch(minor uint) uint {
	patch := map[uint]uint{34: 3, 35: 4, 36: 3, 37: 2}[minor]
	for _, known := range rows() {
		if known.minor == minor {
			patch = max(patch, known.patch)
		}
	}
	return patch
}

func newestOf(minor uint) string { return fmt.Sprintf("v1.%d.%d", minor, newestPatch(minor)) }

// ForV1beta3 is a release that a v1beta3 file which names none may have been written for. Reference is not: its kubeadm reads no such file.
const ForV1beta3 = "v1.34.3"
