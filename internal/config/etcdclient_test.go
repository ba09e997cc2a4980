package config

import "testing"

func TestAControlPlaneKeepsEtcdClientFilesOfItsOwnName(t *testing.T) {
	files := func(stem string) EtcdClientFiles { return EtcdClientFiles{stem + ".pem", stem + "-key.pem"} }
	for _, c := range []struct{ stored, present, want string }{
		{"/ssl/node-cp1", "/ssl/node-cp2", "/ssl/node-cp2"},
		{"/ssl/node-new", "/ssl/node-cp2", "/ssl/node-new"},
		{"/other/node-cp1", "/ssl/node-cp2", "/other/node-cp1"},
		{"/ssl/node-cp1", "/ssl/client", "/ssl/node-cp1"},
	} {
		var s Spec
		s.Node.Name, s.Cluster.APIServer.CertSANs, s.Facts.EtcdClient = "cp2", []string{"cp1", "cp2"}, files(c.present)
		s.Cluster.Etcd.External = &ExternalEtcd{CertFile: files(c.stored).Cert, KeyFile: files(c.stored).Key}
		if got := s.EtcdClient(); got != files(c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestLoopbackAddress(t *testing.T) {
	for server, want := range map[string]string{
		"https://localhost:6443": "127.0.0.1:6443", "https://[::1]:6443/": "[::1]:6443", "https://127.0.0.2": "127.0.0.2:443",
		"https://192.0.2.1:6443": "invalid AddrPort", "https://api.example.com": "invalid AddrPort", "": "invalid AddrPort",
	} {
		if got := LoopbackAddress(server).String(); got != want {
			t.Errorf("%s: got %s", server, got)
		}
	}
}
