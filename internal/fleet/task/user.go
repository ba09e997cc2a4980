package task

import (
	"context"
	"time"

	"slipway/internal/node"
	"slipway/internal/node/creds"
	"slipway/internal/pki"
)

// User is whom a kubeconfig is for.
type User struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups"`
	// Token, if set, stands in for a certificate.
	Token    string        `json:"token"`
	Validity time.Duration `json:"validity"`
}

func (r Request) addUser(ctx context.Context, program string) ([]byte, error) {
	local, err := node.ReadLocal(ctx, program)
	if err != nil {
		return nil, err
	}
	spec, err := local.Spec(r.Stored)
	if err != nil {
		return nil, err
	}
	return creds.UserKubeconfig(spec, pki.Client(r.User.Name, r.User.Groups...), r.User.Token, r.User.Validity)
}
