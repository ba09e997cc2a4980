package detour

import (
	"slices"
	"testing"

	"slipway/internal/etcd"
)

func at(address string) []string { return []string{"https://" + address + ":2380"} }

// Members 1 and 2 swap, 3 takes the address of 4, and neither 4 nor 5 takes part.
func swapped() (etcd.Members, Places) {
	listed := etcd.Members{{ID: 1, PeerURLs: at("a")}, {ID: 2, PeerURLs: at("b")}, {ID: 3, PeerURLs: at("c")}, {ID: 4, PeerURLs: at("d")}, {ID: 5, PeerURLs: at("e")}}
	return listed, Places{{ID: 1, PeerURLs: at("b")}, {ID: 2, PeerURLs: at("a")}, {ID: 3, PeerURLs: at("d")}}
}

func TestNoURLIsEverListedTwice(t *testing.T) {
	listed, places := swapped()
	for change, needed := places.Next(listed); needed; change, needed = places.Next(listed) {
		if other, taken := listed.WithPeerURL(change.PeerURLs...); taken {
			t.Fatalf("member %s is to get %v, which member %s has", change.ID, change.PeerURLs, other.ID)
		}
		listed[change.ID-1].PeerURLs = change.PeerURLs
	}
	for i, want := range [][]string{at("b"), at("a"), at("d"), {ParkingURL(4)}, at("e")} {
		if !slices.Equal(listed[i].PeerURLs, want) {
			t.Errorf("member %s ends at %v, want %v", listed[i].ID, listed[i].PeerURLs, want)
		}
	}
}

func TestAnAddressLeadsToTheMemberThatIsMeant(t *testing.T) {
	listed, places := swapped()
	for dialled, want := range map[string]string{"a:2380": "b:2380", "b:2380": "a:2380", "d:2380": "", "e:2380": "e:2380", "stranger:443": ""} {
		if got := places.route(listed, dialled); got != want {
			t.Errorf("%s leads to %q, want %q", dialled, got, want)
		}
	}
	listed[0].PeerURLs, listed[1].PeerURLs = []string{ParkingURL(1)}, at("a")
	for dialled, want := range map[string]string{"a:2380": "a:2380", addressOf(ParkingURL(1)): "b:2380"} {
		if got := places.route(listed, dialled); got != want {
			t.Errorf("half way, %s leads to %q, want %q", dialled, got, want)
		}
	}
}
