package cli

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/internal/backup"
	"slipway/internal/config"
	"slipway/internal/etcd"
	"slipway/internal/finding"
	"slipway/internal/shelf"
	"slipway/internal/userfile"
)

// shelfFlags find a backup in a folder or an object store.
type shelfFlags struct {
	store        config.S3
	list, latest bool
}

func (f *shelfFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.list, "list", false, "Only list the scheduled backups in this folder or under this prefix")
	f.declareSource(flags)
	cmd.MarkFlagsMutuallyExclusive("list", "latest")
}

func (f *shelfFlags) declareSource(flags *pflag.FlagSet) {
	flags.BoolVar(&f.latest, "latest", false, "Take the newest good scheduled backup in this folder or under this prefix")
	flags.StringVar(&f.store.Endpoint, "s3-endpoint", "", "The URL of the object store, if it is not Amazon's")
	flags.StringVar(&f.store.Region, "s3-region", "", "The object store's region, if it cannot be asked for it")
	flags.StringVar(&f.store.CredentialsFile, "s3-credentials-file", "", "The object store's credentials, if not in ~/.aws/credentials")
	flags.StringVar(&f.store.CAFile, "s3-ca-file", "", "The CA that verifies the object store, in place of this host's")
}

func declareDecryption(flags *pflag.FlagSet, keys *backup.Keys) {
	flags.StringArrayVarP(&keys.IdentityFiles, "identity", "i", nil, "Decrypt with the age or SSH private key in this file; may be repeated")
	flags.StringVar(&keys.PassphraseFile, passphraseFlag, "", "Decrypt with the passphrase in this file")
}

// openBackup gives a checked archive, which can be read until forget is called, and its own place.
func (a *app) openBackup(ctx context.Context, f shelfFlags, keys backup.Keys, place string) (_ *backup.Archive, named string, forget func(), err error) {
	identities, err := keys.ForReading()
	if err != nil {
		return nil, "", nil, err
	}
	named, local, forget, err := a.fetchBackup(ctx, f, place)
	if err != nil {
		return nil, "", nil, err
	}
	archive, err := backup.Open(ctx, local, identities)
	if err != nil {
		forget()
	}
	return archive, named, forget, err
}

func (f shelfFlags) open(place string) (shelf.Shelf, error) {
	if !strings.HasPrefix(place, config.S3Scheme) && f.store != (config.S3{}) {
		return nil, finding.Errorf("", "the --s3 flags are for a place that starts with %s", config.S3Scheme).Next("leave them out")
	}
	home, _ := os.UserHomeDir() // without one, the file is not found
	f.store.CredentialsFile = cmp.Or(f.store.CredentialsFile, filepath.Join(home, ".aws", "credentials"))
	opened, err := shelf.Open(place, f.store, userfile.Read)
	if err != nil {
		return nil, finding.Errorf("BackupFile", "cannot use %s", place).Quoting(err.Error()).Next("check --s3-endpoint and --s3-credentials-file")
	}
	return opened, nil
}

func (a *app) listBackups(ctx context.Context, f shelfFlags, place string) error {
	opened, err := f.open(place)
	if err != nil {
		return err
	}
	items, err := shelf.List(ctx, opened)
	if err != nil {
		return err
	} else if a.ui.JSON {
		return a.ui.Result(append([]shelf.Item{}, items...))
	}
	rows := []string{"TAKEN\tCLUSTER\tSIZE\tSTATE\tBACKUP"}
	for _, item := range items {
		cells := []string{item.Time.Format(time.RFC3339), item.Cluster, etcd.MiB(item.Bytes), item.State(), opened.Place(item.Name)}
		rows = append(rows, strings.Join(cells, "\t"))
	}
	a.ui.Printf("%s", alignColumns(rows))
	return nil
}

// fetchBackup gives the backup's own place, and a file on this machine with its content, until forget is called.
func (a *app) fetchBackup(ctx context.Context, f shelfFlags, place string) (named, local string, forget func(), err error) {
	remote, folder, name := strings.HasPrefix(place, config.S3Scheme), place, ""
	if remote && !f.latest {
		folder, name = path.Split(place)
	}
	opened, err := f.open(folder)
	if err == nil && f.latest {
		var passedOver finding.List
		if name, passedOver, err = shelf.Newest(ctx, opened); err == nil {
			a.ui.Findings(passedOver...)
			place = opened.Place(name)
		}
	}
	if err != nil || !remote {
		return place, place, func() {}, err
	}
	a.ui.Progress("restore", "downloading "+place)
	local, forget, err = shelf.Download(ctx, opened, name)
	return place, local, forget, err
}
