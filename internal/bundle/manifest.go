package bundle

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/finding"
	"slipway/internal/layout"
)

const (
	formatVersion = 1
	// formatWithExtras is that of a bundle with a fleet's images or charts, which a slipway that reads only the first would not install.
	formatWithExtras = 2
)

// The names inside a bundle.
const (
	ManifestName   = "manifest.json"
	ProgramsFolder = "bin/"
	PluginsFolder  = "cni/"
	// Slipway is the one program that only an exported bundle has.
	Slipway = "slipway"
)

// Manifest says what a bundle holds.
type Manifest struct {
	FormatVersion int `json:"formatVersion"`
	// KubernetesVersion has a leading "v".
	KubernetesVersion string `json:"kubernetesVersion"`
	Arch              string `json:"arch"`
	Source            string `json:"source"`
	// SandboxOnly marks stand-ins for the released images, which are fit only for sandboxes and tests.
	SandboxOnly bool `json:"sandboxOnly"`
	// Runtime is zero in bundles from before it was recorded.
	Runtime RuntimeVersions `json:"runtime,omitzero"`
	// ImageRepository is set if each image also has the name that a cluster with this imageRepository asks for.
	ImageRepository string `json:"imageRepository,omitempty"`
	Files           []File `json:"files"`
}

// File is a binary, an image archive or a chart.
type File struct {
	// Path is bin/NAME, cni/NAME, images/NAME.tar or charts/NAME.tgz.
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Images are the names under which one of the release's images is imported.
	Images []string `json:"images,omitempty"`
	// ImageID is the digest of the image's config, by which runtimes know it. Bundles from before it was recorded have none.
	ImageID string `json:"imageID,omitempty"`
	// Extra are the full names under which a fleet's file asks for the image. It may be one of the release's too.
	Extra []string `json:"extraImages,omitempty"`
	// Chart is the key of a chart's archive: its source and its version.
	Chart string `json:"chart,omitempty"`
}

// IsImage reports whether a runtime's image is this file's. Without a digest on record, its name has to do.
func (f File) IsImage(id string) bool {
	// CRI-O leaves the algorithm out.
	return id != "" && (f.ImageID == "" || strings.TrimPrefix(id, "sha256:") == strings.TrimPrefix(f.ImageID, "sha256:"))
}

// Size is the sum of the files' sizes.
func (m Manifest) Size() (total int64) {
	for _, file := range m.Files {
		total += file.Size
	}
	return total
}

// Encode is the content of manifest.json.
func (m Manifest) Encode() ([]byte, error) {
	encoded, err := json.MarshalIndent(m, "", "  ")
	return append(encoded, '\n'), err
}

// Paths become file names on the machine that opens the bundle, so only these shapes pass.
var filePath = regexp.MustCompile(`^(bin|cni|images|charts)/[a-z0-9][a-z0-9._-]*$`)

// ParseManifest reads a manifest.json. Errors call it origin.
func ParseManifest(content []byte, origin string) (Manifest, error) {
	// The version is read alone, because another format may give the other fields other types.
	var head struct {
		FormatVersion int `json:"formatVersion"`
	}
	if err := json.Unmarshal(content, &head); err != nil || head.FormatVersion == 0 {
		return Manifest{}, notABundle(origin)
	}
	if head.FormatVersion != formatVersion && head.FormatVersion != formatWithExtras {
		return Manifest{}, finding.Errorf("", "%s has bundle format %d, and this slipway reads up to format %d", origin, head.FormatVersion, formatWithExtras).
			Next("use the slipway that made it, or create the bundle again with this one")
	}
	var m Manifest
	if err := json.Unmarshal(content, &m); err != nil {
		return Manifest{}, damaged(origin, fmt.Errorf("%s: %w", ManifestName, err))
	}
	if len(m.Files) == 0 {
		return Manifest{}, damaged(origin, fmt.Errorf("%s lists no files", ManifestName))
	}
	seen := map[string]bool{}
	for _, file := range m.Files {
		if !filePath.MatchString(file.Path) || seen[file.Path] {
			return Manifest{}, damaged(origin, fmt.Errorf("%s lists the invalid or repeated path %q", ManifestName, file.Path))
		}
		seen[file.Path] = true
	}
	return m, nil
}

func notABundle(origin string) error {
	return finding.Errorf("", "%s is not a slipway bundle", origin).Next("make one with `slipway bundle create -o FILE.tar`")
}

func damaged(origin string, cause error) error {
	return finding.Errorf("", "%s is damaged: %v", origin, cause).Next("copy the bundle again, or create it anew")
}

// measure fills in the size and checksum of the content at path.
func (f *File) measure(path string) error {
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	f.Size, f.SHA256, err = copyAndSum(io.Discard, content)
	return err
}

// describe fills in all that the manifest says of the content at path.
func (f *File) describe(path string) error {
	err := f.measure(path)
	if err == nil && len(f.Images) > 0 {
		f.ImageID, err = imageID(path)
	}
	return err
}

// IsAt reports whether a file of this machine has this content.
func (f File) IsAt(path string) bool {
	if info, err := os.Stat(path); err != nil || info.Size() != f.Size {
		return false
	}
	var found File
	return found.measure(path) == nil && found.SHA256 == f.SHA256
}

// copyChecked fails when the content is not what the manifest promises.
func (f File) copyChecked(to io.Writer, from io.Reader) error {
	_, sum, err := copyAndSum(to, from)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	if sum != f.SHA256 {
		return fmt.Errorf("%s %w", f.Path, errChecksum)
	}
	return nil
}

func copyAndSum(to io.Writer, from io.Reader) (size int64, sum string, err error) {
	hash := sha256.New()
	size, err = io.Copy(io.MultiWriter(to, hash), from)
	return size, hex.EncodeToString(hash.Sum(nil)), err
}

func byPath(a, b File) int { return strings.Compare(a.Path, b.Path) }

// Program finds one of the programs, such as "kubelet" or Slipway.
func (m Manifest) Program(name string) (File, bool) { return m.file(ProgramsFolder + name) }

// BalancerImage names the HAProxy image, or is "" when there is none.
func (m Manifest) BalancerImage() string { return nameIn(m.ImageRepository, m.imageName(haproxy)) }

// HasProbeImage reports whether the bundle has config.DefaultProbeImage. Those of earlier releases lack it.
func (m Manifest) HasProbeImage() bool { return m.imageName(probe) != "" }

// PauseImage names the image that pods start with.
func (m Manifest) PauseImage() string { return nameIn(m.ImageRepository, m.imageName(pause)) }

func (m Manifest) imageName(component string) string {
	if file, _ := m.file(imagePath(component)); len(file.Images) > 0 {
		return file.Images[0]
	}
	return ""
}

func (m Manifest) file(path string) (File, bool) {
	if i := slices.IndexFunc(m.Files, func(file File) bool { return file.Path == path }); i >= 0 {
		return m.Files[i], true
	}
	return File{}, false
}

// ControlPlaneOnly reports an image that no worker runs.
func (f File) ControlPlaneOnly() bool {
	return slices.ContainsFunc(append(layout.StaticPods(), etcdPatch), func(component string) bool { return f.Path == imagePath(component) })
}

// ForEtcdHost reports an image that a host needs which runs only etcd.
func (f File) ForEtcdHost() bool {
	return slices.Contains([]string{imagePath(layout.Etcd), imagePath(etcdPatch), imagePath(pause)}, f.Path)
}

func imagePath(component string) string { return "images/" + component + ".tar" }
