package staticpod

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/internal/etcd"
	"slipway/internal/kube"
	"slipway/internal/layout"
	"slipway/internal/node"
	"slipway/internal/plan"
	"slipway/internal/render"
	"slipway/internal/wait"
)

// Pods reach the API through the Service "kubernetes". A server that stops leaves that Service and closes its port in the same moment,
// so kube-proxy goes on sending it connections, which are refused. slipway therefore takes the server out of the Service first.
// The Service lists the servers that have a lease in etcd. Each renews its lease every ten seconds, so one that does not stop comes back by itself.

const (
	// freshLease leaves six seconds until the next renewal, for proxiesNotice and for the stop.
	freshLease = 4 * time.Second
	// renewalLimit is the time between two renewals, and a little more.
	renewalLimit = 12 * time.Second
	// proxiesNotice is a fixed pause, since the nodes' kube-proxies cannot be asked. By default each writes its rules once a second.
	proxiesNotice = 2 * time.Second
	// servingLimit is how long a server gets to show that it serves at all.
	servingLimit = 2 * time.Second
)

// leaveService comes just before an API server is stopped. It never stands in the way: the restart may be what mends the server.
func leaveService(l layout.Layout) plan.Action {
	return plan.Action{Do: func(ctx context.Context) error {
		if withdraw(ctx, l) != nil {
			return ctx.Err()
		}
		return wait.Sleep(ctx, proxiesNotice)
	}}
}

func withdraw(ctx context.Context, l layout.Layout) error {
	server := node.Manifest(plan.Disk(), l, layout.APIServer)
	if server == nil {
		return errors.New("there is no API server")
	}
	api, err := kube.FromFile(l.Kubeconfig(layout.AdminConf))
	if err != nil {
		return err
	}
	address := render.FlagValue(server, "advertise-address")
	api = api.At("https://" + net.JoinHostPort(address, render.FlagValue(server, "secure-port")))
	if _, err := otherServers(ctx, api, address); err != nil {
		return err
	}
	if err := endLease(ctx, server, address); err != nil {
		return err
	}
	// The other servers would rewrite the Service too, but only when they next renew their own leases.
	others, err := otherServers(ctx, api, address)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string][]discoveryv1.Endpoint{"endpoints": others})
	if err != nil {
		return err
	}
	return api.Patch(ctx, serviceSlice(), types.MergePatchType, patch)
}

func serviceSlice() kube.Path { return kube.EndpointSlices.In("default").Named("kubernetes") }

// otherServers gives the Service's endpoints but one. It fails if that leaves none.
func otherServers(ctx context.Context, api *kube.Client, address string) ([]discoveryv1.Endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, servingLimit)
	defer cancel()
	slice, err := kube.Get[discoveryv1.EndpointSlice](ctx, api, serviceSlice())
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return slices.Contains(e.Addresses, address) })
	if len(others) == 0 {
		return nil, errors.New("no other server could take its requests")
	}
	return others, nil
}

// endLease deletes a server's lease just after it was renewed.
func endLease(ctx context.Context, server *corev1.Pod, address string) error {
	store, err := etcd.ForAPIServer(os.ReadFile, server)
	if err != nil {
		return err
	}
	key := path.Join("/", etcd.PrefixOf(server), "masterleases", address)
	var unreadable error
	err = wait.Until(ctx, renewalLimit, func(ctx context.Context) error {
		var age time.Duration
		if age, unreadable = store.LeaseAge(ctx, key); age > freshLease {
			return errors.New("the lease will soon be renewed")
		}
		return nil
	})
	if err := errors.Join(err, unreadable); err != nil {
		return err
	}
	return store.Delete(ctx, key)
}
