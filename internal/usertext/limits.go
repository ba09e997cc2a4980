package usertext

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The largest file of settings, and of manifests.
const (
	MaxSize         = 4 << 20
	MaxManifestSize = 32 << 20
)

// limits are those of a file. Size and values are counted again with every alias expanded.
type limits struct{ size, depth, values, documents int }

var (
	settingsLimits = limits{size: MaxSize, depth: 64, values: 100_000, documents: 100}
	manifestLimits = limits{size: MaxManifestSize, depth: 256, values: 2_000_000, documents: 20_000}
)

// separators counts, without parsing, the marks that can start a value. It keeps the parser from
// spending seconds on a file that budget would then refuse.
func separators(text string) int {
	count := 0
	for line := range strings.Lines(text) {
		if !isBlank(line) {
			count += 1 + strings.Count(line, ",") + strings.Count(line, "- ") + strings.Count(line, "? ") +
				strings.Count(line, "[") + strings.Count(line, "{")
		}
	}
	return count
}

// budget is what a file's documents have used so far.
type budget struct {
	limits        limits
	values, bytes int
}

// spend walks a node with its aliases expanded, and names the first limit that it passes.
// An alias that contains itself passes the limit of nesting.
func (b *budget) spend(node *yaml.Node, depth int) (exceeded string) {
	b.values++
	b.bytes += len(node.Value)
	switch {
	case depth > b.limits.depth:
		return b.limits.tooDeep()
	case b.values > b.limits.values:
		return b.limits.tooManyValues() + " once its aliases are expanded"
	case b.bytes > b.limits.size:
		return b.limits.tooLarge() + " once its aliases are expanded"
	case node.Kind == yaml.AliasNode:
		return b.spend(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if exceeded := b.spend(child, depth+1); exceeded != "" {
			return exceeded
		}
	}
	return ""
}

func (l limits) tooDeep() string       { return fmt.Sprintf("is nested more than %d levels deep", l.depth) }
func (l limits) tooManyValues() string { return fmt.Sprintf("has more than %d values", l.values) }
func (l limits) tooLarge() string      { return fmt.Sprintf("is larger than %d MiB", l.size>>20) }
