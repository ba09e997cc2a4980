package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"slipway/internal/wait"
)

func TestABastionSeesFewLoginsAtOnce(t *testing.T) {
	d, dir := &Dialer{Home: t.TempDir(), Timeout: time.Minute}, t.TempDir()
	t.Setenv("SSH_AUTH_SOCK", "")
	// Each command notes how many are under way, and waits until the test lets all go.
	write(t, dir+"/proxy", `#!/bin/sh
cd "${0%/*}"; touch at.$$; set -- at.*; echo $# >>counts
until [ -e go ]; do sleep 0.05; done; rm at.$$
`)
	write(t, d.Home+"/.ssh/config", "ProxyCommand "+dir+"/proxy\n")
	const hosts = 30
	var all sync.WaitGroup
	for i := range hosts {
		all.Go(func() { _, _ = d.Dial(t.Context(), Target{Address: fmt.Sprint("node", i)}) })
	}
	err := wait.Until(t.Context(), time.Minute, func(context.Context) error {
		if len(must(filepath.Glob(dir+"/at.*"))) < narrowLogins {
			return errors.New("too few logins have begun")
		}
		d.prepare.Do(func() {}) // orders this read after the first Dial's write
		if d.narrow.TryAcquire(1) {
			t.Error("there is room for one more login")
		}
		return nil
	})
	write(t, dir+"/go", "")
	all.Wait()
	counts := strings.Fields(string(must(os.ReadFile(dir + "/counts"))))
	if err != nil || len(counts) != hosts {
		t.Fatalf("%d logins were tried: %v", len(counts), err)
	}
	for _, count := range counts {
		if len(count) > 1 {
			t.Errorf("%s logins were under way, and sshd's MaxStartups is 10", count)
		}
	}
}

// touchedKey is a FIDO key whose owner takes a while.
type touchedKey struct {
	ssh.AlgorithmSigner
	ctx   context.Context
	delay time.Duration
}

type fidoPublicKey struct{ ssh.PublicKey }

func (fidoPublicKey) Type() string { return ssh.KeyAlgoSKED25519 }

func (touchedKey) PublicKey() ssh.PublicKey { return fidoPublicKey{} }

func (k touchedKey) SignWithAlgorithm(io.Reader, []byte, string) (*ssh.Signature, error) {
	return nil, wait.Sleep(k.ctx, k.delay)
}

func TestEachTouchHasItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns, began := semaphore.NewWeighted(wholeAgent), time.Now()
		logIn := func(delay time.Duration) error {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			clock := &loginClock{timer: time.AfterFunc(defaultTimeout, cancel), limit: defaultTimeout}
			defer clock.timer.Stop()
			_, err := agentKey{touchedKey{ctx: ctx, delay: delay}, ctx, clock, turns}.Sign(nil, nil)
			return err
		}
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				if err := logIn(100 * time.Second); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		if took := time.Since(began); took != 300*time.Second {
			t.Errorf("three touches, one after the other, took %s", took)
		}
		if logIn(time.Hour) == nil {
			t.Error("a key that nobody touches holds the login for ever")
		}
	})
}
