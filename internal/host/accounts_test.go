package host

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"slipway/internal/layout"
)

func TestRootlessAccounts(t *testing.T) {
	const passwd = "# local\nroot:x:0:0::/root:/bin/sh\nkubeadm-etcd-backup:x:201:0:::\n+::::::\n"
	const group = "root:x:0:\nssh:x:100:"
	before := Accounts{Passwd: []byte(passwd), Group: []byte(group), LoginDefs: []byte("#SYS_GID_MIN 5\nSYS_UID_MIN\t200\n")}
	after, ids, err := before.WithRootless()
	must(t, err)
	same := func(got, want any) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	same(string(after.Passwd), passwd+"kubeadm-etcd:x:200:101:::/bin/false\nkubeadm-kas:x:202:102:::/bin/false\n"+
		"kubeadm-kcm:x:203:103:::/bin/false\nkubeadm-ks:x:204:104:::/bin/false\n")
	same(string(after.Group), group+"\nkubeadm-etcd:x:101:kubeadm-etcd\nkubeadm-kas:x:102:kubeadm-kas\nkubeadm-kcm:x:103:kubeadm-kcm\n"+
		"kubeadm-ks:x:104:kubeadm-ks\nkubeadm-sa-key-readers:x:105:kubeadm-kas,kubeadm-kcm\n")
	same(ids.Components[layout.APIServer], Owner{UID: 202, GID: 102})
	same(ids.KeyReaders, int64(105))

	again, sameIDs, err := after.WithRootless()
	must(t, err)
	same(again, after)
	same(sameIDs, ids)

	removed := after.WithoutRootless()
	same(string(removed.Passwd), passwd)
	same(string(removed.Group), group+"\n")
}

func TestRootlessAccountsThatCannotBeMade(t *testing.T) {
	_, _, err := Accounts{LoginDefs: []byte("SYS_UID_MAX 101")}.WithRootless()
	wantError(t, err, "/etc/passwd has no free system ID from 100 to 101 for kubeadm-kcm")
	_, _, err = Accounts{Passwd: []byte("kubeadm-kas:x:0:0:::\n")}.WithRootless()
	wantError(t, err, "kubeadm-kas in /etc/passwd needs an ID above 0")
}
