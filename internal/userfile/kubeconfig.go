package userfile

import (
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig reads a kubeconfig, with the paths in it made absolute.
func Kubeconfig(path string) (*clientcmdapi.Config, error) {
	content, err := ReadUpTo(path, MaxListSize)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(content)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return config, clientcmd.ResolvePaths(clientcmd.GetConfigFileReferences(config), dir)
}
