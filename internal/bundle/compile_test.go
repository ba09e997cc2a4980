package bundle

import (
	"testing"

	"slipway/internal/toolchain"
)

// A changed key makes every machine compile its programs again.
func TestKeysOfCompiledProgramsStayTheSame(t *testing.T) {
	etcd := toolchain.GoBuild{Name: "etcd", Module: "go.etcd.io/etcd/server/v3", Version: "v3.7.4", Arch: "amd64"}
	if got, want := compiled(etcd).key, "etcd-amd64-70eb2f42e4ba"; got != want {
		t.Errorf("the key is %s, want %s", got, want)
	}
	otherArch, withTests := etcd, etcd
	otherArch.Arch = "arm64"
	withTests.Tests = []string{"embed"}
	for _, other := range []toolchain.GoBuild{otherArch, withTests} {
		if compiled(other).key == compiled(etcd).key {
			t.Errorf("%+v has the key of %+v", other, etcd)
		}
	}
}
