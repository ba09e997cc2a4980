package sharedkeys

import (
	"bytes"
	"context"
	"crypto"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/keyutil"

	"slipway/internal/kube"
	"slipway/internal/pki"
	"slipway/internal/rotation"
)

func signingKeyOf(public crypto.PublicKey) (rotation.Key, error) {
	encoded, err := pki.EncodePublicKey(public)
	return rotation.Key{Public: encoded}, err
}

// checkSigningKey wants every key that signs or verifies tokens here to be in the API server's key set.
func (c *keyCheck) checkSigningKey(ctx context.Context) error {
	privateFile, publicFile := pki.ServiceAccountPaths(c.dir)
	if !c.uses("service-account-signing-key-file", privateFile) {
		return nil
	}
	signer, err := c.read.Key(privateFile)
	if err != nil {
		return err
	}
	signing, err := signingKeyOf(signer.Public())
	if err != nil {
		return err
	}
	var keySet []byte
	err = c.ask(ctx, func(ctx context.Context) (err error) {
		keySet, err = c.admin.Raw(ctx, "/openid/v1/jwks")
		if apierrors.IsNotFound(err) {
			keySet = nil
			return nil
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case keySet == nil:
		return c.checkSignsAlike(ctx, signing, privateFile)
	case !bytes.Contains(keySet, []byte(signing.ID())):
		return c.stale(privateFile, "the API servers do not accept the tokens that it signs")
	case !c.uses("service-account-key-file", publicFile):
		return nil
	}
	return c.checkVerifiers(keySet, publicFile)
}

func (c *keyCheck) checkVerifiers(keySet []byte, file string) error {
	content, err := c.read(file)
	if err != nil {
		return err
	}
	verifiers, err := keyutil.ParsePublicKeysPEM(content)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, public := range verifiers {
		key, err := signingKeyOf(public)
		if err != nil {
			return err
		}
		if !bytes.Contains(keySet, []byte(key.ID())) {
			return c.stale(file, "it has a key whose tokens the API servers do not accept")
		}
	}
	return nil
}

// checkSignsAlike looks at a fresh token. It is for an API server that publishes no key set, because its issuer is not an HTTPS URL.
func (c *keyCheck) checkSignsAlike(ctx context.Context, signing rotation.Key, file string) error {
	var issued *authenticationv1.TokenRequest
	err := c.ask(ctx, func(ctx context.Context) (err error) {
		issued, err = kube.Create(ctx, c.admin, kube.ServiceAccounts.System().Named("default")+"/token", &authenticationv1.TokenRequest{})
		return err
	})
	if err == nil && !signing.Signed([]byte(issued.Status.Token)) {
		return c.stale(file, "the API servers sign tokens with another key")
	}
	return err
}
