package host

import (
	"os/user"
	"strings"
	"testing"

	"golang.org/x/sys/windows"
)

func TestPrivilegeDecision(t *testing.T) {
	for who, passes := range map[identity]bool{
		{account: `CORP\ana`, elevated: true}:               true,
		{account: `NT AUTHORITY\SYSTEM`, localSystem: true}: true,
		{account: `CORP\ana`}:                               false,
	} {
		if got := who.refusal(); (len(got) == 0) != passes {
			t.Errorf("%+v: got %v", who, got)
		}
	}
}

// The tests run elevated. Under UAC such a token is linked to its twin that is not, which gives the other answer.
func TestPrivilegeOfRealTokens(t *testing.T) {
	if refusal := Privileged(); len(refusal) > 0 {
		t.Fatalf("the elevated token was refused: %v", refusal)
	}
	limited, err := windows.GetCurrentProcessToken().GetLinkedToken()
	must(t, err)
	defer func() { _ = limited.Close() }()
	who, err := identify(limited)
	must(t, err)
	me, err := user.Current()
	must(t, err)
	refusal := who.refusal()
	wantError(t, refusal.Err(), me.Username+" and is not elevated")
	if len(refusal) != 1 || refusal[0].Name != "IsPrivilegedUser" || !strings.Contains(refusal[0].Remedy, "Run as administrator") {
		t.Errorf("got %#v", refusal)
	}
}
