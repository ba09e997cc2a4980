package remote

import (
	"context"
	"io"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"
)

const (
	// narrowLogins is how many logins may be under way through ProxyCommands, or with a security key.
	// Each ProxyCommand may log in to the same bastion, whose sshd by default drops some connections beyond ten that have not logged in.
	// Each login with a security key waits for its own touch, and sshd would not wait for a hundred others.
	narrowLogins = 8
	// touchTimeout is how long a person has to touch a key, or to confirm its use. sshd by default waits no longer.
	touchTimeout = 2 * time.Minute
	// wholeAgent is more turns at the agent than there are logins.
	wholeAgent = 1 << 20
)

// loginClock ends a login that takes too long. It counts only the time that the host is waited for.
type loginClock struct {
	timer *time.Timer
	limit time.Duration
	// awaitsAgent stays set if the login ends while the agent has not signed.
	awaitsAgent bool
}

// queue waits for a share of something that logins take turns at, and then starts the time afresh.
func (c *loginClock) queue(ctx context.Context, turns *semaphore.Weighted, share int64) (release func(), err error) {
	c.timer.Stop()
	defer c.timer.Reset(c.limit)
	if err := turns.Acquire(ctx, share); err != nil {
		return nil, err
	}
	return func() { turns.Release(share) }, nil
}

func isSecurityKey(signer ssh.Signer) bool {
	return strings.HasPrefix(signer.PublicKey().Type(), "sk-")
}

// agentKey is a key in the agent, which may ask a person before it signs.
type agentKey struct {
	ssh.AlgorithmSigner
	ctx   context.Context
	clock *loginClock
	turns *semaphore.Weighted
}

func (k agentKey) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(random, data, "")
}

func (k agentKey) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	share := int64(1)
	if isSecurityKey(k) { // the agent answers nobody else while it waits for a touch
		share = wholeAgent
	}
	release, err := k.clock.queue(k.ctx, k.turns, share)
	if err != nil {
		return nil, err
	}
	defer release()
	k.clock.timer.Reset(touchTimeout)
	defer k.clock.timer.Reset(k.clock.limit)
	signature, err := k.AlgorithmSigner.SignWithAlgorithm(random, data, algorithm)
	k.clock.awaitsAgent = err != nil
	return signature, err
}
