package cli

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/finding"
	"slipway/internal/remote"
)

const (
	acceptKeysFlag   = "accept-new-host-keys"
	askSudoFlag      = "ask-sudo-password"
	sudoVariable     = "SLIPWAY_SUDO_PASSWORD"
	operatorVariable = "SLIPWAY_OPERATOR"
)

// declareLogin is for each command that logs in to hosts.
func declareLogin(flags *pflag.FlagSet, acceptKeys *bool) {
	flags.BoolVar(acceptKeys, acceptKeysFlag, false, "For a Fleet: add the keys of hosts that known_hosts lacks, without asking; a changed key is still refused")
	flags.Bool(askSudoFlag, false, "For a Fleet: ask for the password that sudo wants on the hosts; a script sets "+sudoVariable)
}

// takeSudoPassword also takes it out of the environment, so that no program which slipway starts gets it.
func (a *app) takeSudoPassword(cmd *cobra.Command) error {
	// A secret store often keeps the line's end.
	a.sudoPassword = strings.TrimRight(os.Getenv(sudoVariable), "\r\n")
	if err := os.Unsetenv(sudoVariable); err != nil {
		return err
	}
	if asks, _ := cmd.Flags().GetBool(askSudoFlag); !asks { // most commands have no such flag
		return nil
	}
	password, err := a.ui.Secret("The password for sudo on the hosts")
	if err != nil {
		return finding.Errorf("", "cannot ask for the password for sudo").Quoting(err.Error()).Next("in a script, set %s in place of --%s", sudoVariable, askSudoFlag)
	}
	a.sudoPassword = string(password)
	return nil
}

func (a *app) dialer(acceptKeys bool) *remote.Dialer {
	return &remote.Dialer{
		Accept: func(key remote.HostKey) bool {
			described := fmt.Sprintf("%s has the %s key %s, which %s lacks.", key.Host, key.Type, key.Fingerprint, key.File)
			if key.ListedAt != "" {
				described += " It is the key of the host at " + key.ListedAt + "."
			}
			if acceptKeys {
				a.ui.Notef("%s It is added.", described)
			}
			return acceptKeys || a.ui.Confirm(described+" Trust it?")
		},
		Passphrase:   func(path string) ([]byte, error) { return a.ui.Secret("The passphrase of " + path) },
		SudoPassword: a.sudoPassword,
		SeenKeys:     seenKeysFile(),
	}
}

// seenKeysFile is "" for a user who has no cache.
func seenKeysFile() string {
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "slipway", "seen-host-keys")
}

// operatorName goes into locks, the history and an HTTP header. It is what the operator's machine says, and proves nothing.
func operatorName() string {
	if named := strings.FieldsFunc(os.Getenv(operatorVariable), unicode.IsControl); len(named) > 0 {
		return strings.Join(named, " ")
	}
	machine, _ := os.Hostname() // the user's name may have to do
	if current, err := user.Current(); err == nil {
		return current.Username + "@" + machine
	}
	return machine
}
