package release

import "testing"

func resolved(t *testing.T, keys Keys) Release {
	t.Helper()
	r, err := For(keys)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTags(t *testing.T) {
	for keys, want := range map[Keys][4]string{
		{}:                       {"v1.37.2", "3.7.0-0", "v1.14.6", "3.10.2"},
		{ControlPlane: "1.34.3"}: {"v1.34.3", "3.6.5-0", "v1.12.1", "3.10.1"},
		{Kubelet: "v1.31.0"}:     {"v1.31.0", "3.5.15-0", "v1.11.1", "3.10"},
		{ControlPlane: "1.32.9"}: {"v1.32.9", "3.5.16-0", "v1.11.3", "3.10"},
		{ControlPlane: "1.32.10", Kubelet: "1.29.0"}: {"v1.32.10", "3.5.24-0", "v1.11.3", "3.10"},
		{ControlPlane: "1.34.1"}:                     {"v1.34.1", "3.6.4-0", "v1.12.1", "3.10.1"},
		{ControlPlane: "1.32.3", Kubeadm: "1.33.4"}:  {"v1.33.4", "3.5.21-0", "v1.12.0", "3.10"},
		{ControlPlane: "1.33.4", Kubeadm: "1.34.3"}:  {"v1.34.3", "3.5.24-0", "v1.12.1", "3.10.1"},
		{ControlPlane: "1.36.3", Kubeadm: "1.37.2"}:  {"v1.37.2", "3.7.0-0", "v1.14.6", "3.10.2"},
		{ControlPlane: "1.37.0-rc.0"}:                {"v1.37.0-rc.0", "3.7.0-0", "v1.14.6", "3.10.2"},
		{ControlPlane: "1.40.0"}:                     {"v1.40.0", "3.7.0-0", "v1.14.6", "3.10.2"},
	} {
		r := resolved(t, keys)
		if got := [4]string{r.Kubeadm(), r.EtcdTag(), r.CoreDNSTag(), r.PauseTag()}; got != want {
			t.Errorf("%+v: got %v, want %v", keys, got, want)
		}
	}
}

func TestCapabilitiesChangeAtTheRightRelease(t *testing.T) {
	gate := func(name string, set bool) func(Release) bool {
		return func(r Release) bool { return r.GateEnabled(name, map[string]bool{name: set}) }
	}
	for name, c := range map[string]struct {
		has           func(Release) bool
		with, without []string
	}{
		"kubelet-client binding": {Release.KubeletClientBinding, []string{"1.33.12", "1.34.8", "1.35.5", "1.36.1", "1.37.0-rc.0"}, []string{"1.32.13", "1.33.11", "1.34.7", "1.35.4", "1.36.0"}},
		"local endpoint":         {Release.InitUsesLocalEndpoint, []string{"1.35.5", "1.36.1", "1.37.0"}, []string{"1.34.10", "1.35.4", "1.36.0"}},
		"argument order":         {Release.ExtraArgsKeepOrder, []string{"1.32.12", "1.33.8", "1.34.4", "1.35.1", "1.36.0"}, []string{"1.31.14", "1.33.7", "1.34.3", "1.35.0"}},
		"pod-infra flag":         {Release.PodInfraFlag, []string{"1.34.9"}, []string{"1.35.0"}},
		"flex-volume mount":      {Release.FlexVolumeMount, []string{"1.35.9"}, []string{"1.36.0"}},
		"old etcd flags":         {Release.EtcdExperimentalFlags, []string{"1.33.9"}, []string{"1.34.0"}},
		"untested":               {Release.Untested, []string{"1.38.0-alpha.1", "2.0.0"}, []string{"1.37.99"}},
		"a gate turned off":      {gate(NodeLocalCRISocket, false), []string{"1.36.0", "1.37.0", "2.0.0"}, []string{"1.32.0", "1.35.0"}},
		"a gate turned on":       {gate(NodeLocalCRISocket, true), []string{"1.32.0"}, []string{"1.31.0"}},
		"a dropped gate":         {gate(PublicKeysECDSA, true), []string{"1.36.0"}, []string{"1.37.0"}},
	} {
		for want, versions := range map[bool][]string{true: c.with, false: c.without} {
			for _, version := range versions {
				if got := c.has(resolved(t, Keys{ControlPlane: version})); got != want {
					t.Errorf("%s in %s: got %t", name, version, got)
				}
			}
		}
	}
}

func TestUnusableVersionsAreRefused(t *testing.T) {
	for _, keys := range []Keys{{ControlPlane: "1.30.14"}, {ControlPlane: "1.34"}, {Kubeadm: "stable"}, {Kubelet: "1.29.0"}, {ControlPlane: "0.99.0"}} {
		if _, err := For(keys); err == nil {
			t.Errorf("%+v passes", keys)
		}
	}
}

func TestTheNextMinorIsAssumedAtItsNewestKnownPatch(t *testing.T) {
	for from, want := range map[string][2]string{
		"1.33.4": {"stable-1.34", "v1.34.3"},
		"1.34.3": {"stable-1.35", "v1.35.4"},
		"1.35.0": {"stable-1.36", "v1.36.3"},
		"1.36.9": {"stable-1.37", Reference},
		"1.37.2": {"", ""},
	} {
		if label, assumed := resolved(t, Keys{ControlPlane: from}).NextMinor(); [2]string{label, assumed} != want {
			t.Errorf("from %s: got %s and %s, want %v", from, label, assumed, want)
		}
	}
	if newest := newestOf(newestMinor); newest != Reference {
		t.Errorf("the default is %s, and the newest known release %s", Reference, newest)
	}
}

func TestEveryMinorHasAnEndOfLife(t *testing.T) {
	for minor := uint(oldestMinor); minor <= newestMinor; minor++ {
		if !lastDay(minor).After(lastDay(minor - 1)) {
			t.Errorf("1.%d ends on %s", minor, lastDay(minor))
		}
	}
}

func TestABundlesTagsServeItsOwnRelease(t *testing.T) {
	own := Tags{"3.7.9-0", "v1.15.0", "3.11"}
	bundled := BundledTags{"v1.37.99": own}
	for keys, want := range map[Keys]struct {
		tags    Tags
		assumed bool
	}{
		{ControlPlane: "1.37.99"}:                    {own, false},
		{ControlPlane: "1.36.3", Kubeadm: "1.37.99"}: {own, false},
		{ControlPlane: "1.34.3"}:                     {Tags{"3.6.5-0", "v1.12.1", "3.10.1"}, false},
		{ControlPlane: "1.34.99"}:                    {Tags{"3.6.5-0", "v1.12.1", "3.10.1"}, true},
		{ControlPlane: "1.38.0"}:                     {Tags{"3.7.0-0", "v1.14.6", "3.10.2"}, true},
	} {
		if tags, assumed := resolved(t, keys).Tags(bundled); tags != want.tags || assumed != want.assumed {
			t.Errorf("%+v: got %s and %t, want %+v", keys, tags, assumed, want)
		}
	}
}
