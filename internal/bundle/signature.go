package bundle

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"slipway/internal/finding"
	"slipway/internal/signing"
)

// A signature is of the manifest's bytes. That covers every file, since each is held to the manifest's checksum when it is used.

// SignaturePath is where a bundle's signature lies: beside its tar file, or inside its folder.
func SignaturePath(path string) string {
	if isFolder(path) {
		path = filepath.Join(path, ManifestName)
	}
	return path + signing.Suffix
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Sign checks every file of a bundle, and then writes its signature.
func Sign(ctx context.Context, path string, key signing.PrivateKey) error {
	b, err := checkFiles(ctx, path)
	if err != nil {
		return err
	}
	return key.Sign(b.manifestText, SignaturePath(path))
}

// LoadSigned is Load for a bundle that one of the keys must have signed. With nil for keys, it needs no signature.
func LoadSigned(path string, keys *signing.PublicKeys) (*Bundle, error) {
	b, err := Load(path)
	if err != nil {
		return nil, err
	}
	if err := b.checkSignature(path, keys); err != nil {
		return nil, err
	}
	return b, nil
}

// Verify checks that a bundle holds just what its manifest lists, and returns the manifest. keys are as for LoadSigned.
func Verify(ctx context.Context, path string, keys *signing.PublicKeys) (Manifest, error) {
	b, err := checkFiles(ctx, path)
	if err != nil {
		return Manifest{}, err
	}
	return b.Manifest, b.checkSignature(path, keys)
}

// checkFiles reads a tar file once from start to end, so that it may be a pipe.
func checkFiles(ctx context.Context, path string) (*Bundle, error) {
	if isFolder(path) {
		return checkFolder(ctx, path)
	}
	exported, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	defer exported.file.Close()
	err = exported.each(ctx, func(file File, content io.Reader) error { return file.copyChecked(io.Discard, content) })
	return &Bundle{Manifest: exported.manifest, manifestText: exported.manifestText}, err
}

func checkFolder(ctx context.Context, path string) (*Bundle, error) {
	b, err := Load(path)
	if err != nil {
		return nil, err
	}
	for _, file := range b.Files {
		err := b.copy(ctx, io.Discard, file)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, damaged(path, err)
		}
	}
	return b, nil
}

func (b *Bundle) checkSignature(path string, keys *signing.PublicKeys) error {
	if keys == nil {
		return nil
	}
	signature := SignaturePath(path)
	err := keys.Verify(b.manifestText, signature)
	if err == nil {
		return nil
	}
	refusal := finding.Errorf("BundleSignature", "%s is not signed with the key in %s", path, keys.Path()).
		Quoting(signature + ": " + err.Error())
	switch {
	case errors.Is(err, signing.ErrUnsigned):
		return refusal.Next("copy the signature along with the bundle, or have the key's holder run `slipway bundle sign` on it")
	case errors.Is(err, signing.ErrOtherKey):
		return refusal.Next("check that this is the signer's public key; if it is, do not use the bundle")
	}
	return refusal.Next("get the bundle and its signature from the signer again; a bundle that was created anew must be signed anew")
}
