package finding

import "testing"

func TestClosest(t *testing.T) {
	known := []string{"v", "event-ttl", "event-qps", "podSubnet"}
	for word, want := range map[string]string{
		"event-tll": "event-ttl", "evnet-ttl": "event-ttl", "eventttl": "event-ttl", "PODSUBNET": "podSubnet",
		"x": "", "": "", "serviceSubnet": "",
	} {
		if got := Closest(word, known); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}
