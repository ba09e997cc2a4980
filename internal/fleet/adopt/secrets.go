package adopt

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"slipway/internal/atomicfile"
)

// unlistedCredentials leaves out those that an earlier file has placed, which are listed again.
func (d *draft) unlistedCredentials() []string {
	return slices.DeleteFunc(slices.Clone(d.description.Credentials), d.sources.Has)
}

// gitPattern matches the characters that mean something in a .gitignore.
var gitPattern = regexp.MustCompile(`[\\*?\[ ]`)

// ignoreSecrets keeps git from taking the sources that may hold secrets. dir is where the fleet's file goes.
func (d *draft) ignoreSecrets(dir string) error {
	var patterns string
	for i, file := range d.fleet.Files {
		if d.sources[i].MayBeSecret() {
			patterns += gitPattern.ReplaceAllString(strings.TrimPrefix(file.Source, d.folder), `\$0`) + "\n"
		}
	}
	if patterns == "" {
		return nil
	}
	folder := filepath.Join(dir, d.folder)
	if err := atomicfile.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(folder, ".gitignore"), []byte("# These may hold secrets.\n"+patterns), 0o644)
}
