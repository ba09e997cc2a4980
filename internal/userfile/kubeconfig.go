package userfile

import (
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig reads a kubeconfig, with the paths in it made absolute.
func Kubeconfig(path string) (*clientcmdapi.Config, error) {
	content, err := ReadList(path)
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
	named := clientcmd.GetConfigFileReferences(config)
	if err := clientcmd.ResolvePaths(named, dir); err != nil {
		return nil, err
	}
	for _, file := range named { // client-go opens these itself
		if err := Check(*file); err != nil {
			return nil, err
		}
	}
	return config, nil
}
