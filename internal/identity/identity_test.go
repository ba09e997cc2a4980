package identity

import "testing"

func TestAClusterOutlivesItsCA(t *testing.T) {
	rotated := Cluster{UID: "u", CAs: []string{"new"}, FormerCAs: []string{"old"}}
	for name, c := range map[string]struct {
		other          Cluster
		same, sharesCA bool
	}{
		"a node that kubeadm joined":        {Cluster{CAs: []string{"new"}}, true, true},
		"a node that missed the rotation":   {Cluster{CAs: []string{"old"}}, true, false},
		"another cluster with the same CA":  {Cluster{UID: "v", CAs: []string{"new"}}, false, true},
		"another cluster with a CA its own": {Cluster{CAs: []string{"other"}}, false, false},
		"a bare host":                       {Cluster{}, false, false},
	} {
		if rotated.Same(c.other) != c.same || c.other.Same(rotated) != c.same || rotated.SharesCA(c.other) != c.sharesCA {
			t.Errorf("%s: want same %t, and a shared CA %t", name, c.same, c.sharesCA)
		}
	}
}
