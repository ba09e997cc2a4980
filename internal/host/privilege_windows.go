package host

import (
	"golang.org/x/sys/windows"

	"slipway/internal/finding"
)

// Privileged reports nothing when the process may change the node, else why it may not.
// Only the token counts: Windows has already folded every group into it, domain groups included.
func Privileged() finding.List {
	who, err := identify(windows.GetCurrentProcessToken())
	if err != nil {
		return finding.List{finding.Errorf(PrivilegeCheck, "cannot read this process's token: %v", err).Next(howToElevate)}
	}
	return who.refusal()
}

const howToElevate = `open PowerShell with "Run as administrator" (or type: Start-Process powershell -Verb RunAs) and run the command there; ` +
	"rights held through any group, local or domain, are enough"

type identity struct {
	account               string
	elevated, localSystem bool
}

func identify(token windows.Token) (identity, error) {
	user, err := token.GetTokenUser()
	if err != nil {
		return identity{}, err
	}
	sid := user.User.Sid
	who := identity{account: sid.String(), elevated: token.IsElevated(), localSystem: sid.IsWellKnown(windows.WinLocalSystemSid)}
	if who.privileged() {
		return who, nil // the name may have to come from a domain controller, and only a refusal needs it
	}
	if name, domain, _, err := sid.LookupAccount(""); err == nil {
		who.account = domain + `\` + name
	}
	return who, nil
}

func (who identity) privileged() bool { return who.elevated || who.localSystem }

func (who identity) refusal() finding.List {
	if who.privileged() {
		return nil
	}
	return finding.List{finding.Errorf(PrivilegeCheck, "this process runs as %s and is not elevated", who.account).Next(howToElevate)}
}
