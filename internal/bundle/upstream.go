package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/internal/atomicfile"
	"slipway/internal/finding"
)

const officialReleases = "https://dl.k8s.io"

func upstreamParts(options Options, images []wantedImage) ([]part, error) {
	if known := []string{"amd64", "arm64", "ppc64le", "s390x"}; !slices.Contains(known, options.Arch) {
		return nil, finding.Errorf("", "Kubernetes has no Linux release for the architecture %q", options.Arch).
			Next("use one of %s", strings.Join(known, ", "))
	}
	releases, err := url.Parse(cmp.Or(options.ReleaseMirror, os.Getenv(releaseMirrorVariable), officialReleases))
	if err != nil || releases.Host == "" || (releases.Scheme != "http" && releases.Scheme != "https") {
		// The value is not quoted: it may hold a password.
		return nil, finding.Errorf("", "the release mirror is not an http or https URL").
			Next("give --release-mirror or %s a URL such as https://mirror.example.com/kubernetes", releaseMirrorVariable)
	}
	var parts []part
	for _, binary := range nodeBinaries() {
		address := releases.JoinPath("release", options.Version, "bin", "linux", options.Arch, binary)
		parts = append(parts, binaryPart(binary, entry{
			key:   cacheKey(binary+"-"+options.Version, address.Redacted()),
			doing: "downloading " + address.Redacted(),
			fill: func(ctx context.Context, dir string) error {
				return download(ctx, address, filepath.Join(dir, binary))
			},
		}))
	}
	mirror := cmp.Or(options.ImageMirror, os.Getenv(imageMirrorVariable))
	for _, image := range images {
		from, err := mirrored(image.name, mirror)
		if err != nil {
			return nil, err
		}
		names := []string{image.name}
		parts = append(parts, imagePart(image.component, names, entry{
			key:   cacheKey("image-"+image.component, from.Name(), options.Arch),
			doing: "pulling " + from.Name(),
			fill: func(ctx context.Context, dir string) error {
				if err := pull(ctx, from, options.Arch, names, filepath.Join(dir, image.component+".tar")); err != nil {
					return finding.Errorf("", "cannot pull %s for linux/%s", from.Name(), options.Arch).Quoting(err.Error()).
						Next("check the version and the way to the registry, or name another registry with --image-mirror or %s", imageMirrorVariable)
				}
				return nil
			},
		}))
	}
	return parts, nil
}

var sha256Hex = regexp.MustCompile(`^[0-9a-fA-F]{64}\b`)

// download fetches a binary, and holds it to the checksum that is published beside it.
func download(ctx context.Context, address *url.URL, path string) error {
	sumAddress := *address
	sumAddress.Path += ".sha256"
	var sum string
	err := get(ctx, &sumAddress, func(body io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(body, 1024))
		if sum = strings.ToLower(sha256Hex.FindString(string(text))); err == nil && sum == "" {
			return errors.New("the answer is not a SHA-256 checksum")
		}
		return err
	})
	if err != nil {
		return err
	}
	return get(ctx, address, func(body io.Reader) error {
		return atomicfile.Stream(path, 0o755, func(w io.Writer) error {
			return File{Path: filepath.Base(path), SHA256: sum}.copyChecked(w, body)
		})
	})
}

func get(ctx context.Context, address *url.URL, read func(io.Reader) error) (err error) {
	defer func() {
		if err != nil {
			err = finding.Errorf("", "cannot download %s", address.Redacted()).Quoting(err.Error()).
				Next("check the version and the way to the server, or name another server with --release-mirror or %s", releaseMirrorVariable)
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return read(response.Body)
}

// mirrored puts the mirror in the place of the image's registry. An "http://" in front allows plain HTTP.
func mirrored(image, mirror string) (name.Tag, error) {
	if mirror == "" {
		return name.NewTag(image)
	}
	options := []name.Option{name.StrictValidation}
	mirror, plain := strings.CutPrefix(strings.TrimPrefix(mirror, "https://"), "http://")
	if plain {
		options = append(options, name.Insecure)
	}
	_, repository, _ := strings.Cut(image, "/")
	tag, err := name.NewTag(strings.TrimSuffix(mirror, "/")+"/"+repository, options...)
	if err != nil {
		return name.Tag{}, finding.Errorf("", "the image mirror is not a registry's HOST[:PORT][/PATH]").
			Next("give --image-mirror or %s a value such as registry.example.com/kubernetes; passwords go in Docker's config.json", imageMirrorVariable)
	}
	return tag, nil
}

// pull saves an image under the given names. The library checks each blob against its digest.
func pull(ctx context.Context, from name.Tag, arch string, names []string, path string) error {
	image, err := remote.Image(from, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
	if err != nil {
		return err
	}
	// A mirror filled by pull and push holds one platform, and serves it whichever is asked for.
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	if config.OS != "linux" || config.Architecture != arch {
		return fmt.Errorf("the registry has this image only for %s/%s", config.OS, config.Architecture)
	}
	return saveImage(image, names, path)
}
