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
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/internal/atomicfile"
	"slipway/internal/config"
	"slipway/internal/finding"
	"slipway/internal/release"
)

func upstreamParts(options Options, images []wantedImage) ([]part, error) {
	if known := []string{"amd64", "arm64", "ppc64le", "s390x"}; !slices.Contains(known, options.Arch) {
		return nil, finding.Errorf("", "Kubernetes has no Linux release for the architecture %q", options.Arch).
			Next("use one of %s", strings.Join(known, ", "))
	}
	releases, err := releaseServer(options)
	if err != nil {
		return nil, err
	}
	parts, err := upstreamRuntime(options)
	if err != nil {
		return nil, err
	}
	for _, binary := range NodePrograms() {
		parts = append(parts, binaryPart(binary, releases.program(binary, options.Version, options.Arch)))
	}
	mirror := cmp.Or(options.ImageMirror, os.Getenv(imageMirrorVariable))
	images = append(slices.Clone(images), wantedImage{component: haproxy, name: config.DefaultBalancerImage})
	images = append(images, options.etcdPatchImages()...)
	// A mirror may well lack it, so there it must be asked for.
	if options.withFlannel() && (mirror == "" || options.PodNetwork != "") {
		images = append(images, wantedImage{component: flannel, name: config.DefaultFlannelImage})
	}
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

// server is where files are downloaded from, with the flag and the variable that name another.
type server struct {
	base           *url.URL
	flag, variable string
}

func serverAt(address, flag, variable string) (server, error) {
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") {
		// The value is not quoted: it may hold a password.
		return server{}, finding.Errorf("", "the mirror is not an http or https URL").
			Next("give %s or %s a URL such as https://mirror.example.com/kubernetes", flag, variable)
	}
	return server{base, flag, variable}, nil
}

func releaseServer(options Options) (server, error) {
	return serverAt(cmp.Or(options.ReleaseMirror, os.Getenv(release.MirrorVariable), release.Server), "--release-mirror", release.MirrorVariable)
}

// program is one of Kubernetes' released binaries for Linux.
func (s server) program(name, version, arch string) entry {
	address := s.base.JoinPath("release", version, "bin", "linux", arch, name)
	return entry{
		key:   cacheKey(name+"-"+version, address.Redacted()),
		doing: "downloading " + address.Redacted(),
		fill: func(ctx context.Context, dir string) error {
			return s.download(ctx, address, address.JoinPath("..", name+".sha256"), filepath.Join(dir, name))
		},
	}
}

var checksumLine = regexp.MustCompile(`(?m)^([0-9a-fA-F]{64})(?:[ \t]+\*?(\S+))?[ \t\r]*$`)

// checksumOf reads a lone checksum, or finds a file's among the lines that sha256sum prints.
func checksumOf(name, text string) string {
	for _, line := range checksumLine.FindAllStringSubmatch(text, -1) {
		if line[2] == "" || path.Base(line[2]) == name {
			return strings.ToLower(line[1])
		}
	}
	return ""
}

// download fetches a file, and holds it to its published checksum.
func (s server) download(ctx context.Context, address, sumAddress *url.URL, to string) error {
	name := path.Base(address.Path)
	var sum string
	err := s.get(ctx, sumAddress, func(body io.Reader) error {
		text, err := io.ReadAll(io.LimitReader(body, 1<<16))
		if sum = checksumOf(name, string(text)); err == nil && sum == "" {
			return errors.New("the answer is not a SHA-256 checksum")
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.get(ctx, address, func(body io.Reader) error {
		return atomicfile.Stream(to, 0o755, func(w io.Writer) error {
			return File{Path: name, SHA256: sum}.copyChecked(w, body)
		})
	})
}

func (s server) get(ctx context.Context, address *url.URL, read func(io.Reader) error) (err error) {
	defer func() {
		if err != nil {
			err = finding.Errorf("", "cannot download %s", address.Redacted()).Quoting(err.Error()).
				Next("check the version and the way to the server, or name another server with %s or %s", s.flag, s.variable)
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: downloads()}).Do(request)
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
func pull(ctx context.Context, from name.Tag, arch string, names []string, file string) error {
	image, err := remote.Image(from, remote.WithContext(ctx), remote.WithTransport(downloads()), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
	if err != nil {
		return err
	}
	// A mirror filled by pull and push holds one platform, and serves it whichever is asked for.
	built, err := image.ConfigFile()
	if err != nil {
		return err
	}
	if built.OS != "linux" || built.Architecture != arch {
		return fmt.Errorf("the registry has this image only for %s/%s", built.OS, built.Architecture)
	}
	return saveImage(image, names, file)
}
