package usertext

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a file. Size and values are counted again with every alias expanded.
const (
	MaxSize      = 4 << 20
	maxDepth     = 64
	maxValues    = 100_000
	maxDocuments = 100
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
type budget struct{ values, bytes int }

// spend walks a node with its aliases expanded, and names the first limit that it passes.
// An alias that contains itself passes the limit of nesting.
func (b *budget) spend(node *yaml.Node, depth int) (exceeded string) {
	b.values++
	b.bytes += len(node.Value)
	switch {
	case depth > maxDepth:
		return tooDeep()
	case b.values > maxValues:
		return tooManyValues() + " once its aliases are expanded"
	case b.bytes > MaxSize:
		return tooLarge() + " once its aliases are expanded"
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

func tooDeep() string       { return fmt.Sprintf("is nested more than %d levels deep", maxDepth) }
func tooManyValues() string { return fmt.Sprintf("has more than %d values", maxValues) }
func tooLarge() string      { return fmt.Sprintf("is larger than %d MiB", MaxSize>>20) }
