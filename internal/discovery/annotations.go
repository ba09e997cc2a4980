package discovery

import (
	"context"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Annotations reads those of cluster-info from one server of the cluster that Find has proved.
// kubeadm's roles let only anonymous clients read it, so that is tried before the kubeconfig's credentials.
// A cluster that shows it to neither, or that has none, gives nil.
func Annotations(ctx context.Context, found *clientcmdapi.Config, server string, options Options) (map[string]string, error) {
	search := newSearch(options)
	ctx, cancel := context.WithTimeoutCause(ctx, search.Timeout, errTimeout)
	defer cancel()

	withCredentials, err := clientcmd.NewDefaultClientConfig(*found, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, err
	}
	withCredentials.Host = server
	for _, reader := range []*rest.Config{rest.AnonymousClientConfig(withCredentials), withCredentials} {
		annotations, shown, err := search.annotations(ctx, reader)
		if err != nil || shown {
			return annotations, err
		}
	}
	return nil, nil
}

func (s *search) annotations(ctx context.Context, reader *rest.Config) (annotations map[string]string, shown bool, err error) {
	source, err := newInfoSource(reader)
	if err != nil {
		return nil, false, err
	}
	defer source.close()
	err = s.persist(ctx, func(ctx context.Context) error {
		info, err := source.readWhole(ctx)
		switch {
		case refusedWith(err, http.StatusUnauthorized), refusedWith(err, http.StatusForbidden), refusedWith(err, http.StatusNotFound):
			return nil
		case err != nil:
			return s.explain(source.server, err)
		}
		annotations, shown = info.Annotations, true
		return nil
	})
	return annotations, shown, err
}
