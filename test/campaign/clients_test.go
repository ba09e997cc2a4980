//go:build campaign && linux

package campaign

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"slipway/internal/kube"
	"slipway/internal/wait"
	"slipway/test/campaign/history"
	"slipway/test/campaign/leaks"
	"slipway/test/harness"
)

const clientCount = 3

// keys are Secrets, so that every read and write also depends on the encryption keys.
var keys = []string{"key-a", "key-b", "key-c", "key-d"}

// clients read and write through every API server. Each server is dialled with its own host's admin.conf,
// which is read again after any error. That is how they follow a rotation or a restore.
type clients struct {
	lab     *harness.Lab
	history *history.History
	secrets *leaks.Secrets
	ctx     context.Context
	stop    func()

	mu          sync.Mutex
	servers     []*harness.Host
	connections map[*harness.Host]*kube.Client
}

func startClients(t *testing.T, lab *harness.Lab, servers []*harness.Host, h *history.History, secrets *leaks.Secrets) *clients {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	c := &clients{lab: lab, history: h, secrets: secrets, ctx: ctx, servers: servers, connections: map[*harness.Host]*kube.Client{}}
	c.stop = func() {
		cancel()
		running.Wait()
	}
	marked := rand.Text()
	secrets.Add("the value of a client's Secret", marked)
	for _, key := range keys {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: key}}
		secret.StringData = map[string]string{"value": history.Initial, "marked": marked}
		err := c.through(servers[0], func(api *kube.Client) error {
			_, err := kube.Create(ctx, api, kube.Secrets.In("default"), secret)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for number := range clientCount {
		running.Go(func() { c.readAndWrite(number) })
	}
	running.Go(c.collectJoinTokens)
	return c
}

func (c *clients) use(servers []*harness.Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.servers = servers
}

func (c *clients) anyServer() *harness.Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.servers[mathrand.IntN(len(c.servers))]
}

func connect(lab *harness.Lab, kubeconfig []byte) (*kube.Client, error) {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Dial = lab.Dial
	config.Timeout = 3 * time.Second
	return kube.New(config)
}

func serverURL(h *harness.Host) string { return "https://" + h.IP + ":6443" }

func secretPath(name string) kube.Path { return kube.Secrets.In("default").Named(name) }

func (c *clients) through(server *harness.Host, call func(*kube.Client) error) error {
	c.mu.Lock()
	api := c.connections[server]
	c.mu.Unlock()
	if api == nil {
		kubeconfig, err := server.Output("cat", "/etc/kubernetes/admin.conf")
		if err != nil {
			return err
		}
		api, err = connect(c.lab, []byte(kubeconfig))
		if err != nil {
			return err
		}
	}
	err := call(api.At(serverURL(server)))
	if err != nil && !apierrors.IsConflict(err) {
		api = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.connections[server] = api
	return err
}

// readAndWrite leaves errors to the history, in which a failed read is nothing and a failed write may have happened.
func (c *clients) readAndWrite(number int) {
	for count := 1; wait.Sleep(c.ctx, 500*time.Millisecond) == nil; count++ {
		secret, err := c.read(c.anyServer(), keys[mathrand.IntN(len(keys))])
		if err == nil {
			_ = c.write(c.anyServer(), secret, fmt.Sprintf("client%d-%d", number, count))
		}
	}
}

func (c *clients) read(server *harness.Host, key string) (secret *corev1.Secret, err error) {
	began := time.Now()
	err = c.through(server, func(api *kube.Client) error {
		secret, err = kube.Get[corev1.Secret](c.ctx, api, secretPath(key))
		return err
	})
	switch {
	case err == nil:
		c.history.Read(history.Since(began), key, string(secret.Data["value"]))
	case apierrors.IsNotFound(err):
		c.history.Read(history.Since(began), key, "(no such Secret)")
	}
	return secret, err
}

// write succeeds only if the Secret is still as it was read.
func (c *clients) write(server *harness.Host, old *corev1.Secret, value string) error {
	patch := fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "stringData": {"value": %q}}`, old.ResourceVersion, value)
	acknowledge := c.history.Write(time.Now(), old.Name, string(old.Data["value"]), value)
	err := c.through(server, func(api *kube.Client) error {
		return api.Patch(c.ctx, secretPath(old.Name), types.MergePatchType, []byte(patch))
	})
	if err == nil {
		acknowledge(time.Now())
	}
	return err
}

func (c *clients) readAll(server *harness.Host) error {
	for _, key := range keys {
		if _, err := c.read(server, key); err != nil {
			return err
		}
	}
	return nil
}

// collectJoinTokens looks often, because slipway deletes a token as soon as its hosts have joined.
func (c *clients) collectJoinTokens() {
	path := kube.Secrets.System().Where("type=" + string(corev1.SecretTypeBootstrapToken))
	for wait.Sleep(c.ctx, time.Second) == nil {
		_ = c.through(c.anyServer(), func(api *kube.Client) error {
			tokens, err := kube.List[corev1.Secret](c.ctx, api, path)
			for _, token := range tokens {
				c.secrets.Add("a join token", string(token.Data["token-secret"]))
			}
			return err
		})
	}
}
